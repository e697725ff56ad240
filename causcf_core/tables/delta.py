"""Delta Lake folders, which look like Spark's but keep the files of earlier versions."""

import json
from urllib.parse import unquote

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.tables.paths import Found


def refuse_replaced_files(folder: str, found: list[Found]) -> None:
    """A table that was only appended to, or has been vacuumed, is a plain folder of Parquet files."""
    log, paths = files.join(folder, "_delta_log"), {entry.path for entry in found}
    if folder in paths:
        return
    for name in files.list_names(log):
        for line in files.read_bytes(files.join(log, name)).splitlines() if name.endswith(".json") else ():
            if line.startswith(b'{"remove"'):
                path = files.join(folder, unquote(json.loads(line)["remove"]["path"]))
                if path in paths:
                    raise InputError(
                        f"{folder}: is a Delta Lake table that still holds replaced rows, as in {path}. "
                        "Export it as plain Parquet."
                    )
