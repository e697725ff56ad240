"""Files by path or URI, through `pyarrow.fs`, so that no caller assumes a local disk."""

import contextlib
import functools
import os
import posixpath
import uuid
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import fs

from causcf_core.errors import InputError


def is_local(path: str) -> bool:
    return "://" not in path


def resolve(path: str) -> str:
    """One spelling for each place: on this machine's disk, its absolute path without links."""
    is_on_disk = is_local(path) or path.startswith("file://")
    return os.path.realpath(locate(path)[1]) if is_on_disk else path.rstrip("/")


def locate(path: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `path`, and the path within it."""
    if is_local(path):
        return fs.LocalFileSystem(), os.path.abspath(path)
    scheme, _, rest = path.partition("://")
    bucket, _, name = rest.partition("/")
    # Names are taken as written, as TensorFlow takes them. Arrow would refuse spaces and decode `%`.
    system, root = _open_store(f"{scheme}://{bucket}/")
    return system, posixpath.normpath(posixpath.join(root, name))


@functools.cache
def _open_store(uri: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(uri)
    except pa.ArrowException as error:
        raise InputError(f"Cannot open {uri}: {error}") from None


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def parent(path: str) -> str:
    return posixpath.dirname(path)


def info(path: str) -> fs.FileInfo:
    system, inner = locate(path)
    return system.get_file_info(inner)


def exists(path: str) -> bool:
    return info(path).type != fs.FileType.NotFound


def list_entries(folder: str) -> list[fs.FileInfo]:
    """What is directly inside `folder`, sorted by name; nothing if it does not exist."""
    system, inner = locate(folder)
    return sorted(system.get_file_info(fs.FileSelector(inner, True)), key=lambda entry: entry.base_name)


def list_names(folder: str) -> list[str]:
    return [entry.base_name for entry in list_entries(folder)]


def make_folder(folder: str) -> None:
    system, inner = locate(folder)
    system.create_dir(inner)


def remove(path: str) -> None:
    """Deletes a file or a whole folder, if it is there."""
    system, inner = locate(path)
    kind = system.get_file_info(inner).type
    if kind == fs.FileType.Directory:
        system.delete_dir(inner)
    elif kind == fs.FileType.File:
        system.delete_file(inner)


def move(source: str, target: str) -> None:
    """Moves one file within its file system."""
    make_folder(parent(target))
    system, inner = locate(source)
    system.move(inner, locate(target)[1])


def move_folder(source: str, target: str, last: str) -> None:
    """In one step on a disk. An object store moves file by file, so there the file `last` goes last."""
    if is_local(source):
        move(source, target)
        return
    system, inner = locate(source)
    entries = system.get_file_info(fs.FileSelector(inner, recursive=True))
    names = [posixpath.relpath(entry.path, inner) for entry in entries if entry.is_file]
    for name in sorted(names, key=last.__eq__):
        move(join(source, name), join(target, name))
    remove(source)


def open_input(path: str) -> pa.NativeFile:
    system, inner = locate(path)
    return system.open_input_file(inner)


def open_mapped(path: str) -> pa.NativeFile:
    """Reads copy nothing if the file is local. For our own files, which nobody changes meanwhile."""
    return pa.memory_map(path) if is_local(path) else open_input(path)


def read_bytes(path: str) -> bytes:
    with open_input(path) as source:
        return source.read()


@contextlib.contextmanager
def open_atomic(path: str) -> Iterator[pa.NativeFile]:
    """A stream whose bytes appear at `path` all at once, and only if the block succeeds."""
    system, inner = locate(path)
    folder, name = posixpath.split(inner)
    system.create_dir(folder)
    partial = posixpath.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with system.open_output_stream(partial, compression=None) as stream:
            yield stream
        system.move(partial, inner)
    except BaseException:
        with contextlib.suppress(OSError):
            system.delete_file(partial)
        raise


def write_atomic(path: str, content: bytes | str | pa.Buffer) -> None:
    with open_atomic(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
