"""A model as evaluation sees it: a function from sessions to its predictions for each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from causcf.evaluation.rdd import UserVectors
from causcf_core.errors import RunError
from causcf_core.records.items import Items
from causcf_core.records.sessions import Sessions

Predict = Callable[[Sessions], tuple[Any, ...]]  # to the fields of `Predictions`, or the first few

_KEPT_BYTES = 64 << 20


class Predictions(NamedTuple):
    """Each is [pairs] but the last, which is [pairs, levels]. They are the export's outputs."""

    p_control: np.ndarray
    p_treated: np.ndarray
    y_control: np.ndarray | None = None
    y_treated: np.ndarray | None = None
    ite_by_level: np.ndarray | None = None

    @classmethod
    def of(cls, predict: Predict, sessions: Sessions) -> Self:
        made = cls(*predict(sessions))
        if not all(((p >= 0) & (p <= 1)).all() for p in made[:2]):
            raise RunError("The model returned a value that is not a probability. Train it again.")
        if not all(np.isfinite(values).all() for values in made[2:] if values is not None):
            raise RunError("The model returned an effect that is not a number. Train it again.")
        return made

    @property
    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """The expected outcome at the control and at the first level."""
        if self.y_control is None or self.y_treated is None:
            return self.p_control, self.p_treated
        return self.y_control, self.y_treated

    @property
    def effect(self) -> np.ndarray:
        return self.means[1].astype(float) - self.means[0]

    def at(self, level: np.ndarray) -> np.ndarray:
        """Each pair's expected outcome at its own level."""
        control, treated = self.means
        if self.ite_by_level is None:
            return np.where(level, treated, control).astype(float)
        return control.astype(float) + self.ite_by_level[np.arange(len(level)), level]


@dataclass(frozen=True)
class Predictor:
    predict: Predict
    user_vectors: UserVectors | None = None
    caveat: str | None = None  # the card's


def load_predictor(export: str, items: Items) -> Predictor:
    """Scores through the export, so the figures describe what gets served. Imports TensorFlow."""
    from trainer.scoring import Scorer

    scorer = Scorer(export)
    item_vectors, _ = scorer.item_vectors(items.item_id, items.features)

    kept: dict[str, np.ndarray] = {}

    def user_vectors(sessions: Sessions) -> np.ndarray:
        """Several passes want these, so the first shards' are kept. A session lies in one shard only."""
        shard = sessions.session_id[0].as_py()
        if shard in kept:
            return kept[shard]
        vectors = scorer.user_vectors(sessions.user_id, sessions.user_features)
        if vectors.nbytes + sum(earlier.nbytes for earlier in kept.values()) <= _KEPT_BYTES:
            kept[shard] = vectors
        return vectors

    def predict(sessions: Sessions) -> Predictions:
        users = user_vectors(sessions)
        results = scorer.results(users, item_vectors, sessions.session_of_pair, sessions.item_row)
        if not scorer.card.yields_effect:  # its score stands in for one, to be ranked by
            nothing = np.zeros(len(sessions.item_row), np.float32)
            return Predictions(nothing, nothing, nothing, results.ranked_by)
        return Predictions(*(getattr(results, name) for name in Predictions._fields))

    return Predictor(predict, user_vectors, scorer.card.caveat)
