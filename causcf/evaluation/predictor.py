"""A model as evaluation sees it: a function from sessions to each pair's two probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causcf.evaluation.rdd import UserVectors
from causcf_core.records.items import Items
from causcf_core.records.sessions import Sessions

Predict = Callable[[Sessions], tuple[np.ndarray, np.ndarray]]  # to `p_control` and `p_treated`, each [pairs]

_KEPT_BYTES = 64 << 20


@dataclass(frozen=True)
class Predictor:
    predict: Predict
    user_vectors: UserVectors | None = None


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

    def predict(sessions: Sessions) -> tuple[np.ndarray, np.ndarray]:
        users = user_vectors(sessions)
        effects = scorer.effects(users, item_vectors, sessions.session_of_pair, sessions.item_row)
        return effects.p_control, effects.p_treated

    return Predictor(predict, user_vectors)
