"""A whole model: the sum of its parts' scores, through a link."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from causcf.split_treatment.models.base import Array, Link, Stored, Task, to_mean
from causcf.split_treatment.models.index import Index
from causcf.split_treatment.models.smooth import Smooth, fit_smooth
from causcf.split_treatment.models.trees import Boosted, Forest, fit_boosted
from trainer import sequence_cnn

_BLOCK = 16_384  # rows scored at a time


class Network(Stored, frozen=True):
    kind: Literal["cnn"] = "cnn"
    sequences: int
    steps: int
    weights: tuple[Array, ...]

    def scores(self, x: np.ndarray) -> np.ndarray:
        weights = [array.astype(np.float32) for array in self.weights]
        return sequence_cnn.forward(weights, *_unfold(x, self.sequences, self.steps)).astype(np.float64)


def _unfold(x: np.ndarray, sequences: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The last columns as [people, steps, sequences], and the static ones before them."""
    static = x.shape[1] - sequences * steps
    return np.ascontiguousarray(x[:, static:].reshape(-1, sequences, steps).swapaxes(1, 2)), x[:, :static]


def fit_network(task: Task, sequences: int, steps: int) -> Network:
    assert task.arm is not None
    history, static = _unfold(task.x, sequences, steps)
    weights = sequence_cnn.fit(
        history, static, task.arm, task.target, task.weights, task.link == "log", task.seed
    )
    return Network(sequences=sequences, steps=steps, weights=tuple(weights))


Part = Smooth | Boosted | Forest | Index | Network


class Model(Stored, frozen=True):
    parts: tuple[Annotated[Part, Field(discriminator="kind")], ...]
    link: Link
    ceiling: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        return to_mean(self.scores(x), self.link, self.ceiling)

    def scores(self, x: np.ndarray) -> np.ndarray:
        blocks = np.split(x, range(_BLOCK, len(x), _BLOCK))
        return np.concatenate(
            [np.sum([part.scores(block) for part in self.parts], axis=0) for block in blocks]
        )


def whole(task: Task, *parts: Part) -> Model:
    return Model(parts=parts, link=task.link, ceiling=task.ceiling)


def fit_hybrid(task: Task, leaves: int = 12) -> Model:
    """A smooth model, then trees on whatever it missed."""
    smooth = fit_smooth(task)
    offset = task.own(whole(task, smooth).scores(task.x))
    return whole(task, smooth, fit_boosted(task, leaves, np.minimum(offset, task.ceiling)))
