"""A user's own code, named in a settings file as `module:attribute`. Naming it does not import it."""

import hashlib
import importlib.util
import pkgutil
import re
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from causcf_core.errors import InputError

_DOTTED = r"(?!\d)\w+(?:\.(?!\d)\w+)*"


@dataclass(frozen=True)
class Code:
    name: str
    folder: str  # of the settings file, which is searched before Python's path

    @property
    def version(self) -> str:
        """The name and a digest of the module's file, so that edited code counts as another setting."""
        source = self._source()
        return f"{self.name}#{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}" if source else self.name

    def check_found(self) -> None:
        """Imports nothing, so it is quick."""
        top = re.split("[.:]", self.name)[0]
        importlib.invalidate_caches()
        if not (
            top in sys.modules or PathFinder.find_spec(top, [self.folder]) or importlib.util.find_spec(top)
        ):
            raise InputError(f"{self.name}: no module {top!r} in {self.folder} or on Python's path.")

    def load(self) -> Any:
        self.check_found()
        module = self.name.partition(":")[0]
        sys.path.insert(0, self.folder)
        try:
            found = getattr(importlib.import_module(module), "__file__", None)
            if found and (source := self._source()) and not source.samefile(found):
                raise ImportError(f"a module of that name is already loaded from {found}, so rename yours")
            return pkgutil.resolve_name(self.name)
        except Exception as error:
            raise InputError(f"{self.name} cannot be loaded. {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(self.folder)

    def _source(self) -> Path | None:
        path, spec = [self.folder, *sys.path], None
        for part in self.name.partition(":")[0].split("."):
            if not (spec := PathFinder.find_spec(part, path)):
                return None
            path = list(spec.submodule_search_locations or ())
        return Path(spec.origin) if spec and spec.origin and Path(spec.origin).is_file() else None


def _parse(value: Any, context: ValidationInfo) -> Code:
    if isinstance(value, Code):
        return value
    if not (match := re.fullmatch(rf"({_DOTTED}:{_DOTTED})(#\w+)?", str(value))) or ".py:" in match[1]:
        raise ValueError('write module:attribute, such as "towers:Recent" for the class Recent in towers.py')
    return Code(match[1], str(Path(context.context or "").absolute()))


Plugin = Annotated[Code, PlainValidator(_parse), PlainSerializer(lambda code: code.version, return_type=str)]
