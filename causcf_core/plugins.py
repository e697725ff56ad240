"""A user's own code, named in a settings file as `module:attribute`. Naming it does not import it."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import pkgutil
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from causcf_core.errors import InputError

_DOTTED = r"(?!\d)\w+(?:\.(?!\d)\w+)*"
_FILE = re.compile(r"(?:\w+/)*\w+\.py")

_imported: dict[str, bytes] = {}  # the text of each module that `load` took from beside a settings file


@dataclass(frozen=True)
class Code:
    name: str
    folder: str  # of the settings file, which is searched before Python's path

    @functools.cached_property
    def files(self) -> dict[str, bytes]:
        """The module and what it imports, as far as they are in `folder`. Read once, so a run keeps them."""
        folder, found, tops = Path(self.folder), {}, [self._top]
        for top in tops:
            for path in folder / f"{top}.py", *(folder / top).rglob("*.py"):
                if _FILE.fullmatch(name := path.relative_to(folder).as_posix()):
                    with contextlib.suppress(OSError):
                        found[name] = path.read_bytes()
                        tops.extend(set(_imports(found[name])).difference(tops))
        return dict(sorted(found.items()))

    @functools.cached_property
    def version(self) -> str:
        """The name and a digest of its files, so that edited code counts as another setting."""
        texts = list(self.files.values())
        if not texts and (source := self._source()):
            texts = [source.read_bytes()]
        digest = hashlib.sha256(b"\0".join(texts)).hexdigest()
        return f"{self.name}#{digest[:16]}" if texts else self.name

    def portable(self) -> str | dict[str, Any]:
        """The setting for a copy of the settings file that has nothing beside it."""
        texts = {name: text.decode(errors="surrogateescape") for name, text in self.files.items()}
        return {"name": self.name, "files": texts} if texts else self.name

    def check_found(self) -> None:
        """Imports nothing, so it is quick."""
        top = self._top
        importlib.invalidate_caches()
        if not (
            top in sys.modules or PathFinder.find_spec(top, [self.folder]) or importlib.util.find_spec(top)
        ):
            raise InputError(f"{self.name}: no module {top!r} in {self.folder} or on Python's path.")

    def load(self) -> Any:
        self.check_found()
        module = self.name.partition(":")[0]
        own = {
            re.sub(r"(/__init__)?\.py$", "", name).replace("/", "."): text
            for name, text in self.files.items()
        }
        # Python would keep the code from before an edit, and it would be trained under the new version.
        if any(_imported.get(name, text) != text for name, text in own.items()):
            while _imported:
                sys.modules.pop(_imported.popitem()[0], None)
        new = own.keys() - sys.modules.keys()
        sys.path.insert(0, self.folder)
        try:
            found = getattr(importlib.import_module(module), "__file__", None)
            if (
                found
                and module not in _imported
                and (source := self._source())
                and not source.samefile(found)
            ):
                raise ImportError(f"a module of that name is already loaded from {found}, so rename yours")
            return pkgutil.resolve_name(self.name)
        except Exception as error:
            raise InputError(f"{self.name} cannot be loaded. {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(self.folder)
            _imported.update({name: own[name] for name in new & sys.modules.keys()})

    @property
    def _top(self) -> str:
        return re.split("[.:]", self.name)[0]

    def _source(self) -> Path | None:
        path, spec = [self.folder, *sys.path], None
        for part in self.name.partition(":")[0].split("."):
            if not (spec := PathFinder.find_spec(part, path)):
                return None
            path = list(spec.submodule_search_locations or ())
        return Path(spec.origin) if spec and spec.origin and Path(spec.origin).is_file() else None


def _imports(text: bytes) -> Iterator[str]:
    """The top-level names that a module imports. One that does not parse is refused when it is loaded."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


@functools.cache  # which keeps the folder until the process ends
def _unpack(*files: tuple[str, str]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="causcf-code-")
    for name, text in files:
        (path := Path(folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return folder


def _parse(value: Any, context: ValidationInfo) -> Code:
    folder = context.context or ""
    match value:
        case Code():
            return value
        case {"name": name, "files": dict(files)} if all(map(_FILE.fullmatch, files)):  # from `portable`
            value, folder = name, _unpack(*((path, str(text)) for path, text in files.items())).name
    if not (match := re.fullmatch(rf"({_DOTTED}:{_DOTTED})(#\w+)?", str(value))) or ".py:" in match[1]:
        raise ValueError('write module:attribute, such as "towers:Recent" for the class Recent in towers.py')
    return Code(match[1], str(Path(folder).absolute()))


Plugin = Annotated[Code, PlainValidator(_parse), PlainSerializer(lambda code: code.version, return_type=str)]
