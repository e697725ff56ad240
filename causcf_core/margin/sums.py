"""The default discontinuity estimate, from sums that add across shards. Use this to build on it.

The effect on some splits, in the outcome's units, or `None` if the logs cannot tell:

    margin_effect(job.records, manifest, ["test"])

The effect within labelled subsets of pairs, and the mean of per-pair values on the same slots and weights:

    slots = read_slots(job.records, manifest)  # needs `manifest.positions`
    sums = MarginSums.empty(slots, labels=10, values=1)
    for _, sessions in read_shards(job.records, manifest, ["test"]):
        sums.add(slots.place(sessions), labels=decile, values=predicted[:, None])
    effects, means = sums.replicates()  # [1 + groups, labels] and [1 + groups, labels, values]

Both are replicates, NaN for a label with too little data, for `causcf_core.statistics.jackknife`:

    summarize(effects[:, 3])                    # one label's effect and interval, or None
    summarize(means[:, 3, 0] - effects[:, 3])   # a model's error there, like for like
    summarize(slope(effects, means[:, :, 0]))   # the trend of measured against predicted effects
    covariance(effects)

A label must be fixed before the session's outcomes and leave position: a feature, or a prediction from
features. Each label takes about 7 MB and is fitted on its own. `a + b` merges the sums of two sets of shards.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf_core.margin.slots import Additive, Placed, Slots, add_at
from causcf_core.records.manifest import SPLITS, Manifest, Split
from causcf_core.records.shards import read_shards
from causcf_core.statistics.jackknife import GROUPS, Estimate, leave_groups_out, summarize
from causcf_core.statistics.margin import Margin, fit_margin, measurable_mood
from causcf_core.statistics.weights import ratio

# With less than this, the jackknife's error is itself too uncertain to show.
MIN_PURCHASES = 20
MIN_GROUPS = 30


@dataclass(frozen=True)
class MarginSums(Additive):
    pairs: np.ndarray  # [labels, groups, ran out, depths, slots]
    bought: np.ndarray
    just_missed: np.ndarray  # [labels, groups, slots]: pairs in their session's first unseen row
    seen_values: np.ndarray  # [values, labels, groups, slots]
    sessions: np.ndarray  # [labels, ran out, depths]: each counts by the share of its pairs with the label
    unit: float = 1.0  # `Manifest.typical_amount`, if `bought` sums amounts

    @classmethod
    def empty(cls, slots: Slots, labels: int = 1, values: int = 0, unit: float = 1.0) -> Self:
        cells = labels, GROUPS, 2, len(slots) + 1, len(slots)
        return cls(
            pairs=np.zeros(cells),
            bought=np.zeros(cells),
            just_missed=np.zeros((labels, GROUPS, len(slots))),
            seen_values=np.zeros((values, labels, GROUPS, len(slots))),
            sessions=np.zeros((labels, 2, len(slots) + 1)),
            unit=unit,
        )

    def add(
        self,
        placed: Placed,
        labels: np.ndarray | None = None,
        values: np.ndarray | None = None,
        outcome: np.ndarray | None = None,
    ) -> None:
        """Adds a shard in place.

        Args:
            labels: [pairs] integers from 0. A pair with a negative label is left out.
            values: [pairs, values].
            outcome: [pairs] flags or amounts to study in place of purchases.
        """
        kept = slice(None) if labels is None else labels >= 0
        session, slot, lag = placed.session[kept], placed.slot[kept], placed.lag[kept]
        label = np.zeros_like(slot) if labels is None else labels[kept]
        group, ran_out = placed.group[session], placed.ran_out[session]
        cell = label, group, ran_out, placed.pair_depth[kept], slot
        add_at(self.pairs, cell)
        outcome = (placed.sessions.outcome if outcome is None else outcome)[kept]
        bought = np.flatnonzero(outcome)
        add_at(self.bought, tuple(axis[bought] for axis in cell), outcome[bought])
        missed = np.flatnonzero(lag == 1)
        add_at(self.just_missed, (label[missed], group[missed], slot[missed]))
        share = 1 / np.diff(placed.sessions.offsets)
        add_at(self.sessions, (label, ran_out, placed.depth[session]), share[session])
        for sums, column in zip(self.seen_values, () if values is None else values[kept].T, strict=True):
            add_at(sums, (label, group, slot), np.where(lag <= 0, column, 0))

    def obstacle(self, label: int = 0) -> str | None:
        """Why the effect cannot be estimated, if it cannot."""
        pairs, bought = self.pairs[label].sum(axis=0), self.bought[label].sum(axis=0) / self.unit
        leavers = self.sessions[label, 0]
        if not np.tril(pairs, -1).any():
            return "no served item was seen"
        if not leavers.any():
            return "every session saw all that it was served"
        if np.count_nonzero(self.pairs[label].sum(axis=(1, 2, 3))) < MIN_GROUPS:
            return "there are too few users"
        if min(np.tril(bought, -1).sum(), np.triu(bought).sum()) < MIN_PURCHASES:
            return "there are too few purchases"
        if measurable_mood(bought) < MIN_PURCHASES:
            varied = measurable_mood(pairs) > 0.1 * np.triu(pairs).sum()
            return "there are too few purchases" if varied else "leave positions hardly vary"
        compared = leave_groups_out(self.just_missed[label]) * leave_groups_out(
            np.tril(self.pairs[label], -1).sum(axis=(1, 2))
        )
        return None if compared.any(axis=1).all() else "no slot was both seen and just missed"

    def fit(self, label: int = 0) -> Margin | None:
        if self.obstacle(label):
            return None
        replicates = (leave_groups_out(sums[label]) for sums in (self.pairs, self.bought, self.just_missed))
        pairs, bought, just_missed = replicates
        return fit_margin(pairs, bought, just_missed, self.sessions[label], self.unit)

    def replicates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label's effect, [1 + groups, labels], and mean values, [1 + groups, labels, values]."""
        values, labels = self.seen_values.shape[:2]
        effects, means = np.full((1 + GROUPS, labels), np.nan), np.full((1 + GROUPS, labels, values), np.nan)
        for label in range(labels):
            if margin := self.fit(label):
                effects[:, label] = margin.effect
                for index, sums in enumerate(self.seen_values[:, label]):
                    means[:, label, index] = margin.average(
                        ratio(leave_groups_out(sums), margin.seen_pairs, 0)
                    )
        return effects, means


def read_slots(records: str, manifest: Manifest) -> Slots:
    """The same slots for every split of these records."""
    return Slots.choose(sessions for _, sessions in read_shards(records, manifest, user_features=False))


def margin_effect(records: str, manifest: Manifest, splits: Iterable[Split] = SPLITS) -> Estimate | None:
    if manifest.positions is None:
        return None
    slots = read_slots(records, manifest)
    sums = MarginSums.empty(slots, unit=manifest.typical_amount)
    for _, sessions in read_shards(records, manifest, splits, user_features=False):
        sums.add(slots.place(sessions), outcome=sessions.value)
    return summarize(sums.replicates()[0][:, 0])
