"""Feeds for `scale.py`: two sizes of the default one, and the shapes that the design favours least."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import causcf

SEED = 6000
CLONES = 1000
FILES = 5000


def feed(folder: Path, **settings: float) -> str:
    return causcf.simulate(folder, seed=SEED, **settings)


def _number(ids: pa.ChunkedArray) -> np.ndarray:
    return pc.utf8_slice_codeunits(ids.cast(pa.string()), 1).cast(pa.int64()).to_numpy()


def _replace(path: Path, column: str, values: Callable[[pa.Table], pa.Array]) -> None:
    table = pq.read_table(path)
    pq.write_table(table.set_column(table.column_names.index(column), column, values(table)), path)


def million_items(folder: Path) -> str:
    """Each item becomes a thousand alike, of which a user always meets the same one."""
    job = feed(folder)

    def clone(table: pa.Table) -> pa.Array:
        item = _number(table["item_id"])
        return pa.array(item * CLONES + (_number(table["user_id"]) * 7919 + item * 31) % CLONES)

    for name in "exposures", "purchases":
        _replace(folder / f"{name}.parquet", "item_id", clone)
    items = pq.read_table(folder / "items.parquet")
    pq.write_table(items.take(np.arange(len(items) * CLONES) // CLONES), folder / "items.parquet")
    _replace(folder / "items.parquet", "item_id", lambda table: pa.array(np.arange(len(table))))
    return job


def heavy_user(folder: Path) -> str:
    """Half of all sessions and purchases are one user's, as when all guests share an id."""
    job = feed(folder)

    def merged(table: pa.Table) -> pa.Array:
        return pc.if_else(_number(table["user_id"]) % 2 == 0, "u0", table["user_id"].cast(pa.string()))

    for name in "exposures", "purchases":
        _replace(folder / f"{name}.parquet", "user_id", merged)
    return job


def small_files(folder: Path) -> str:
    job, path = feed(folder), folder / "exposures.parquet"
    table = pq.read_table(path)
    table = table.cast(pa.schema([(f.name, getattr(f.type, "value_type", f.type)) for f in table.schema]))
    path.unlink()
    path.mkdir()
    size = -(-len(table) // FILES)
    for number in range(FILES):
        pq.write_table(table.slice(number * size, size), path / f"part-{number:05}.parquet")
    return job


SHAPES: dict[str, Callable[[Path], str]] = {
    "small": partial(feed, sessions=1200, users=300),
    "7M": feed,
    "72M": partial(feed, sessions=1_200_000, users=300_000),
    "5-slots": partial(feed, sessions=1_440_000, slots=5, depth=2, users=360_000),
    "million-items": million_items,
    "million-users": partial(feed, sessions=1_000_000, slots=10, depth=4, users=1_000_000),
    "heavy-user": heavy_user,
    "small-files": small_files,
}
