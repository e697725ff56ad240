"""pandas DataFrames as Arrow tables. pandas itself is not imported."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from causcf_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def from_frame(frame: "pd.DataFrame") -> pa.Table:
    """A named index is a column too, as it is in the files that pandas saves."""
    if not (hasattr(frame, "columns") and hasattr(frame, "index")):
        raise InputError(
            f"A table is a path, a pandas DataFrame or an Arrow table, not a {type(frame).__name__}."
        )
    levels = [
        (name, frame.index.get_level_values(place).to_series())
        for place, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    columns = [*levels, *frame.items()]
    return pa.table([_to_array(cells) for _, cells in columns], [str(name) for name, _ in columns])


def _to_array(cells: "pd.Series") -> pa.Array:
    # Arrow would give Python objects the type of the first: a time's zone, or a date with no hour.
    if cells.dtype != "object" or set(map(type, cells.dropna())) in ({str}, {float}, {bytes}):
        try:
            return pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            pass
    return pa.array(map(_text, cells, cells.isna()), pa.string())


def _text(cell: Any, is_missing: bool) -> str | None:
    """As text, 7, 7.0 and "7" are still the same id."""
    if is_missing:
        return None
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    # NumPy would print a long array with "..." for its middle.
    return str(
        cell.tolist() if getattr(cell, "ndim", 0) else list(cell) if isinstance(cell, tuple | set) else cell
    )
