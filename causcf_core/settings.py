"""The job file: its keys, defaults and checks."""

import os
import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from causcf_core import files
from causcf_core.cluster_settings import Cluster
from causcf_core.log_settings import Logs
from causcf_core.plugins import Plugin
from causcf_core.sections import Count, Location, Section, load

# An export's card lists a tower only if there is one.
_OwnTower = Annotated[Plugin | None, Field(exclude_if=lambda code: code is None)]


class Train(Section, frozen=True):
    """`None` leaves a value to the model, which may choose it from the size of the data."""

    model: str = "causcf"
    seed: Annotated[int, Field(ge=0, lt=2**31, strict=True)] = 0
    epochs: Count = 20
    patience: Count = 3
    towers: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    batch_pairs: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    l2: Annotated[float, Field(ge=0)] | None = None
    user_tower: _OwnTower = None
    item_tower: _OwnTower = None


class Job(Section, frozen=True):
    output: Location = Field("out", validate_default=True)
    logs: Logs
    train: Train = Train()
    cluster: Cluster = Cluster()

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if re.search(r"[*?\[]", self.output):
            raise ValueError(
                f"TensorFlow would read *, ? or [ in {self.output} as a pattern. Choose another output"
            )
        return self

    @property
    def records(self) -> str:
        return files.join(self.output, "records")

    def with_model(self, name: str | None) -> Self:
        return self.model_copy(
            update={"train": self.train.model_copy(update={"model": name or self.train.model})}
        )

    def model_folder(self, name: str) -> str:
        return files.join(self.output, "models", name)


def load_job(path: str | os.PathLike[str]) -> Job:
    return load(Job, path)
