"""How well the model predicts the purchases and amounts that happened: log-loss and calibration."""

import numpy as np

from causcf.evaluation.design import Scored
from causcf.evaluation.effect_sums import mean_replicates
from causcf.evaluation.metrics import Calibration, CalibrationBin, Fit
from causcf.evaluation.terms import Terms
from causcf_core.margin.slots import add_cells
from causcf_core.margin.sums import MIN_PURCHASES
from causcf_core.statistics.calibration import FINE_BINS, entropy, fine_bins, log_loss, merge_bins
from causcf_core.statistics.jackknife import GROUPS, summarize

_BINS = 10


class FitSums:
    def __init__(self, terms: Terms) -> None:
        # [pairs, predicted, observed and purchases, groups, control then treated, fine bins]
        self._chances, self._amounts = np.zeros((2, 4, GROUPS, 2, FINE_BINS))
        self._loss, self._terms = 0.0, terms

    def add(self, scored: Scored) -> None:
        level, bought, size = scored.sessions.treatment, scored.sessions.outcome, scored.sessions.weight
        chance = scored.predicted.at(level).clip(0)
        if self._terms.has_amounts:
            place = chance / (chance + self._terms.typical_amount)
            _add(self._amounts, scored, chance, place, scored.amount, size)
            chance = np.where(level, scored.predicted.p_treated, scored.predicted.p_control).astype(float)
            size = scored.weigh(level <= 1).astype(float)
        chance = chance.clip(max=1)
        _add(self._chances, scored, chance, chance, None if size is None else size[scored.bought], size)
        self._loss += np.sum(log_loss(chance, bought) * (1 if size is None else size))

    def of_purchases(self) -> Fit | None:
        if (fit := _describe(self._chances)) is None:
            return None
        loss = self._loss / self._chances[0].sum()
        return Fit(**dict(fit), log_loss=loss, constant_log_loss=entropy(fit.overall.observed))

    def of_amounts(self) -> Calibration | None:
        return _describe(self._amounts)


def _add(
    sums: np.ndarray,
    scored: Scored,
    predicted: np.ndarray,
    place: np.ndarray,
    observed: np.ndarray | None,
    size: np.ndarray | None,
) -> None:
    """`place`, from 0 to 1, chooses the bin. `observed` is for the pairs that were bought."""
    cell = (2 * scored.group + (scored.sessions.treatment > 0)) * FINE_BINS + fine_bins(place)
    add_cells(cell, (sums[0], size), (sums[1], predicted if size is None else size * predicted))
    add_cells(cell[scored.bought], (sums[2], observed), (sums[3], None))


def _describe(sums: np.ndarray) -> Calibration | None:
    by_arm, by_bin = sums.sum(axis=3), sums.sum(axis=2)
    if (overall := _describe_bin(by_arm.sum(axis=2))) is None:
        return None
    merged = by_bin @ merge_bins(by_bin[0].sum(axis=0), _BINS)
    return Calibration(
        overall=overall,
        unseen=_describe_bin(by_arm[..., 0]),
        seen=_describe_bin(by_arm[..., 1]),
        bins=tuple(filter(None, map(_describe_bin, np.moveaxis(merged, 2, 0)))),
    )


def _describe_bin(sums: np.ndarray) -> CalibrationBin | None:
    pairs, predicted, bought, purchases = sums
    if not pairs.any():
        return None
    return CalibrationBin(
        pairs=round(pairs.sum()),
        predicted=predicted.sum() / pairs.sum(),
        observed=bought.sum() / pairs.sum(),
        interval=summarize(mean_replicates(bought, pairs)) if purchases.sum() >= MIN_PURCHASES else None,
    )
