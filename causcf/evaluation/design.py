"""What the logs say before any model is asked: slots, the overall discontinuity and the propensity."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from causcf.evaluation.predictor import Predict
from causcf_core.errors import RunError
from causcf_core.margin.slots import Placed, Slots
from causcf_core.margin.sums import MarginSums, read_slots
from causcf_core.records.items import Items
from causcf_core.records.manifest import TRAINING_DAYS, Features, Manifest, Split
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import read_shards
from causcf_core.statistics.jackknife import user_groups
from causcf_core.statistics.margin import Margin
from causcf_core.statistics.propensity import inverse_weights, is_clipped, seen_shares

HELD_OUT: tuple[Split, ...] = ("test",)


@dataclass(frozen=True)
class Scored:
    """One shard with a model's predictions. Arrays have one value a pair unless noted."""

    sessions: Sessions
    placed: Placed | None  # None without positions
    session: np.ndarray
    session_group: np.ndarray  # [sessions]: the jackknife group of each one's user
    item: np.ndarray  # the same for all versions of an item
    p_control: np.ndarray
    p_treated: np.ndarray
    weight: np.ndarray  # inverse propensity of the arm that the pair is in
    clipped: np.ndarray

    @cached_property
    def effect(self) -> np.ndarray:
        return self.p_treated.astype(float) - self.p_control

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
    propensity: np.ndarray  # by slot, or by item without positions

    @classmethod
    def fit(cls, records: str, manifest: Manifest, items: Items) -> Self:
        """The propensity comes from the training days, so no held-out pair sets its own weight.

        With positions it is the share of a slot's pairs that were seen. The slot carries all that the ranker
        knew, and is all that decides exposure besides how far the user scrolls.
        """
        item = items.item_of_row
        if manifest.positions is None:
            seen, unseen = np.bincount(item, items.treated), np.bincount(item, items.control)
            return cls(manifest, items, records, item, None, None, seen_shares(seen, seen + unseen))

        featureless = manifest.model_copy(update={"user_features": Features()})  # far quicker to read
        slots = read_slots(records, featureless)
        sums, arms = MarginSums.empty(slots), np.zeros(2 * len(slots))
        for shard, sessions in read_shards(records, featureless):
            sums.add(placed := slots.place(sessions))
            if shard.split in TRAINING_DAYS:
                arms += np.bincount(2 * placed.slot + sessions.treatment, minlength=len(arms))
        propensity = seen_shares(arms[1::2], arms[::2] + arms[1::2])
        return cls(manifest, items, records, item, slots, sums.fit(), propensity)

    def read(self, splits: Iterable[Split]) -> Iterator[Sessions]:
        return (sessions for _, sessions in read_shards(self.records, self.manifest, splits))

    def score(self, predict: Predict, splits: Iterable[Split]) -> Iterator[Scored]:
        weights, clipped = inverse_weights(self.propensity).ravel(), is_clipped(self.propensity)
        for sessions in self.read(splits):
            p_control, p_treated = predict(sessions)
            if not all(((p >= 0) & (p <= 1)).all() for p in (p_control, p_treated)):
                raise RunError("The model returned a value that is not a probability. Train it again.")
            placed = self.slots.place(sessions) if self.slots else None
            item = self.item_of_row[sessions.item_row]
            stratum = placed.slot if placed else item
            yield Scored(
                sessions=sessions,
                placed=placed,
                session=placed.session if placed else sessions.session_of_pair,
                session_group=placed.group if placed else user_groups(sessions.user_id.to_pylist()),
                item=item,
                p_control=p_control,
                p_treated=p_treated,
                weight=weights[2 * stratum + sessions.treatment],
                clipped=clipped[stratum],
            )
