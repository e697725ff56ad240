"""The files that a path, a folder or a glob stands for."""

import contextlib
import fnmatch
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from pyarrow import fs

from causcf_core import files
from causcf_core.errors import InputError

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Found:
    path: str
    size: int
    modified: int | None
    partitions: dict[str, str]  # the columns that folders named `key=value` stand for


def find_files(location: str, table: str) -> list[Found]:
    """Every data file at `location`, in order of name."""
    try:
        root, pattern = _split_glob(location)
        entries = dict(_walk(root, files.info(root), pattern))
    except (OSError, ValueError) as error:
        raise InputError(f"{location}: the {table} table cannot be opened: {error}") from None
    if not entries:
        problem = "holds no data files" if files.exists(location) else "no such file"
        raise InputError(f"{location}: {problem}. Check the path of the {table} table.")
    return [
        Found(path, entry.size, entry.mtime_ns, _partitions(path[len(root) :]))
        for path, entry in entries.items()
    ]


def would_disturb(path: str, location: str) -> bool:
    """Whether writing at `path` would replace any of the table at `location`, or be read as a part of it."""
    root, pattern = _split_glob(location)
    path, root = files.resolve(path), files.resolve(root)
    if f"{root}/".startswith(f"{path}/"):
        return True
    if path.startswith(f"{root.rstrip('/')}/") and _may_match(
        path[len(root) :].strip("/").split("/"), pattern
    ):
        return True
    with contextlib.suppress(InputError):  # the table may be gone
        # It may also hold links to files elsewhere.
        found = find_files(location, "input") if files.exists(path) else []
        return any(f"{files.resolve(file.path)}/".startswith(f"{path}/") for file in found)
    return False


def _split_glob(location: str) -> tuple[str, list[str]]:
    root = location
    while _WILDCARD.search(root) and not files.exists(root):
        root = posixpath.dirname(root)
    return root, [part for part in location[len(root) :].split("/") if part]


def _may_match(names: list[str], pattern: list[str]) -> bool:
    if not names or not pattern:
        return not pattern and all(map(_is_data, names))
    if pattern[0] == "**":
        return _may_match(names, pattern[1:]) or (_is_data(names[0]) and _may_match(names[1:], pattern))
    return (
        _is_data(names[0])
        and fnmatch.fnmatchcase(names[0], pattern[0])
        and _may_match(names[1:], pattern[1:])
    )


def _walk(path: str, entry: fs.FileInfo, pattern: list[str]) -> Iterator[tuple[str, fs.FileInfo]]:
    if entry.type == fs.FileType.File and not pattern:
        yield path, entry
    if entry.type != fs.FileType.Directory:
        return
    if pattern[:1] == ["**"]:
        yield from _walk(path, entry, pattern[1:])
    for child in files.list_entries(path):
        name = child.base_name
        if _is_data(name) and (not pattern or fnmatch.fnmatchcase(name, pattern[0])):
            rest = pattern if pattern[:1] == ["**"] else pattern[1:]
            yield from _walk(files.join(path, name), child, rest)


def _is_data(name: str) -> bool:
    is_marker = name.startswith("_") and "=" not in name
    return not (is_marker or name.startswith((".", "~$")) or name.endswith((".md", ".crc")))


def _partitions(relative_path: str) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in relative_path.split("/")[:-1] if "=" in folder)
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs
    }
