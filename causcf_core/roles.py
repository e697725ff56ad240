"""A process's place in a cluster, from `TF_CONFIG`."""

import json
import os
import sys
from typing import Literal, NoReturn

import pydantic

from causcf_core.errors import InputError
from causcf_core.sections import explain

Role = Literal["chief", "worker", "ps"]


class Task(pydantic.BaseModel, frozen=True):
    type: Role
    index: pydantic.NonNegativeInt


class Placement(pydantic.BaseModel, frozen=True):
    cluster: dict[Role, list[str]]
    task: Task

    @pydantic.model_validator(mode="after")
    def _check_roles(self) -> "Placement":
        if len(self.cluster.get("chief", ())) != 1 or not (
            self.cluster.get("worker") and self.cluster.get("ps")
        ):
            raise ValueError("the cluster must list one chief, at least one worker and at least one ps")
        if self.task.index >= len(self.cluster[self.task.type]):
            raise ValueError(f"the cluster has no {self.task.type} with index {self.task.index}")
        return self


def read_placement() -> Placement | None:
    """None if `TF_CONFIG` is unset or empty. TensorFlow would wait for ever on most mistakes in it."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        return Placement.model_validate(config) if config else None
    except pydantic.ValidationError as error:
        raise InputError(explain(error, "TF_CONFIG")) from None
    except ValueError as error:
        raise InputError(f"TF_CONFIG is not JSON: {error}") from None


def leave(code: int) -> NoReturn:
    """Ends a role. TensorFlow's own shutdown would wait for every task, including the dead."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
