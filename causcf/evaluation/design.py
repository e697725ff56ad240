"""What the logs say before any model is asked: slots, the overall discontinuity and the propensity."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from causcf.evaluation.predictor import Predict, Predictions
from causcf.evaluation.terms import Terms
from causcf_core.margin.slots import Placed, Slots, add_cells
from causcf_core.margin.sums import MarginSums, read_slots
from causcf_core.records.items import Items
from causcf_core.records.manifest import TRAINING_DAYS, Manifest, Split
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import read_shards
from causcf_core.statistics.jackknife import user_groups
from causcf_core.statistics.margin import Margin
from causcf_core.statistics.propensity import CLIP, inverse_weights, is_clipped, level_shares, relative_clips

HELD_OUT: tuple[Split, ...] = ("test",)


@dataclass(frozen=True)
class Scored:
    """One shard with a model's predictions. Arrays have one value a pair unless noted."""

    sessions: Sessions
    placed: Placed | None  # None without positions
    session: np.ndarray
    session_group: np.ndarray  # [sessions]: the jackknife group of each one's user
    item: np.ndarray  # the same for all versions of an item
    predicted: Predictions
    weight: np.ndarray  # inverse propensity of the pair's level, times `sessions.weight`
    clipped: np.ndarray

    @cached_property
    def effect(self) -> np.ndarray:
        return self.predicted.effect

    @cached_property
    def bought(self) -> np.ndarray:
        """The indices of the pairs that were. `sessions.weight` is 1 for them all."""
        return np.flatnonzero(self.sessions.outcome)

    @cached_property
    def amount(self) -> np.ndarray:
        """The outcome of each of `bought`."""
        return self.sessions.value[self.bought].astype(float)

    def weigh(self, values: np.ndarray) -> np.ndarray:
        """So that their sum is over all the pairs that these stand for."""
        return values if self.sessions.weight is None else values * self.sessions.weight

    @cached_property
    def group(self) -> np.ndarray:
        return self.session_group[self.session]


@dataclass(frozen=True)
class Design:
    """One serves every model that is evaluated on the same records."""

    manifest: Manifest
    items: Items
    records: str
    item_of_row: np.ndarray
    slots: Slots | None
    margin: Margin | None  # of all days
    arms: np.ndarray  # [slots, or items without positions, levels]: pairs on the training days

    @classmethod
    def fit(cls, records: str, manifest: Manifest, items: Items) -> Self:
        """The propensity comes from the training days, so no held-out pair sets its own weight.

        With positions it is the share of a slot's pairs that were seen. The slot carries all that the ranker
        knew, and is all that decides exposure besides how far the user scrolls.
        """
        item, levels = items.item_of_row, len(manifest.levels)
        if manifest.positions is None:
            arms = np.zeros((item.max() + 1, levels))
            if manifest.weighted or levels > 2:
                for _, sessions in read_shards(records, manifest, TRAINING_DAYS, user_features=False):
                    add_cells(levels * item[sessions.item_row] + sessions.treatment, (arms, sessions.weight))
            else:
                add_cells(item, (arms[:, 0], items.control), (arms[:, 1], items.treated))
            return cls(manifest, items, records, item, None, None, arms)

        slots = read_slots(records, manifest)
        sums, arms = MarginSums.empty(slots, unit=manifest.typical_amount), np.zeros((len(slots), 2))
        for shard, sessions in read_shards(records, manifest, user_features=False):
            sums.add(placed := slots.place(sessions), outcome=sessions.value)
            if shard.split in TRAINING_DAYS:
                add_cells(2 * placed.slot + sessions.treatment, (arms, None))
        return cls(manifest, items, records, item, slots, sums.fit(), arms)

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.manifest)

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Inverse propensities, [strata, levels], and which strata have one clipped."""
        in_records = sum(shard.pairs for shard in self.manifest.shards_of(TRAINING_DAYS))
        shares = level_shares(self.arms, max(self.arms.sum() / max(in_records, 1), 1))
        has_rare_levels = self.manifest.weighted or len(self.manifest.levels) > 2
        least = relative_clips(self.arms) if has_rare_levels else CLIP
        return inverse_weights(shares, least), is_clipped(shares, least)

    def read(self, splits: Iterable[Split]) -> Iterator[Sessions]:
        return (sessions for _, sessions in read_shards(self.records, self.manifest, splits))

    def score(self, predict: Predict, splits: Iterable[Split]) -> Iterator[Scored]:
        weights, clipped = self._weights()
        for sessions in self.read(splits):
            placed = self.slots.place(sessions) if self.slots else None
            item = self.item_of_row[sessions.item_row]
            stratum = placed.slot if placed else item
            weight = weights.ravel()[weights.shape[1] * stratum + sessions.treatment]
            yield Scored(
                sessions=sessions,
                placed=placed,
                session=placed.session if placed else sessions.session_of_pair,
                session_group=placed.group if placed else user_groups(sessions.user_id.to_pylist()),
                item=item,
                predicted=Predictions.of(predict, sessions),
                weight=weight if sessions.weight is None else weight * sessions.weight,
                clipped=clipped[stratum],
            )
