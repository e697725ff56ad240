"""The copy of the job file that travels to the pods."""

import json
import re
import tomllib
from datetime import date, timedelta
from typing import Any

import pydantic

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.plugins import Code
from causcf_core.settings import Job

FOLDER, NAME = "/etc/causcf", "job.toml"
MAX_BYTES = 500_000  # half of what a ConfigMap holds

# Kubernetes waits up to 10 minutes before it replaces a pod that keeps failing, and a new node then has to
# start and pull the image. The other tasks must outwait both.
_START_TIMEOUT = timedelta(minutes=30)


def start_timeout(job: Job) -> timedelta:
    return job.cluster.start_timeout if "start_timeout" in job.cluster.model_fields_set else _START_TIMEOUT


def for_pods(path: str, job: Job) -> str:
    """The same settings with absolute paths and the towers' code, as the copy lies in another folder."""
    values = _resolved(tomllib.loads(files.read_bytes(path).decode("utf-8-sig")), job)
    values["output"] = job.output
    values["cluster"].setdefault("start_timeout", f"{start_timeout(job).total_seconds():.0f}s")
    try:
        size = len((text := _document(values)).encode())
    except UnicodeEncodeError:
        raise InputError(
            "A path of this job, or a file of its tower, is not UTF-8, which Kubernetes needs. Change it."
        ) from None
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: a job file for Kubernetes has at most {MAX_BYTES:,} bytes, with its towers."
        )
    return text


def _resolved(written: Any, loaded: Any) -> Any:
    if isinstance(written, dict) and isinstance(loaded, pydantic.BaseModel):
        return {key: _resolved(value, getattr(loaded, key)) for key, value in written.items()}
    if isinstance(loaded, Code):
        return loaded.portable()
    return loaded if isinstance(written, str) and isinstance(loaded, str) else written


def _document(values: dict[str, Any]) -> str:
    sections = {name: keys for name, keys in values.items() if isinstance(keys, dict)}
    lines = _pairs({key: value for key, value in values.items() if key not in sections})
    for name, keys in sections.items():
        lines += ["", f"[{name}]", *_pairs(keys)]
    return "\n".join(lines) + "\n"


def _pairs(table: dict[str, Any]) -> list[str]:
    bare = re.compile(r"\w+", re.ASCII).fullmatch
    return [f"{key if bare(key) else _value(key)} = {_value(value)}" for key, value in table.items()]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, date):
        return value.isoformat()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML's escapes are JSON's
