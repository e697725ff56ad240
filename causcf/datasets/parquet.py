"""Writes several Parquet tables side by side, a piece at a time."""

import contextlib
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.errors import InputError


@contextlib.contextmanager
def open_tables(folder: str) -> Iterator[Callable[[dict[str, pa.Table]], None]]:
    """Gives a function that appends to `NAME.parquet`. The files appear only if the block succeeds."""
    try:
        files.make_folder(folder)
    except OSError as error:
        raise InputError(f"{folder}: cannot be used as a folder for the logs: {error}") from None
    writers: dict[str, pq.ParquetWriter] = {}
    with contextlib.ExitStack() as stack:

        def append(tables: dict[str, pa.Table]) -> None:
            for name, table in tables.items():
                if name not in writers:
                    stream = stack.enter_context(files.open_atomic(files.join(folder, f"{name}.parquet")))
                    writers[name] = stack.enter_context(_open_writer(stream, table.schema))
                writers[name].write_table(table)

        yield append


def _open_writer(stream: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    # Without the Arrow schema, readers get plain strings back. Floats have too many values for a dictionary.
    indexed = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pq.ParquetWriter(
        stream, schema, store_schema=False, use_dictionary=indexed, write_statistics=False
    )
