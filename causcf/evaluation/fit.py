"""How well the model predicts the purchases that happened: log-loss and calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf.evaluation.design import Scored
from causcf.evaluation.effect_sums import mean_replicates
from causcf.evaluation.metrics import CalibrationBin, Fit
from causcf_core.margin.slots import Additive
from causcf_core.margin.sums import MIN_PURCHASES
from causcf_core.statistics.calibration import FINE_BINS, entropy, fine_bins, log_loss, merge_bins
from causcf_core.statistics.jackknife import GROUPS, summarize

_BINS = 10


@dataclass(frozen=True)
class FitSums(Additive):
    cells: np.ndarray  # [pairs, predicted, bought and loss, groups, unseen then seen, fine bins]

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((4, GROUPS, 2, FINE_BINS)))

    def add(self, scored: Scored) -> None:
        seen, bought = scored.sessions.treatment, scored.sessions.outcome
        predicted = np.where(seen, scored.p_treated, scored.p_control).astype(float)
        cell = (2 * scored.group + seen) * FINE_BINS + fine_bins(predicted)
        for sums, term in zip(
            self.cells, (None, predicted, bought, log_loss(predicted, bought)), strict=True
        ):
            sums += np.bincount(cell, term, sums.size).reshape(sums.shape)

    def describe(self) -> Fit | None:
        by_arm, by_bin = self.cells.sum(axis=3), self.cells.sum(axis=2)
        if (overall := _describe_bin(by_arm.sum(axis=2))) is None:
            return None
        merged = by_bin @ merge_bins(by_bin[0].sum(axis=0), _BINS)
        return Fit(
            log_loss=self.cells[3].sum() / overall.pairs,
            constant_log_loss=entropy(overall.observed),
            overall=overall,
            unseen=_describe_bin(by_arm[..., 0]),
            seen=_describe_bin(by_arm[..., 1]),
            bins=tuple(filter(None, map(_describe_bin, np.moveaxis(merged, 2, 0)))),
        )


def _describe_bin(sums: np.ndarray) -> CalibrationBin | None:
    pairs, predicted, bought, _ = sums
    if not pairs.any():
        return None
    return CalibrationBin(
        pairs=int(pairs.sum()),
        predicted=predicted.sum() / pairs.sum(),
        observed=bought.sum() / pairs.sum(),
        interval=summarize(mean_replicates(bought, pairs)) if bought.sum() >= MIN_PURCHASES else None,
    )
