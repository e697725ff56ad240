"""The learners that compete. To add one, write its function, list it here, and name it in `study.py`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causcf.split_treatment.crossfit import Cost
from causcf.split_treatment.encoding import FeatureSet
from causcf.split_treatment.models.base import Link, Task
from causcf.split_treatment.models.index import fit_index
from causcf.split_treatment.models.model import Model, Part, fit_hybrid, fit_network, whole
from causcf.split_treatment.models.smooth import fit_linear
from causcf.split_treatment.models.trees import fit_boosted, fit_forest
from causcf.split_treatment.sample import Kind, Sample
from causcf_core.statistics.doubly_robust import stabilised_weights

UNADJUSTED = "unadjusted"
_LINKS: dict[Kind, Link] = {"binary": "logit", "non-negative": "log", "real": "identity"}


@dataclass(frozen=True)
class Learner:
    fit: Callable[[Sample, FeatureSet, int], Model]
    of_outcome: bool  # whether it models both arms' outcomes, rather than the effect alone
    cost: Cost = "heavy"
    applies: Callable[[Kind, FeatureSet], bool] = lambda kind, features: True


def _weighted(sample: Sample, seed: int, link: Link = "identity") -> Task:
    """The paper's loss: each outcome's error times its stabilised inverse propensity weight."""
    return Task(
        sample.x,
        sample.outcome,
        stabilised_weights(sample.treated, sample.propensity),
        sample.treated,
        link,
        seed,
    )


def _plain(sample: Sample, seed: int, link: Link = "identity") -> Task:
    return Task(sample.x, sample.outcome, np.ones(len(sample.x)), sample.treated, link, seed)


def _poisson(sample: Sample, seed: int) -> Task:
    return _weighted(sample, seed, "identity" if sample.kind == "real" else "log")


def _linked(sample: Sample, seed: int) -> Task:
    return _plain(sample, seed, _LINKS[sample.kind])


def _robust(sample: Sample, seed: int) -> Task:
    return Task(sample.x, *sample.doubly_robust(), seed=seed)


def _residual(sample: Sample, seed: int) -> Task:
    return Task(sample.x, *sample.residual_on_residual(), seed=seed)


def _as_if_random(sample: Sample, seed: int) -> Task:
    """Treats the logs as an experiment. It races so that the report shows what confounding costs."""
    share, centred = sample.treated.mean(), sample.outcome - sample.outcome.mean()
    return Task(
        sample.x, centred * (sample.treated - share) / (share * (1 - share)), np.ones(len(centred)), seed=seed
    )


def _fitting(
    pose: Callable[[Sample, int], Task], solve: Callable[[Task], Part | Model]
) -> Callable[[Sample, FeatureSet, int], Model]:
    def fit(sample: Sample, _: FeatureSet, seed: int) -> Model:
        task = pose(sample, seed)
        solved = solve(task)
        return solved if isinstance(solved, Model) else whole(task, solved)

    return fit


def _cnn(sample: Sample, features: FeatureSet, seed: int) -> Model:
    task = _poisson(sample, seed)
    return whole(task, fit_network(task, features.sequences, features.steps))


def _not_negative(kind: Kind, _: FeatureSet) -> bool:
    return kind != "real"


LEARNERS = {
    "iptw-linear": Learner(_fitting(_weighted, fit_linear), True, "smooth"),
    "iptw-poisson": Learner(_fitting(_poisson, fit_linear), True, "smooth", _not_negative),
    "iptw-boosted": Learner(_fitting(_weighted, fit_boosted), True),
    "iptw-forest": Learner(_fitting(_weighted, fit_forest), True),
    "iptw-cnn": Learner(_cnn, True, applies=lambda _, features: features.sequences > 0),
    "outcome-linear": Learner(_fitting(_plain, fit_linear), True, "linear"),
    "outcome-smooth": Learner(_fitting(_plain, fit_hybrid), True, "smooth"),
    "outcome-link": Learner(_fitting(_linked, fit_hybrid), True, "smooth", _not_negative),
    "outcome-index": Learner(_fitting(_plain, fit_index), True, "smooth"),
    "dr-smooth": Learner(_fitting(_robust, lambda task: fit_hybrid(task, 4)), False, "smooth"),
    "dr-forest": Learner(_fitting(_robust, lambda task: fit_forest(task, 20, 24)), False),
    "r-linear": Learner(_fitting(_residual, fit_linear), False, "linear"),
    "r-smooth": Learner(_fitting(_residual, lambda task: fit_hybrid(task, 4)), False, "smooth"),
    "r-boosted": Learner(_fitting(_residual, lambda task: fit_boosted(task, 5)), False),
    UNADJUSTED: Learner(_fitting(_as_if_random, fit_linear), False),
}
