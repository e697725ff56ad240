"""The simulator's settings and calendar."""

from datetime import UTC, datetime
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from causcf_core.records.manifest import Outcome
from causcf_core.sections import Section

DAY = 86_400_000_000  # microseconds, and also the length of the purchase window
START = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp()) * 1_000_000

_STREAMS = (
    "users",
    "items",
    "schedule",
    "pilot",
    "visits",
    "user_features",
    "item_features",
    "logging",
    "amounts",
)


class Feed(Section, frozen=True):
    """The defaults are the benchmark feed: 7.2M pairs, with a naive effect several times the true one."""

    seed: int = Field(0, ge=0, description="Seed of every random draw.")
    sessions: int = Field(120_000, ge=1, description="Number of sessions.")
    slots: int = Field(60, ge=2, le=5000, description="Items served in each session.")
    days: int = Field(8, ge=2, le=3650, description="Days of logs. The last is held out.")
    users: int = Field(30_000, ge=1, description="Number of users. Some visit far more often than others.")
    items: int = Field(1000, ge=2, description="Size of the catalogue.")
    user_features: int = Field(12, ge=0, le=1000, description="Feature columns of users (the paper has 62).")
    item_features: int = Field(10, ge=0, le=1000, description="Feature columns of items (the paper has 50).")
    new_share: float = Field(
        0.02, ge=0, le=0.25, description="Share of users and of items that first appear on the last day."
    )
    daily_sessions: int = Field(
        1, ge=1, le=20, description="Sessions come in runs of this many: one user, one day, similar items."
    )
    long_tail: float = Field(1.0, ge=0, le=3, description="Skew of how often items are served; 0 is even.")

    base_rate: float = Field(0.025, gt=0, le=0.3, description="Mean chance of buying a served item unseen.")
    intent: float = Field(
        1.1, ge=0, le=4, description="Spread, in log-odds, of an intent that only the ranker sees."
    )
    mood: float = Field(
        0.35, ge=0, le=2, description="Spread, in log-odds, of a mood that also makes a session deeper."
    )
    background: float = Field(
        0.2, ge=0, le=20, description="Purchases a day by each user that have nothing to do with the feed."
    )

    effect: float = Field(0.006, ge=0, le=0.1, description="Average effect to aim for; 0 for none at all.")
    effect_kind: Literal["added", "log-odds"] = Field(
        "added", description="Whether seeing an item adds probability or shifts the log-odds."
    )
    outcome: Outcome = Field("purchase", description="What the job and the truth count.")
    negative_share: float = Field(0.05, ge=0, le=0.3, description="Share of items that put viewers off.")
    necessity_share: float = Field(
        0.25, ge=0, le=0.9, description="Share of items that sell anyway and gain little from being seen."
    )

    depth: float = Field(16.0, ge=1, description="Median number of slots that a session sees.")
    depth_spread: float = Field(0.75, ge=0, le=3, description="Spread of the logarithm of that number.")
    found_exit: float = Field(
        0.0, ge=0, le=1, description="Chance that seeing an item the user will buy ends the session."
    )
    found_delay: float = Field(3.0, ge=0, description="Mean number of slots seen after such a find.")

    prefetch: int = Field(0, ge=0, description="Leave positions are logged 0 to this many slots late.")
    leave_error: int = Field(0, description="Every leave position is logged this many slots late.")
    lost_leaves: float = Field(0.0, ge=0, le=0.9, description="Share of all leave rows lost at random.")
    lost_buyer_leaves: float = Field(
        0.0, ge=0, le=1, description="Share of leave rows lost when the user buys an item that they saw."
    )

    @model_validator(mode="after")
    def _check_catalogue(self) -> Self:
        if self.old_items < self.slots:
            raise ValueError(
                f"{self.slots} slots need as many items on sale from the first day, and there are "
                f"{self.old_items}. Raise `items` or lower `slots`"
            )
        return self

    @property
    def old_items(self) -> int:
        """Items numbered below this are on sale from the first day."""
        return self.items - int(self.items * self.new_share)

    @property
    def test_from(self) -> int:
        return START + (self.days - 1) * DAY

    def random(self, stream: str, part: int = 0) -> np.random.Generator:
        """Separate streams, so that changing one setting leaves unrelated draws as they were."""
        return np.random.default_rng([self.seed, _STREAMS.index(stream), part])


DEMO = Feed(sessions=50_000, slots=40, users=12_000, items=500, depth=12.0, effect=0.015)
PAPER_WIDTHS = Feed(user_features=62, item_features=50, items=2767)
