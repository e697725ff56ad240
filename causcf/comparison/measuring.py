"""Each competitor's rows, from one pass over the records each."""

from collections.abc import Sequence

import numpy as np

from causcf.comparison.results import Average, Comparison, EffectRow, RankingRow, Training
from causcf.evaluation import outputs
from causcf.evaluation.design import HELD_OUT, Design
from causcf.evaluation.effect_sums import EffectSums, mean_replicates
from causcf.evaluation.predictor import Predict, load_predictor
from causcf.evaluation.quantiles import QuantileSums, quantile_edges
from causcf.evaluation.rdd import measure_job
from causcf.evaluation.top_n import TopNSums
from causcf_core import exports, progress
from causcf_core.errors import InputError
from causcf_core.records.items import read_items
from causcf_core.records.manifest import TRAINING_DAYS, read_manifest
from causcf_core.settings import Job
from causcf_core.statistics.jackknife import GROUPS, summarize
from trainer.models import MODELS

_PERIODS = TRAINING_DAYS, HELD_OUT


def measure(job: Job, names: Sequence[str], failures: dict[str, str]) -> Comparison:
    manifest = read_manifest(job.records)
    design = Design.fit(job.records, manifest, read_items(job.records, manifest))
    effects, rankings, training, snips_at_ten = _formulas(design, names), [], [], {}
    for name in (name for name in names if name in MODELS):
        progress.say(f"Evaluating {name}.")
        export = exports.latest_export(job, name)
        card = exports.read_card(export)
        if card.records_fingerprint != manifest.fingerprint:
            raise InputError(f"The records changed after {name} was trained. Run `causcf compare` again.")
        predict = load_predictor(export, design.items).predict
        effect, ranking, snips_at_ten[name] = assess(design, name, predict, card.yields_effect)
        effects += [effect] if effect else []
        rankings.append(ranking)
        seconds = sum(epoch.seconds for epoch in card.epochs)
        training.append(
            Training(
                export=outputs.identify(export),
                epochs=len(card.epochs),
                best_epoch=card.best_epoch,
                seconds=seconds,
                caveat=card.caveat,
            )
        )

    reference = job.train.model if job.train.model in snips_at_ten else next(reversed(snips_at_ten), None)
    for index, row in enumerate(rankings):
        if reference and row.name != reference and row.top_n and row.top_n[0].uplift_snips:
            gap = summarize(snips_at_ten[row.name] - snips_at_ten[reference])
            rankings[index] = row.model_copy(update={"behind_reference": gap})
    return Comparison(
        records_fingerprint=manifest.fingerprint,
        terms=design.terms,
        has_positions=manifest.positions is not None,
        verdict=measure_job(job).verdict if design.margin else None,
        reference=reference,
        effects=tuple(effects),
        rankings=tuple(rankings),
        training=tuple(training),
        failures=failures,
    )


def assess(
    design: Design, name: str, predict: Predict, yields_effect: bool
) -> tuple[EffectRow | None, RankingRow, np.ndarray]:
    """A model's rows of Tables 4 and 5, and the replicates of its SNIPS uplift at 10."""
    within, held_out, top_n = EffectSums.empty(design), EffectSums.empty(design), TopNSums.empty()
    for scored in design.score(predict, TRAINING_DAYS if yields_effect else ()):
        within.add(scored)
    edges = quantile_edges(design, predict, bands=3) if design.margin else np.empty(0)
    thirds = QuantileSums(design, edges)
    for scored in design.score(predict, HELD_OUT):
        held_out.add(scored)
        top_n.add(scored, scored.effect)
        if len(edges):
            thirds.add(scored)

    top_third = summarize(thirds.replicates()[1][:, -1]) if len(edges) else None
    return (
        _row(name, [_predicted(sums) for sums in (within, held_out)]) if yields_effect else None,
        RankingRow(name=name, top_n=top_n.describe(), top_third=top_third),
        mean_replicates(top_n.totals, top_n.users)[:, 0, 1],
    )


def _predicted(sums: EffectSums) -> Average:
    if not (averages := sums.averages()):
        return Average(effect=None)
    return Average(effect=averages.model, error=averages.error, error_at_margin=averages.error_at_margin)


def _formulas(design: Design, names: Sequence[str]) -> list[EffectRow]:
    """The discontinuity's row, and those of the chosen competitors that need no model."""
    sample = None
    if "snips" in names:
        from causcf.comparison.snips import SnipsSample

        sample = SnipsSample(design, [design.manifest.shards_of(splits) for splits in _PERIODS])
    periods = [EffectSums.empty(design) for _ in _PERIODS]
    for period, (sums, splits) in enumerate(zip(periods, _PERIODS, strict=True)):
        for scored in design.score(lambda sessions: (np.zeros(len(sessions.outcome)),) * 2, splits):
            sums.add(scored)
            if sample:
                sample.add(scored, period)

    unknown = np.full(1 + GROUPS, np.nan)
    measured = [sums.margin.replicates()[0].ravel() if sums.margin else unknown for sums in periods]
    estimates = {"statistic": [sums.arms.naive().ravel() for sums in periods]} if "statistic" in names else {}
    if sample:
        comparable = [sums.arms.comparable() for sums in periods]
        estimates["snips"] = list(np.where(comparable, sample.effects(), np.nan))
    if sample and design.slots:
        estimates["snips by position"] = [sums.arms.weighted().ravel() for sums in periods]

    rows = (
        [_row("discontinuity", [Average(effect=summarize(each)) for each in measured])]
        if design.slots
        else []
    )
    for name, effects in estimates.items():
        pairs = zip(effects, measured, strict=True)
        rows.append(
            _row(name, [Average(effect=summarize(own), error=summarize(own - rdd)) for own, rdd in pairs])
        )
    return rows


def _row(name: str, periods: Sequence[Average]) -> EffectRow:
    return EffectRow(name=name, within_sample=periods[0], out_of_sample=periods[1])
