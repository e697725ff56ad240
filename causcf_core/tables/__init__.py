"""The one table reader: Parquet, CSV, TSV and JSON Lines; a file, a folder, a glob or an Arrow table.

    open_table(location: str | pa.Table, name: str, columns: Sequence[Column], *,
               renames: Mapping[str, str] = {}, features: bool = False, named: Sequence[str] = (),
               spelling: Spelling = Spelling()) -> Source
    open_log(logs: Logs, name: TableName, location: str | pa.Table | None = None) -> Source
        One of the job's tables, with the job's renames. `location` stands in for the job's path.
    Column(name: str, kind: Kind, required: bool = True, may_be_empty: bool = False)
        "id" is read as string, "time" as int64 microseconds since 1970, "number" as float64, and "whole",
        "position" and "flag" as int32. A column that is not required is left out when the table lacks it.
    Spelling.of(logs: Logs) -> Spelling
    from_frame(frame: pd.DataFrame) -> pa.Table

    Source.names: list[str]
        Our columns that the table has, then its features.
    Source.batches(skip_unusable: bool = False) -> Iterator[pa.Table]
    Source.read(skip_unusable: bool = False) -> pa.Table
        Rows in file order. A row that cannot be used is an InputError, unless skipped.

    sort_versions(table: pa.Table, key: str) -> tuple[pa.Table, pa.Table]
        The usable rows of users or items, sorted, with `valid_from` filled in; and those that conflict.
    Versions(ids: pa.Array | pa.ChunkedArray, valid_from: np.ndarray)
    Versions.rows(ids: pa.Array | pa.ChunkedArray, times: np.ndarray | None = None) -> np.ndarray
        For each id, the row in force at its time (default: the latest), or -1.
    take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table
        Those rows, with nulls for -1.

    fingerprint(logs: Logs) -> str

For example, the features of the users in a file of pairs:

    columns = [Column("user_id", "id"), Column("item_id", "id"), Column("timestamp", "time", required=False)]
    pairs = open_table(path, "pairs", columns, spelling=Spelling.of(logs)).read()
    users, _ = sort_versions(open_log(logs, "users").read(skip_unusable=True), "user_id")
    rows = Versions(users["user_id"], users["valid_from"].to_numpy()).rows(pairs["user_id"])
    features = take_rows(conform(users, manifest.user_features), rows)
"""

from causcf_core.tables.columns import Column, Spelling
from causcf_core.tables.frames import from_frame
from causcf_core.tables.logs import fingerprint, open_log
from causcf_core.tables.source import Source, open_table
from causcf_core.tables.versions import ALWAYS, Versions, sort_versions, take_rows

__all__ = [
    "ALWAYS",
    "Column",
    "Source",
    "Spelling",
    "Versions",
    "fingerprint",
    "from_frame",
    "open_log",
    "open_table",
    "sort_versions",
    "take_rows",
]
