"""`model.json`: all that is needed to rank new people. It holds arrays and LightGBM's text, and no code."""

import json

import numpy as np
import pyarrow as pa

from causcf.split_treatment.crossfit import Blend, in_parallel
from causcf.split_treatment.encoding import Encoder
from causcf.split_treatment.events import Recipe
from causcf.split_treatment.models.base import Stored
from causcf_core import files
from causcf_core.errors import InputError

FORMAT_VERSION = 1


class SavedModel(Stored, frozen=True):
    format_version: int = FORMAT_VERSION
    selected: str
    id: str
    recipe: Recipe | None
    encoder: Encoder
    effect: Blend


def read_model(path: str) -> SavedModel:
    if not files.exists(path):
        raise InputError(
            f"{path} does not exist. Run `causcf split` first; it saves a model only if one is selected."
        )
    try:
        values = json.loads(files.read_bytes(path))
        if values["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later causcf. Upgrade, or run `causcf split` again.")
        return SavedModel.model_validate(values)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Run `causcf split` again.") from None


def predict(blend: Blend, encoder: Encoder, table: pa.Table, folds: np.ndarray) -> np.ndarray:
    """A block at a time, so that the encoded matrix is never whole."""
    return np.concatenate(
        in_parallel(
            lambda rows: blend.predict(encoder.encode(table[rows]), folds[rows]), encoder.blocks(len(table))
        )
    )


def ranking(id_name: str, ids: pa.Array, id_type: pa.DataType, effects: np.ndarray) -> pa.Table:
    """In the order of the input. Rank 1 gains most."""
    ranks = np.empty(len(effects), np.int64)
    ranks[np.argsort(-effects, kind="stable")] = np.arange(1, len(effects) + 1)
    return pa.table({id_name: ids.cast(id_type), "effect": effects, "rank": ranks})
