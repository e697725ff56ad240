"""A whole study, from people to a result, with no file written."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causcf.split_treatment import noise, overlap, saved, validation
from causcf.split_treatment.crossfit import FOLDS, Blend, deal_folds, fold_count, in_parallel
from causcf.split_treatment.encoding import Encoder, feature_set, plan_encoding
from causcf.split_treatment.inputs import Inputs
from causcf.split_treatment.people import People
from causcf.split_treatment.propensity import Propensity, fit_propensity
from causcf.split_treatment.race import Race, run_race
from causcf.split_treatment.refutation import refute
from causcf.split_treatment.result import Band, Result, Validation
from causcf.split_treatment.sample import Kind, Sample, smaller_arm, thin, with_share
from causcf.split_treatment.selection import FIRM_EVIDENCE, Choice, choose
from causcf.split_treatment.study import Study
from causcf_core import progress
from causcf_core.errors import InputError
from causcf_core.statistics.doubly_robust import average_effect
from causcf_core.statistics.jackknife import Estimate
from causcf_core.tables.versions import index_in

_MOST_CELLS = 150_000_000  # rows times the columns of a smooth model, which bounds a fit's memory
_ADDED_TERMS = 150
_ROWS_NEVER_THINNED = 50_000
_MOST_FOR_EACH_RARE = 7  # beyond this the larger arm would cut the variance by under an eighth
_REFERENCE_ROWS = 3000
_CONTROLS = 25
_BANDS = 5


@dataclass(frozen=True)
class Fitted:
    """The race, and how its rows and units relate to the logs'."""

    encoder: Encoder
    table: pa.Table
    folds: np.ndarray  # of everyone in the logs
    rows: np.ndarray  # those that models were fitted to
    reference: np.ndarray
    origin: float  # an outcome is `origin + unit` times the race's
    unit: float
    propensity: Propensity
    race: Race
    warnings: list[str]

    def for_everyone(self, blend: Blend, known: np.ndarray) -> np.ndarray:
        """Held-out scores for the whole of the logs, given those of the rows that were fitted."""
        scores = np.empty((len(self.folds), known.shape[1]))
        scores[self.rows] = known
        rest = np.ones(len(scores), bool)
        rest[self.rows] = False
        if rest.any():
            scores[rest] = saved.predict(blend, self.encoder, self.table.filter(rest), self.folds[rest])
        return scores


@dataclass(frozen=True)
class Findings:
    result: Result
    ranking: pa.Table | None
    model: saved.SavedModel | None


def fit(study: Study, inputs: Inputs) -> Fitted:
    logs, random = inputs.logs, np.random.default_rng(study.seed)
    warnings = [*logs.warnings, *(inputs.experiment.warnings if inputs.experiment else ())]
    encoder, table = plan_encoding(inputs, study.categorical, warnings.append)
    most = max((1 + _MOST_FOR_EACH_RARE) * smaller_arm(logs.treated), _ROWS_NEVER_THINNED)
    rows = thin(logs.treated, min(most, _MOST_CELLS // (len(encoder.terms) + _ADDED_TERMS)), random)
    folds = deal_folds(logs.treated, random)
    x, treated = encoder.encode(table.take(rows)), logs.treated[rows]
    reference = encoder.encode(
        table.take(random.choice(len(table), min(len(table), _REFERENCE_ROWS), replace=False))
    )
    outcome, kind, origin, unit = _standardised(logs.outcome[rows])
    _refuse_copies(x, logs.outcome[rows], encoder, logs.source, study.outcome)

    progress.say(f"Modelling who uses the proxy: {int(logs.treated.sum()):,} of {len(table):,} people do.")
    propensity = fit_propensity(x, treated, folds[rows], study.seed, count=fold_count(len(x), "heavy"))
    overlap.require_overlap(x, treated, propensity.held_out, encoder, logs.source, study.proxy)

    progress.say("Fitting the candidates.")
    unknown = np.zeros(len(x))
    sample = Sample(x, treated, outcome, kind, folds[rows], propensity.held_out, unknown, unknown, unknown)
    sets = [feature_set(name, wanted, encoder) for name, wanted in inputs.sets.items()]
    race = run_race(sample, sets, study.learners, reference, study.seed)
    return Fitted(
        encoder, table, folds, rows, reference, origin, unit, propensity, race, list(dict.fromkeys(warnings))
    )


def _standardised(outcome: np.ndarray) -> tuple[np.ndarray, Kind, float, float]:
    """On a scale that suits every learner. Zero stays zero, for the Poisson models."""
    low, high = outcome.min(), outcome.max()
    if ((outcome == low) | (outcome == high)).all():
        return (outcome > low).astype(np.float64), "binary", low, (high - low) or 1
    fenced = noise.fence(outcome)
    origin = fenced.mean() if fenced.min() < 0 or fenced.mean() > 1000 * fenced.std() else 0.0
    scaled = (fenced - origin) / fenced.std()
    return scaled, "real" if scaled.min() < 0 else "non-negative", origin, fenced.std()


def _refuse_copies(x: np.ndarray, outcome: np.ndarray, encoder: Encoder, source: str, name: str) -> None:
    rows = slice(None, None, 1 + len(x) // 50_000)
    columns, centred = x[rows] - x[rows].mean(axis=0, dtype=np.float64), outcome[rows] - outcome[rows].mean()
    likeness = np.abs(centred @ columns) / (
        np.linalg.norm(columns, axis=0) * np.linalg.norm(centred) + 1e-300
    )
    if likeness.max() > 1 - 1e-7:
        raise InputError(
            f"{source}: the covariate {encoder.terms[likeness.argmax()].covariate!r} is a copy "
            f"of the outcome {name!r}. "
            "Remove it: covariates describe people as they were before the proxy's window."
        )


def analyse(study: Study, inputs: Inputs) -> Findings:
    logs, fitted = inputs.logs, fit(study, inputs)
    race, encoder, sample = fitted.race, fitted.encoder, fitted.race.sample
    chooser = Blend(members=(fitted.propensity.model,), weights=(np.ones((1, 1)),))
    chance = with_share(
        fitted.for_everyone(chooser, sample.propensity[:, None])[:, 0],
        sample.treated.mean(),
        logs.treated.mean(),
    )
    expected = fitted.origin + fitted.unit * fitted.for_everyone(race.blend(race.outcomes), sample.expected)
    average = average_effect(logs.treated, logs.outcome, chance, expected)

    progress.say("Running the placebo and unobserved-confounding tests.")
    refits = refute(race, fitted.propensity.name, fitted.reference, study.refutation, study.seed)
    choice = choose(race, refits, average, fitted.unit)

    ranking, model, bands = None, None, []
    if choice.selected:
        blend = race.blend(choice.mix)
        effects = fitted.unit * fitted.for_everyone(blend, race.held_out(choice.mix)[:, None])[:, 0]
        # The doubly robust average is a better estimate of the level than any one learner's mean.
        level = average.value - effects.mean()
        effects += level
        ranking = saved.ranking(study.id, logs.ids, logs.id_type, effects)
        model = saved.SavedModel(
            selected=choice.selected,
            id=study.id,
            recipe=inputs.recipe,
            encoder=encoder,
            effect=blend.rescaled(fitted.unit, level),
        )
        bands = _bands(logs, effects, chance, expected)

    evenness = overlap.describe_overlap(
        logs.treated,
        chance,
        fitted.propensity,
        overlap.balance(sample.x, sample.treated, sample.propensity, encoder),
    )
    result = Result(
        ate=average.value,
        ate_low=average.low,
        ate_high=average.high,
        ate_error=average.error,
        naive=logs.outcome[logs.treated == 1].mean() - logs.outcome[logs.treated == 0].mean(),
        selected=choice.selected,
        conclusion=_conclusion(choice, average),
        validation=inputs.experiment and _validate(inputs.experiment, logs, fitted, chooser, model),
        proxy=study.proxy,
        outcome=study.outcome,
        people=len(logs.ids),
        treated=int(logs.treated.sum()),
        fitted_on=len(fitted.rows),
        left_out={reason: count for reason, count in logs.left_out.items() if count},
        evidence=choice.evidence,
        evidence_needed=choice.evidence_needed,
        strongest_confounder=encoder.terms[refits.strongest.column].label,
        bands=bands,
        candidates=choice.candidates,
        overlap=evenness,
        warnings=fitted.warnings + overlap.warnings(evenness),
    )
    return Findings(result, ranking, model)


def _bands(logs: People, effects: np.ndarray, chance: np.ndarray, expected: np.ndarray) -> list[Band]:
    groups = np.array_split(np.argsort(effects, kind="stable"), _BANDS)
    if any(smaller_arm(logs.treated[rows]) < 5 for rows in groups):
        return []
    return [
        Band(
            predicted=effects[rows].mean(),
            measured=average_effect(logs.treated[rows], logs.outcome[rows], chance[rows], expected[rows]),
        )
        for rows in groups
    ]


def _conclusion(choice: Choice, average: Estimate) -> str:
    if choice.selected:
        survivors = sum(not candidate.eliminated for candidate in choice.candidates)
        chosen = f"Selected: {choice.selected}. {survivors} of {len(choice.candidates)} candidates survived."
        doubt = " The ranking is tentative: the logs do not show firmly that people differ."
        return chosen + doubt * (choice.evidence < FIRM_EVIDENCE)
    if choice.evidence >= choice.evidence_needed:
        return "No ranking: people seem to differ, but every candidate was eliminated."
    if average.low <= 0 <= average.high:
        return "No ranking: the logs show neither an average effect nor a difference between people."
    return "No ranking: the proxy has an effect, but the logs do not show that it differs between people."


def _validate(
    experiment: People, logs: People, fitted: Fitted, chooser: Blend, model: saved.SavedModel | None
) -> Validation:
    progress.say(f"Checking against the experiment's {len(experiment.ids):,} people.")
    encoder, race = fitted.encoder, fitted.race
    table, outcomes = encoder.conformed(experiment), race.blend(race.outcomes)
    # Someone who is in the logs too is scored by the model that did not see them there.
    in_logs = index_in(experiment.ids, logs.ids)
    folds = np.where(
        in_logs < 0, np.random.default_rng(0).integers(FOLDS, size=len(table)), fitted.folds[in_logs]
    )
    centred = (race.sample.outcome - race.sample.outcome.mean()).astype(np.float32)
    useful = np.argsort(-np.abs(centred @ race.sample.x))[:_CONTROLS]

    def score(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x = encoder.encode(table[rows])
        expected, chance = outcomes.predict(x, folds[rows]), chooser.predict(x, folds[rows])
        controls = np.hstack([expected, chance, x[:, useful]], dtype=np.float32)
        effects = model.effect.predict(x, folds[rows])[:, 0] if model else np.zeros(len(x))
        return (
            controls,
            effects,
            validation.side_counts(x, experiment.assigned[rows], experiment.treated[rows]),
        )

    controls, effects, counts = zip(*in_parallel(score, encoder.blocks(len(table))), strict=True)
    trial = validation.Trial(
        experiment.assigned, experiment.treated, experiment.outcome, np.concatenate(controls)
    )
    sides, labels = np.sum(counts, axis=0), [term.label for term in encoder.terms]
    return validation.validate(
        trial,
        np.concatenate(effects) if model else None,
        validation.defiant_group(sides, labels),
        validation.unrandomised(sides, labels),
    )
