"""`causcf evaluate`: a trained model's metrics, the discontinuity, and the report."""

from collections.abc import Sequence

from causcf.evaluation import catalogue, outputs
from causcf.evaluation.advantages import find_advantages
from causcf.evaluation.answer import answer, main_averages
from causcf.evaluation.assessment import assess
from causcf.evaluation.breakdowns import BreakdownSums
from causcf.evaluation.design import Design, Scored
from causcf.evaluation.metrics import Export, Metrics
from causcf.evaluation.predictor import Predictor, load_predictor
from causcf.evaluation.rdd import rdd
from causcf_core import exports, files, progress
from causcf_core.errors import InputError, suggest
from causcf_core.records.items import Items, read_items
from causcf_core.records.manifest import Manifest, read_manifest
from causcf_core.settings import Job

_COLUMNS_WITH_ADVANTAGES = 3


def evaluate(job: Job, columns: Sequence[str] | None = None) -> Metrics:
    """Writes `rdd.json`, `report.html` and, last, `metrics.json` for the latest export of the job's model.

    Effects are broken down by `columns` of users and items, or by all of them.
    """
    manifest = read_manifest(job.records)
    export = exports.latest_export(job, job.train.model)
    card = exports.read_card(export)
    if not card.yields_effect:
        raise InputError(
            f"{card.model} yields a score to rank by, and no effect to evaluate. Judge its ranking with "
            f"`causcf compare JOB --models {card.model}`, or choose another --model."
        )
    if card.records_fingerprint != manifest.fingerprint:
        raise InputError(
            f"{export} was trained on other records than those in {job.records}, so it may have seen the "
            f"days that are now held out. Run `causcf train --model {job.train.model}` again."
        )
    _check_columns(columns or (), manifest)
    items = read_items(job.records, manifest)

    progress.say(f"Evaluating {job.train.model} on {manifest.counts.pairs:,} pairs.")
    metrics = measure(job, manifest, items, load_predictor(export, items), outputs.identify(export), columns)

    from causcf.report.feed import write_report

    write_report(job, metrics)
    files.write_atomic(outputs.metrics_path(job), metrics.model_dump_json(indent=1))
    return metrics


def measure(
    job: Job,
    manifest: Manifest,
    items: Items,
    predictor: Predictor,
    export: Export,
    columns: Sequence[str] | None = None,
) -> Metrics:
    """Every figure, for any scoring function. Writes only `rdd.json`."""
    with progress.bars() as bars:
        task = bars.add_task("Evaluating", total=None)
        discontinuity = rdd(job, predictor.user_vectors)
        design = Design.fit(job.records, manifest, items)
        sums = BreakdownSums(design, _all_columns(manifest) if columns is None else columns)

        def watch(scored: Scored) -> None:
            sums.add(scored)
            bars.update(task, total=manifest.counts.pairs, advance=len(scored.item))

        model = assess(design, predictor.predict, discontinuity.verdict == "suspect", watch)
    model = model.model_copy(update={"caveat": predictor.caveat})

    breakdowns, by_item = sums.describe(), sums.by_item()
    telling = [breakdown.column for breakdown in breakdowns if breakdown.table == "users"]
    telling = telling[:_COLUMNS_WITH_ADVANTAGES] if columns is None else telling
    advantages = find_advantages(design, predictor.predict, sums.user_levels.only(telling))
    compared = catalogue.compare_items(items, by_item, discontinuity, manifest.typical_amount)
    return Metrics(
        **dict(model),
        summary=str(answer(model, discontinuity, manifest.positions is not None, design.terms)),
        naive_effect=discontinuity.naive_effect,
        model_effect=main_averages(model).model_effect,
        export=export,
        records_fingerprint=manifest.fingerprint,
        counts=manifest.counts,
        has_positions=manifest.positions is not None,
        test_from=manifest.test_from,
        window_seconds=manifest.window_seconds,
        item_level=manifest.item_level,
        terms=design.terms,
        history_days=manifest.history.days if manifest.history else None,
        overlap=catalogue.describe_overlap(items, by_item, discontinuity, model.caveat),
        breakdowns=breakdowns,
        advantages=tuple(sorted(advantages, key=lambda group: telling.index(group.column))),
        most_overstated=catalogue.most_overstated(compared),
        items=compared,
        rdd=discontinuity,
    )


def _all_columns(manifest: Manifest) -> list[str]:
    return manifest.user_features.names + manifest.item_features.names


def _check_columns(columns: Sequence[str], manifest: Manifest) -> None:
    known = _all_columns(manifest)
    for column in columns:
        if column not in known:
            hint = suggest(column, known) if known else "The job has no features."
            raise InputError(f"{column!r} is not a feature of users or items. {hint}")
