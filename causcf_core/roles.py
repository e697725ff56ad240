"""A process's place in a cluster, from `TF_CONFIG`."""

import json
import os
import re
from typing import Annotated, Literal

import pydantic

from causcf_core.errors import InputError
from causcf_core.sections import explain

Role = Literal["chief", "worker", "ps"]


def _check_address(address: str) -> str:
    match = re.fullmatch(
        r"(?:\[[0-9a-fA-F:.]+\]|(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?):(\d{1,5})", address, re.ASCII
    )
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError("write an address as HOST:PORT")
    return address


Address = Annotated[str, pydantic.AfterValidator(_check_address)]


class Task(pydantic.BaseModel, frozen=True):
    type: Role
    # An Indexed Job of Kubernetes gives all its pods one TF_CONFIG, and each its own index.
    index: pydantic.NonNegativeInt = pydantic.Field(
        default_factory=lambda: os.environ.get("JOB_COMPLETION_INDEX"), validate_default=True
    )


class Placement(pydantic.BaseModel, frozen=True):
    cluster: dict[Role, list[Address]]
    task: Task

    @property
    def address(self) -> str:
        return self.cluster[self.task.type][self.task.index]

    @pydantic.model_validator(mode="after")
    def _check_roles(self) -> "Placement":
        if len(self.cluster.get("chief", ())) != 1 or not (
            self.cluster.get("worker") and self.cluster.get("ps")
        ):
            raise ValueError("the cluster must list one chief, at least one worker and at least one ps")
        if self.task.index >= len(self.cluster[self.task.type]):
            raise ValueError(f"the cluster has no {self.task.type} with index {self.task.index}")
        addresses = [address for tasks in self.cluster.values() for address in tasks]
        if len(set(addresses)) < len(addresses):
            raise ValueError("two tasks have the same address")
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
