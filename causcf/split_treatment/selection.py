"""Eliminates candidates, with reasons in words, and chooses among the survivors by held-out effect loss."""

from dataclasses import dataclass

import numpy as np

from causcf.evaluation.wording import percent
from causcf.split_treatment.learners import UNADJUSTED
from causcf.split_treatment.race import STACK, Mix, Race, pruned
from causcf.split_treatment.refutation import Refits
from causcf.split_treatment.result import Candidate
from causcf.split_treatment.sample import information, own_arm
from causcf_core.statistics.jackknife import Estimate
from causcf_core.statistics.stacking import blend_weights, z_score

ENSEMBLE = "ensemble"

# Held-out z-scores share training data across folds, which widens their tail, and the best of many is taken.
FIRM_EVIDENCE = 3.6
_TENTATIVE_EVIDENCE = 1.5, 2.8  # in a small study and a large one
_SURE_EFFECT = 4.0  # standard errors
_LEAST_EVIDENCE = 1.0
_PLACEBO_ERRORS = 3.5
_MOST_PLACEBO_SPREAD = 0.8
_LEAST_GAIN_KEPT, _GAIN_BELOW_BEST = 0.6, 0.25
_CLEAR_WIN = 2.5
_CAUTION = 0.5
_SIMPLEST = "outcome-linear"
_WITHIN_NOISE = 1.0  # standard errors
_MOST_EXCESS_KURTOSIS = 0.5


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    selected: str | None
    mix: Mix
    evidence: float  # the best z-score for people differing
    evidence_needed: float


class Judge:
    """The R-loss of held-out effects. Their level is set aside, since it changes no rank."""

    def __init__(self, race: Race) -> None:
        target, weights = race.sample.residual_on_residual()
        self.weights = weights / weights.mean()
        self.target = self.centred(target)

    def centred(self, effects: np.ndarray) -> np.ndarray:
        return effects - np.average(effects, axis=0, weights=self.weights)

    def losses(self, effects: np.ndarray) -> np.ndarray:
        """Each person's loss, less that of giving everyone the same effect."""
        centred = self.centred(effects)
        return self.weights * centred * (centred - 2 * self.target)

    def evidence(self, effects: np.ndarray) -> float:
        return z_score(self.weights * self.centred(effects) * self.target) if effects.std() > 1e-7 else 0.0

    def shares(self, effects: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return pruned(
            blend_weights(self.centred(effects)[rows], self.target[rows], self.weights[rows], _CAUTION)
        )


def choose(race: Race, refits: Refits, average: Estimate, unit: float) -> Choice:
    """`unit` is the outcome's value for one unit of the race's."""
    judge, mixes = Judge(race), dict(race.candidates)
    effects = {name: race.held_out(mix) for name, mix in mixes.items()}

    def assess(name: str) -> Candidate:
        member = race.members.get(name)
        outcomes = race.sample.expected if name == STACK else member.held_out if member else np.zeros((0, 0))
        errors = (
            race.sample.outcome - own_arm(race.sample.treated, outcomes) if outcomes.shape[1] == 2 else None
        )
        return Candidate(
            name=name,
            learner=member.entry.learner if member else name,
            features=member.entry.features.name if member else None,
            outcome_error=None if errors is None else unit * np.sqrt(np.mean(errors**2)),
            effect_loss=unit**2 * judge.losses(effects[name]).mean(),
            evidence=judge.evidence(effects[name]),
            placebo=refits.placebo(mixes[name], effects[name].std(), unit),
            confounding=refits.confounding(mixes[name], unit),
        )

    candidates = {name: assess(name) for name in mixes}
    adjusted = [one for one in candidates.values() if one.learner != UNADJUSTED]
    evidence = max((one.evidence for one in adjusted), default=0.0)
    needed = evidence_needed(average, race.sample.treated)
    steadiest = max((one.gain_kept for one in adjusted if one.evidence >= needed), default=0.0)
    reasons = {name: objections(one, evidence >= needed, steadiest) for name, one in candidates.items()}

    survivors = [name for name in mixes if not reasons[name]]
    shares = dict.fromkeys(survivors, 0.0)
    if len(survivors) > 1:
        columns = np.column_stack([effects[name] for name in survivors])
        shares = dict(zip(survivors, judge.shares(columns).tolist(), strict=True))
        mixes[ENSEMBLE] = _combined({name: share for name, share in shares.items() if share}, mixes)
        # Judged with shares from other people, or it would win by having been fitted to the judge.
        effects[ENSEMBLE], centred = np.empty(len(columns)), judge.centred(columns)
        for fold in range(5):
            own = race.sample.folds % 5 == fold
            effects[ENSEMBLE][own] = centred[own] @ judge.shares(columns, ~own)
        candidates[ENSEMBLE] = assess(ENSEMBLE)
        reasons[ENSEMBLE] = objections(candidates[ENSEMBLE], True, steadiest)

    standing = sorted(
        (name for name in candidates if not reasons[name]), key=lambda name: candidates[name].effect_loss
    )
    selected = ENSEMBLE if ENSEMBLE in standing else next(iter(standing), None)

    def lead(name: str, over: str) -> float:
        return z_score(judge.losses(effects[over]) - judge.losses(effects[name]))

    # The luckiest of many beats the blend by a little even when it is worse, so it must win clearly.
    if selected and lead(standing[0], selected) > _CLEAR_WIN:
        selected = standing[0]
    elif selected == ENSEMBLE:
        lines = (name for name in standing if candidates[name].learner == _SIMPLEST and _suffices(race, name))
        selected = next((name for name in lines if lead(ENSEMBLE, name) < _WITHIN_NOISE), selected)
    listed = [
        one.model_copy(
            update={
                "eliminated": bool(reasons[name]),
                "reasons": reasons[name],
                "ensemble_share": shares.get(name, 0.0),
            }
        )
        for name, one in candidates.items()
    ]
    listed.sort(key=lambda one: (one.name != selected, one.eliminated, one.effect_loss))
    return Choice(listed, selected, mixes[selected] if selected else {}, evidence, needed)


def _suffices(race: Race, name: str) -> bool:
    """Whether a least-squares model predicts outcomes as well as any, and leaves noise that is about normal.

    It is then the efficient estimator, and blending it with others would add only their noise.
    """
    sample = race.sample
    own, best = (
        sample.outcome - own_arm(sample.treated, outcomes)
        for outcomes in (race.members[name].held_out, sample.expected)
    )
    is_normal = (
        sample.kind != "binary" and np.mean(own**4) < (3 + _MOST_EXCESS_KURTOSIS) * np.mean(own**2) ** 2
    )
    return bool(is_normal and z_score(own**2 - best**2) < _WITHIN_NOISE)


def evidence_needed(average: Estimate, treated: np.ndarray) -> float:
    """Less is asked of a proxy that surely does something, since that rarely does the same for everyone.

    Less again in a small study, where a low score is to be expected even if people differ widely.
    """
    if abs(average.value) < _SURE_EFFECT * average.error:
        return FIRM_EVIDENCE
    return round(float(np.interp(information(treated), [120, 400], _TENTATIVE_EVIDENCE)), 1)


def _combined(shares: dict[str, float], mixes: dict[str, Mix]) -> Mix:
    total: Mix = {}
    for name, share in shares.items():
        for member, weights in mixes[name].items():
            total[member] = total.get(member, 0) + share * weights
    return total


def objections(candidate: Candidate, people_differ: bool, steadiest: float) -> list[str]:
    placebo, reasons = candidate.placebo, []
    if abs(placebo.effect) > _PLACEBO_ERRORS * placebo.error:
        reasons.append(f"It finds an effect of {placebo.effect:.3g} for a placebo, which has none.")
    if placebo.spread > _MOST_PLACEBO_SPREAD * placebo.real_spread:
        reasons.append(
            "Its effects differ about as much for a placebo as for the real proxy, so its "
            "ranking is mostly noise."
        )
    if candidate.gain_kept < min(_LEAST_GAIN_KEPT, steadiest - _GAIN_BELOW_BEST):
        kept = float(np.mean([run.kept for run in candidate.confounding]))
        reasons.append(
            f"An added confounder reshuffles it: only {percent(kept)} of its top half stays there."
        )
    if not people_differ or candidate.evidence < _LEAST_EVIDENCE:
        reasons.append("On people that it did not see, its ranking cannot be told from chance.")
    if candidate.learner == UNADJUSTED:
        reasons.append("It ignores confounding, and races only to show what that costs.")
    return reasons
