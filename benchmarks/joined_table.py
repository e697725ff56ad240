"""A simulated feed as one row per pair, the way tabular learners take it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from causcf_core.records.items import read_items
from causcf_core.records.manifest import TRAINING_DAYS, read_manifest
from causcf_core.records.shards import read_shards
from causcf_core.settings import Job


@dataclass
class Encoding:
    """Numbers as they are, categories and item ids as codes, and a list as a count of each value.

    Category names are shuffled by the simulator, so learners are told which columns hold codes.
    """

    users: pd.DataFrame
    items: pd.DataFrame
    categorical: list[int]

    @classmethod
    def read(cls, folder: Path, whole_lists: bool = True) -> "Encoding":
        """Without `whole_lists`, a list is its first value."""
        users, items = (pq.read_table(folder / f"{name}.parquet") for name in ("users", "items"))
        items = items.append_column("item", items["item_id"])
        (users, user_codes), (items, item_codes) = (_encode(table, whole_lists) for table in (users, items))
        return cls(users, items, user_codes + [users.shape[1] + column for column in item_codes])

    def features(self, pairs: pd.DataFrame) -> np.ndarray:
        sides = (self.users, pairs["user_id"]), (self.items, pairs["item_id"])
        return np.hstack([side.to_numpy()[side.index.get_indexer(ids)] for side, ids in sides])


def _encode(table: pa.Table, whole_lists: bool) -> tuple[pd.DataFrame, list[int]]:
    columns, codes = [], []
    for column in (column.combine_chunks() for column in table.columns[1:]):
        if pa.types.is_list(column.type) and not whole_lists:
            column = pc.binary_join(pc.list_slice(column, 0, 1), "")
        if pa.types.is_list(column.type):
            values = pc.dictionary_encode(column.flatten())
            counts = np.zeros((len(column), len(values.dictionary)))
            np.add.at(counts, (column.value_parent_indices().to_numpy(), values.indices.to_numpy()), 1)
            columns += list(counts.T)
        else:
            if pa.types.is_string(column.type):
                codes.append(len(columns))
                column = pc.dictionary_encode(column).indices
            columns.append(column.to_numpy(zero_copy_only=False))
    return pd.DataFrame(np.column_stack(columns).astype(np.float32), table[0].to_pylist()), codes


def training_pairs(job: Job) -> pd.DataFrame:
    """The training days' pairs with their position, treatment and outcome, as `prepare` joined them."""
    manifest = read_manifest(job.records)
    item_id = read_items(job.records, manifest).item_id
    parts = [
        pa.table(
            {
                "user_id": sessions.user_id.take(sessions.session_of_pair),
                "item_id": item_id.take(sessions.item_row),
                **{name: getattr(sessions, name) for name in ("position", "treatment", "outcome")},
            }
        )
        for _, sessions in read_shards(job.records, manifest, TRAINING_DAYS)
    ]
    return pa.concat_tables(parts).to_pandas()


def true_effects(job: Job) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The truth of the training days' pairs, and of the held-out ones, in the order served."""
    exposures = Path(job.logs.exposures)
    truth = pq.read_table(
        exposures.with_name("truth.parquet"), columns=["user_id", "item_id", "p_control", "ite"]
    )
    held_out = pc.greater_equal(pq.read_table(exposures, columns=["timestamp"])[0], job.logs.test_from)
    return truth.filter(pc.invert(held_out)).to_pandas(), truth.filter(held_out).to_pandas()
