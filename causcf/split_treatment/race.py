"""Cross-fits every learner on every feature set. The outcome models go first, and serve the others."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from causcf.split_treatment import noise
from causcf.split_treatment.crossfit import Blend, CrossFit, Fold, fold_count, in_parallel, join_folds
from causcf.split_treatment.encoding import FeatureSet
from causcf.split_treatment.learners import LEARNERS
from causcf.split_treatment.sample import Sample, own_arm
from causcf_core.errors import InputError
from causcf_core.statistics.stacking import blend_weights

STACK = "outcome-stack"
_LEAST_SHARE = 0.03  # a smaller part of a blend is not worth its scoring time
_ALWAYS = "outcome-smooth"  # fitted whichever learners compete, since the effect loss needs outcome models

Mix = dict[str, np.ndarray]  # for each member, weights on its outputs


@dataclass(frozen=True)
class Entry:
    learner: str
    features: FeatureSet


@dataclass(frozen=True)
class Member:
    entry: Entry
    model: CrossFit
    held_out: np.ndarray


@dataclass(frozen=True)
class Race:
    sample: Sample
    members: dict[str, Member]
    candidates: dict[str, Mix]  # each gives an effect
    outcomes: Mix  # gives both arms' expected outcomes

    def held_out(self, mix: Mix) -> np.ndarray:
        return mixed(mix, {name: member.held_out for name, member in self.members.items()})

    def blend(self, mix: Mix) -> Blend:
        weights = tuple(weights.reshape(len(weights), -1) for weights in mix.values())
        return Blend(members=tuple(self.members[name].model for name in mix), weights=weights)


def mixed(mix: Mix, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.sum([outputs[name] @ weights for name, weights in mix.items()], axis=0)


def pruned(shares: np.ndarray) -> np.ndarray:
    kept = np.where(shares >= min(_LEAST_SHARE, shares.max()), shares, 0)
    return kept / kept.sum()


def run_race(
    sample: Sample,
    sets: Sequence[FeatureSet],
    learners: Sequence[str] | None,
    reference: np.ndarray,
    seed: int,
) -> Race:
    """`sample` needs only its propensity. `reference` holds the covariates of a few typical people."""

    def named(learner: str, features: FeatureSet) -> str:
        return learner if len(sets) == 1 else f"{learner}/{features.name}"

    entries = {
        named(learner, features): Entry(learner, features)
        for features in sets
        for learner in learners or LEARNERS
        if LEARNERS[learner].applies(sample.kind, features)
    }
    if not entries:
        raise InputError(
            f"None of the learners {', '.join(learners or ())} suits this study. Poisson and "
            "link models need "
            "an outcome that is never negative, and the CNN needs sequences."
        )
    widest = max(sets, key=lambda features: len(features.columns))
    first = {name: entry for name, entry in entries.items() if LEARNERS[entry.learner].of_outcome}
    members = _cross_fit(first | {named(_ALWAYS, widest): Entry(_ALWAYS, widest)}, sample, reference, seed)

    outcomes = _stack_outcomes(members, sample)
    sample = dataclasses.replace(
        sample, expected=mixed(outcomes, {name: members[name].held_out for name in outcomes})
    )
    precision = noise.precision(sample, np.random.default_rng(seed))
    residual = noise.tame(sample.outcome - own_arm(sample.treated, sample.expected), precision, sample.kind)
    sample = dataclasses.replace(sample, residual=residual, precision=precision)
    members |= _cross_fit(
        {name: entry for name, entry in entries.items() if name not in first}, sample, reference, seed
    )

    contrast = np.array([-1.0, 1.0])
    candidates = {name: {name: contrast if name in first else np.ones(1)} for name in entries}
    if learners is None:
        candidates[STACK] = {name: weights @ contrast for name, weights in outcomes.items()}
    return Race(sample, members, candidates, outcomes)


def _cross_fit(
    entries: dict[str, Entry], sample: Sample, reference: np.ndarray, seed: int
) -> dict[str, Member]:
    counts = {
        name: fold_count(len(sample.x), LEARNERS[entry.learner].cost) for name, entry in entries.items()
    }

    def fit(job: tuple[str, int]) -> Fold:
        name, fold = job
        entry, held_out = entries[name], sample.folds % counts[name] == fold
        seen = sample.take(np.flatnonzero(~held_out), entry.features.columns)
        model = LEARNERS[entry.learner].fit(seen, entry.features, seed + fold)
        return Fold(model, held_out, sample.x, entry.features.columns, reference)

    done = iter(in_parallel(fit, [(name, fold) for name in entries for fold in range(counts[name])]))
    return {
        name: Member(entry, *join_folds([next(done) for _ in range(counts[name])], entry.features.columns))
        for name, entry in entries.items()
    }


def _stack_outcomes(members: dict[str, Member], sample: Sample) -> Mix:
    """Each arm gets its own blend of the outcome models, by their held-out error in that arm."""
    shares = []
    for arm in 0, 1:
        rows = sample.treated == arm
        predictions = np.column_stack([member.held_out[rows, arm] for member in members.values()])
        shares.append(pruned(blend_weights(predictions, sample.outcome[rows], np.ones(rows.sum()))))
    return {
        name: np.diag(pair) for name, pair in zip(members, np.transpose(shares), strict=True) if pair.any()
    }
