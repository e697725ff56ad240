"""What the models share: stored arrays, links, and the rows that they are fitted to."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pydantic
from scipy import special

Array = Annotated[
    np.ndarray,
    pydantic.PlainValidator(lambda value: np.asarray(value, np.float64)),
    pydantic.PlainSerializer(np.ndarray.tolist),
]
Link = Literal["identity", "log", "logit"]


class Stored(pydantic.BaseModel, frozen=True):
    pass


@dataclass(frozen=True)
class Task:
    x: np.ndarray  # [rows, columns], float32, centred and with nothing missing
    target: np.ndarray
    weights: np.ndarray
    arm: np.ndarray | None = None  # 0 or 1
    link: Link = "identity"
    seed: int = 0

    def own(self, scores: np.ndarray) -> np.ndarray:
        """Each row's score in the arm that it was in."""
        return scores[:, 0] if self.arm is None else np.where(self.arm, scores[:, 1], scores[:, 0])

    @property
    def ceiling(self) -> float:
        """The largest score allowed, so that a log link cannot run away on an unusual person."""
        return float(np.log(self.target.max() + 1e-9) + 1) if self.link == "log" else 1e300


def to_mean(scores: np.ndarray, link: Link, ceiling: float) -> np.ndarray:
    if link == "log":
        return np.exp(scores.clip(ceiling - 25, ceiling))
    return special.expit(scores.clip(-15, 15)) if link == "logit" else scores


def to_score(mean: float, link: Link) -> float:
    if link == "log":
        return float(np.log(max(mean, 1e-9)))
    return float(special.logit(np.clip(mean, 1e-6, 1 - 1e-6))) if link == "logit" else mean
