"""Reads a sample of bounded size, for the exact fits that follow training."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import tensorflow as tf

from causcf_core.records.manifest import Shard
from trainer.data import Data
from trainer.inputs import SHARD_SIGNATURE, Batch, Reader

# A sample stops growing at either limit, so the chief's work does not grow with the logs.
_MAX_PAIRS = 40_000_000
MAX_PURCHASES = 300_000
OTHERS_PER_PURCHASE = 8  # a pair tells in proportion to its chance of a purchase, so more would add little

Columns = TypeVar("Columns")


def sampler(
    data: Data, describe: Callable[[Batch, tf.Tensor], Columns]
) -> Callable[[list[Shard], int], Columns]:
    """A function from shards and a limit on purchases to what `describe` makes of each shard and a seed."""
    reader = Reader(data)
    traced = tf.function(
        lambda path, seed: describe(reader.whole(path, seed), seed),
        input_signature=SHARD_SIGNATURE,
        autograph=False,
    )

    def draw(shards: list[Shard], max_purchases: int) -> Columns:
        parts, pairs, purchases = [], 0, 0
        for index, shard in enumerate(shards):
            parts.append(traced(data.path(shard), np.array([index, shard.pairs], np.int64)))
            pairs, purchases = pairs + shard.pairs, purchases + shard.purchased
            if pairs >= _MAX_PAIRS or purchases >= max_purchases:
                break
        return tf.nest.map_structure(lambda *columns: tf.concat(columns, axis=0), *parts)

    return draw
