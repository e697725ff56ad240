"""Step 2: number the items and their versions. This is the only data that every task is sent."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import RunError
from causcf_core.features import conform, describe
from causcf_core.records.items import Items
from causcf_core.records.manifest import Features
from causcf_core.tables.values import plain
from causcf_core.tables.versions import ALWAYS, Versions, index_in, sort_versions
from pipelines import spill
from pipelines.arrays import Ids, hash_ids
from pipelines.checks import check_tables
from pipelines.context import Context
from pipelines.levels import Levels
from pipelines.pool import Pool, offered_since
from pipelines.tally import Tally


@dataclass(frozen=True)
class Catalog:
    """A *unit* is what a pair is made of: an item, or its level when `item_level` is set."""

    items: Versions
    hashes: pa.Array  # of `items.ids`; spill files name items by hash
    levels: Levels | None
    pool: Pool | None  # with `controls`
    table_path: str  # the features as read, one row for each of `items`
    tally: Tally  # of everything up to this step

    @property
    def units(self) -> Versions:
        """The rows of the records' item table."""
        return self.levels.versions if self.levels else self.items

    def item_codes(self, hashes: np.ndarray) -> np.ndarray:
        """Places in `items.ids`; -1 for an item that is neither served nor listed."""
        return index_in(pa.array(hashes), self.hashes)

    def unit_codes(self, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The place in `units.ids` of each item at that time, or -1."""
        if not self.levels:
            return items
        rows = self.items.rows_of_codes(items, times)
        return np.where(rows >= 0, self.levels.unit_of_row[rows], -1)


def build_catalog(read: Tally, context: Context) -> Catalog:
    check_tables(read, context)
    tally = read.carried_on()
    table = context.no_versions("items")
    if parts := [spill.load(path) for path in sorted(read.gathered.get("item files", ()))]:
        table = context.sort_versions("items", "joined", pa.concat_tables(parts), tally)

    served = read.gathered["served"].values
    listed = Versions(table["item_id"], table["valid_from"].to_numpy())
    if parts and (index_in(served, listed.ids) < 0).all():
        tally.warnings.add(
            f"No served item, such as {min(served.to_pylist())!r}, is in {context.logs.items}."
        )
    if appearances := read.gathered.get("appearances"):  # any known item can be a control
        served = (Ids(appearances.ids) + Ids(listed.ids)).values
    unlisted = served.filter(listed.rows(served, np.full(len(served), tally.least["logged"])) < 0)
    blanks = pa.table({"item_id": unlisted, "valid_from": np.full(len(unlisted), ALWAYS)})
    table, _ = sort_versions(pa.concat_tables([table, blanks], promote_options="default"), "item_id")

    items = Versions(table["item_id"], table["valid_from"].to_numpy())
    hashes = pa.array(hash_ids(items.ids))
    if len(pc.unique(hashes)) < len(hashes):
        raise RunError("Two item ids have the same 64-bit hash, so they cannot be told apart.")
    levels = Levels(items, plain(table[context.level]), tally.least["logged"]) if context.level else None
    pool = None
    if appearances:
        ids, unit_of_row = (levels.versions.ids, levels.unit_of_row) if levels else (items.ids, items.codes)
        pool = Pool.of(ids, unit_of_row, offered_since(items, unlisted, appearances))
    return Catalog(
        items, hashes, levels, pool, spill.save(context.workspace.scratch("catalog"), table), tally
    )


def finish_items(
    catalog: Catalog, arms: np.ndarray, context: Context, warn: Callable[[str], None]
) -> tuple[Items, Features]:
    """The records' item table, from `arms`: each row's pairs at each level on the training days."""
    table = spill.load(catalog.table_path)
    table = table.drop_columns(["item_id", "valid_from", *filter(None, [context.level])])
    trained = arms.sum(axis=1) > 0
    if catalog.levels and table.num_columns:
        members = table.filter(catalog.levels.members_of(trained))
        table = catalog.levels.aggregate(conform(table, describe(members, context.untyped, warn), warn))
    features = Features()
    if table.num_columns:
        features = describe(table.filter(trained), () if catalog.levels else context.untyped, warn)
    units = catalog.units
    items = Items.of(units.ids.take(units.codes), units.valid_from, arms, conform(table, features, warn))
    return items, features
