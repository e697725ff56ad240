"""The true average effects of a simulated feed."""

import numpy as np

from causcf.datasets.feed.settings import Feed
from causcf.datasets.feed.visits import Visits
from causcf_core.statistics.weights import ratio, slot_weights


class Truth:
    """Adds up chunks of visits. Every figure uses the true leave positions, whatever was logged."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        # By whether the session is held out, its leave position and, but for the first, the slot.
        self._sessions = np.zeros((2, feed.slots + 1))
        self._effect, self._control, self._bought = np.zeros((3, 2, feed.slots + 1, feed.slots))

    def add(self, visits: Visits) -> None:
        cell = (visits.time >= self._feed.test_from).astype(int), visits.leave_position
        np.add.at(self._sessions, cell, 1)
        np.add.at(self._effect, cell, (visits.y_treated - visits.y_control).astype(float))
        np.add.at(self._control, cell, visits.p_control.astype(float))
        np.add.at(self._bought, cell, visits.value.astype(float))

    def averages(self) -> dict[str, float | None]:
        """`None` where there is nothing to average."""
        return self._averages([0, 1]) | {f"test_{name}": mean for name, mean in self._averages([1]).items()}

    def _averages(self, periods: list[int]) -> dict[str, float | None]:
        sessions, effect, control, bought = (
            sums[periods].sum(axis=0) for sums in (self._sessions, self._effect, self._control, self._bought)
        )
        seen = np.tri(len(sessions), self._feed.slots, -1)
        viewers = sessions @ seen
        weight = slot_weights(sessions[:-1], viewers)
        pairs = sessions.sum() * self._feed.slots
        with np.errstate(invalid="ignore"):
            seen_rate = (bought * seen).sum() / viewers.sum()
            unseen_rate = (bought * (1 - seen)).sum() / (pairs - viewers.sum())
            means = {
                "effect": effect.sum() / pairs,
                "margin_effect": weight @ ratio((effect * seen).sum(axis=0), viewers, 0) / weight.sum(),
                "naive_effect": seen_rate - unseen_rate,
                "p_control": control.sum() / pairs,
            }
        return {name: float(mean) if np.isfinite(mean) else None for name, mean in means.items()}
