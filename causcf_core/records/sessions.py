"""Sessions in memory, column by column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Sessions:
    """Session `s` owns the pairs `offsets[s]:offsets[s + 1]`, in order of position where there is one."""

    # One value a session.
    session_id: pa.Array  # string
    user_id: pa.Array  # string
    time: np.ndarray  # int64 microseconds since 1970
    leave_position: np.ndarray | None  # int32; None, like `position`, where there are no positions
    user_features: pa.Table  # the columns of `Manifest.user_features`; null where missing
    offsets: np.ndarray  # [sessions + 1], from 0

    # One value a pair.
    item_row: np.ndarray  # int32 row of `Items`
    treatment: np.ndarray  # uint8 index into `Manifest.levels`; with two levels, 1 if seen
    outcome: np.ndarray  # uint8: 1 if bought within the window
    bought_before: np.ndarray  # uint8: 1 if bought within one window before the session
    seen_elsewhere: np.ndarray  # uint8: 1 if unseen here, but seen in another session within the window
    position: np.ndarray | None  # int32
    amount: np.ndarray | None = None  # float32 quantity or amount bought within the window; 0 if none
    weight: np.ndarray | None = None  # float32: how many pairs this one stands for; 1 if it was bought

    def __len__(self) -> int:
        return len(self.time)

    @property
    def value(self) -> np.ndarray:
        """Each pair's outcome in the job's units."""
        return self.outcome if self.amount is None else self.amount

    @property
    def session_of_pair(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))
