"""Each person's chance of using the proxy: cross-fitted, and chosen by held-out log-loss."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from causcf.split_treatment.crossfit import CrossFit, Fold, in_parallel, join_folds
from causcf.split_treatment.models.base import Task, to_score
from causcf.split_treatment.models.model import Model, fit_hybrid, whole
from causcf.split_treatment.models.smooth import fit_linear
from causcf.split_treatment.models.trees import Boosted, fit_boosted

MODELS: dict[str, Callable[[Task], Model]] = {
    "constant": lambda task: whole(
        task, Boosted(texts=(), start=to_score(task.target.mean(), "logit"), arms=False)
    ),
    "logistic": lambda task: whole(task, fit_linear(task)),
    "smooth": fit_hybrid,
    "boosted": lambda task: whole(task, fit_boosted(task)),
}


@dataclass(frozen=True)
class Propensity:
    name: str
    model: CrossFit
    held_out: np.ndarray
    log_losses: dict[str, float]


def fit_propensity(
    x: np.ndarray,
    treated: np.ndarray,
    folds: np.ndarray,
    seed: int,
    names: Iterable[str] = MODELS,
    count: int = 5,
) -> Propensity:
    columns = tuple(range(x.shape[1]))

    def fit(job: tuple[str, int]) -> Fold:
        name, fold = job
        seen = folds % count != fold
        task = Task(x[seen], treated[seen], np.ones(seen.sum()), link="logit", seed=seed + fold)
        return Fold(MODELS[name](task), ~seen, x, columns, None)

    done = iter(in_parallel(fit, [(name, fold) for name in names for fold in range(count)]))
    fitted = {name: join_folds([next(done) for _ in range(count)], columns) for name in names}
    losses = {
        name: float(-np.log(np.where(treated, chance[:, 0], 1 - chance[:, 0])).mean())
        for name, (_, chance) in fitted.items()
    }
    best = min(losses, key=losses.__getitem__)
    return Propensity(best, fitted[best][0], fitted[best][1][:, 0], losses)
