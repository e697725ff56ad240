"""The table of item versions that records point into by row number."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.records.manifest import Manifest

# An item needs this many pairs in each arm on the training days for its effect to count as identified.
MIN_PAIRS_PER_ARM = 5


@dataclass(frozen=True)
class Items:
    """One row per item version, sorted by id and then by `valid_from`, so an item's last row is current."""

    item_id: pa.Array  # string
    valid_from: np.ndarray  # int64 microseconds since 1970; the least int64 for "always"
    treated: np.ndarray  # int64 pairs of this version on the training days
    control: np.ndarray
    features: pa.Table  # the columns of `Manifest.item_features`; null where missing
    by_level: np.ndarray | None = None  # [rows, levels above the control]: `treated`, if those are several

    @classmethod
    def of(cls, item_id: pa.Array, valid_from: np.ndarray, arms: np.ndarray, features: pa.Table) -> Self:
        """`arms` is [rows, levels]: pairs on the training days, the control first."""
        control, treated = arms[:, 0].astype(np.int64), arms[:, 1:].astype(np.int64)
        by_level = treated if treated.shape[1] > 1 else None
        return cls(item_id, valid_from, treated.sum(axis=1), control, features, by_level)

    def __len__(self) -> int:
        return len(self.item_id)

    @property
    def item_of_row(self) -> np.ndarray:
        """For each row, the number of its item among the distinct items, in order."""
        return pc.dictionary_encode(self.item_id).indices.to_numpy()

    @property
    def current_rows(self) -> np.ndarray:
        """For each distinct item, the row of its latest version."""
        return np.cumsum(np.bincount(self.item_of_row)) - 1

    @property
    def supported_by_level(self) -> np.ndarray:
        """[distinct items, levels above the control]: whether it had that and the control often enough."""
        item, levels = self.item_of_row, [self.treated] if self.by_level is None else self.by_level.T
        treated = np.column_stack([np.bincount(item, pairs) for pairs in levels])
        return np.minimum(treated, np.bincount(item, self.control)[:, None]) >= MIN_PAIRS_PER_ARM

    @property
    def supported(self) -> np.ndarray:
        """At the first level, which is that of `ite`."""
        return self.supported_by_level[:, 0]


def write_items(path: str, items: Items) -> None:
    own = {name: getattr(items, name) for name in ("item_id", "valid_from", "treated", "control")}
    if items.by_level is not None:
        own |= {f"treated/{level}": pairs for level, pairs in enumerate(items.by_level.T, 1)}
    features = {f"feature/{name}": items.features[name] for name in items.features.column_names}
    with files.open_atomic(path) as stream:
        pq.write_table(pa.table(own | features), stream)


def read_items(records: str, manifest: Manifest) -> Items:
    with files.open_input(files.join(records, manifest.items)) as source:
        table = pq.ParquetFile(source).read()
    names = manifest.item_features.names
    levels = [table[name].to_numpy() for name in table.column_names if name.startswith("treated/")]
    return Items(
        item_id=table["item_id"].combine_chunks(),
        valid_from=table["valid_from"].to_numpy(),
        treated=table["treated"].to_numpy(),
        control=table["control"].to_numpy(),
        features=table.select([f"feature/{name}" for name in names]).rename_columns(names),
        by_level=np.column_stack(levels) if levels else None,
    )
