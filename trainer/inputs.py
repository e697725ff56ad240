"""Shards to batches. A shard is decoded in one go, and each batch is a slice of it."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from causcf_core.records import shards
from trainer.data import Data
from trainer.encoding import MAX_LIST_LENGTH, Encoded, Raw
from trainer.pairing import Indexed, IndexedForTraining

State = TypeVar("State")

SHARD_SIGNATURE = (tf.TensorSpec([], tf.string), tf.TensorSpec([2], tf.int64))  # path, shuffle seed
_MAX_SESSIONS_PER_SHARD = 2**31 - 1
_PAIR_COLUMNS = ("treatment", "outcome", "position", "amount", "weight")


class Batch(NamedTuple):
    """Whole sessions. Each session's user, and each distinct item, appears once."""

    users: Encoded
    items: Encoded
    pairs: Indexed
    item_share: tf.Tensor  # [items] the part of each item's training pairs that this batch holds
    treatment: tf.Tensor  # [pairs] int32 level; 0 is the control
    outcome: tf.Tensor  # [pairs] float32, 1 if bought
    position: tf.Tensor | None  # [pairs] int32
    leave_position: tf.Tensor | None  # [sessions] int32
    amount: tf.Tensor | None  # [pairs] float32
    weight: tf.Tensor | None  # [pairs] float32: how many pairs each stands for

    @property
    def weights(self) -> tf.Tensor:
        return tf.ones_like(self.outcome) if self.weight is None else self.weight

    @property
    def seed(self) -> tf.Tensor:
        """For random draws that differ from batch to batch, and repeat when a run does."""
        return tf.stack(
            [tf.reduce_sum(tf.cast(rows, tf.int64)) for rows in (self.users.id, self.pairs.item_row)]
        )

    def reweighted(self, factor: tf.Tensor) -> "Batch":
        return self._replace(weight=self.weights * factor)

    def only(self, wanted: tf.Tensor) -> "Batch":
        """The pairs for which `wanted` is true, with all the users and items."""
        return self.take(tf.where(wanted)[:, 0])

    def take(self, rows: tf.Tensor) -> "Batch":
        columns = {name: getattr(self, name) for name in _PAIR_COLUMNS}
        return self._replace(
            pairs=IndexedForTraining(*(tf.gather(side, rows) for side in self.pairs.rows)),
            **{name: tf.gather(values, rows) for name, values in columns.items() if values is not None},
        )

    def thinned(self, share: tf.Tensor | float, seed: tf.Tensor) -> "Batch":
        """Every purchase and about this share of the other pairs, weighted to stand for them all."""
        share = tf.maximum(tf.minimum(share, 1.0), self.outcome)
        kept = tf.random.stateless_uniform(tf.shape(share), seed) < share
        return self.reweighted(1 / share).only(kept)


class ItemTable:
    """The encoded item versions as one variable, which a cluster shards like any embedding table."""

    def __init__(self, data: Data) -> None:
        items = data.encoded_items
        pairs = np.maximum(data.item_pairs, 1)[data.items.item_of_row, None].astype(np.float32)
        floats = [tf.bitcast(part, tf.int32) for part in (pairs, items.numbers)]
        parts = [*floats, items.id[:, None], items.rows, *items.lists]
        self._widths = [part.shape[1] for part in parts]
        self._table = tf.Variable(tf.concat(parts, axis=1), trainable=False, name="item_table")

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.nn.embedding_lookup(self._table, rows)

    def unpack(self, found: tf.Tensor) -> tuple[Encoded, tf.Tensor]:
        """From fetched rows: the items, and how many training pairs each has."""
        pairs, numbers, ids, feature_rows, *lists = tf.split(found, self._widths, axis=1)
        encoded = Encoded(ids[:, 0], tf.bitcast(numbers, tf.float32), feature_rows, tuple(lists))
        return encoded, tf.bitcast(pairs[:, 0], tf.float32)


class Reader:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._items = ItemTable(data)

    def fold(
        self,
        path: tf.Tensor,
        seed: tf.Tensor,
        batch_pairs: int,
        step: Callable[[State, Batch], State],
        state: State,
    ) -> State:
        """Passes every session of a shard through `step` once, shuffled, in batches of even size."""
        users, fields, offsets = self._decode(path, seed)
        pairs = tf.cast(offsets[-1], tf.float64)
        batches = tf.maximum(tf.cast(tf.round(pairs / batch_pairs), tf.int32), 1)
        targets = tf.cast(tf.round(tf.linspace(pairs * 0, pairs, batches + 1)), tf.int32)
        cuts = tf.unique(tf.searchsorted(offsets, targets)).y

        def advance(index: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            return index + 1, step(state, self._slice(users, fields, offsets, cuts[index], cuts[index + 1]))

        last = tf.size(cuts) - 1
        return tf.while_loop(lambda index, _: index < last, advance, (0, state), parallel_iterations=1)[1]

    def whole(self, path: tf.Tensor, seed: tf.Tensor) -> Batch:
        users, fields, offsets = self._decode(path, seed)
        return self._slice(users, fields, offsets, tf.constant(0), tf.size(users.id))

    def _decode(self, path: tf.Tensor, seed: tf.Tensor) -> tuple[Encoded, dict[str, tf.Tensor], tf.Tensor]:
        records = tf.data.TFRecordDataset(path).batch(_MAX_SESSIONS_PER_SHARD, drop_remainder=False)
        records = tf.random.experimental.stateless_shuffle(records.get_single_element(), seed)

        manifest = self._data.manifest
        features = manifest.user_features
        names = ["item_row", "treatment", "outcome"]
        names += ["position", "leave_position"] if manifest.positions else []
        names += ["amount"] if manifest.outcome != "purchase" else []
        names += ["weight"] if manifest.weighted else []
        spec = {name: tf.io.FixedLenFeature([], tf.string) for name in ["user_id", *names]}
        spec[shards.NUMBERS_FIELD] = tf.io.FixedLenFeature([], tf.string, "")
        if features.categories:
            spec[shards.CATEGORIES_FIELD] = tf.io.FixedLenFeature([len(features.categories)], tf.string)
        lists = [shards.list_field(index) for index in range(len(features.lists))]
        spec |= {name: tf.io.RaggedFeature(tf.string) for name in lists}
        parsed = tf.io.parse_example(records, spec)

        def unpack(name: str, dtype: str) -> tf.Tensor:
            return tf.io.decode_raw(tf.strings.reduce_join(parsed[name]), tf.as_dtype(np.dtype(dtype)))

        count = tf.size(records)
        raw = Raw(
            parsed["user_id"],
            tf.reshape(unpack(shards.NUMBERS_FIELD, "<f4"), [count, len(features.numbers)]),
            parsed.get(shards.CATEGORIES_FIELD, tf.zeros([count, 0], tf.string)),
            tuple(parsed[name][:, :MAX_LIST_LENGTH].to_tensor("") for name in lists),
        )
        fields = {name: unpack(name, (shards.PAIR_FIELDS | shards.SESSION_FIELDS)[name]) for name in names}
        lengths = tf.strings.length(parsed["treatment"])  # one byte a pair
        fields["session"] = tf.repeat(tf.range(count), lengths)
        # A shard's items come from the servers once, rather than with every batch.
        rows, fields["item_row"], _ = _distinct(fields["item_row"])
        fields["items"] = self._items.fetch(rows)
        return self._data.user_encoder.encode(raw), fields, tf.concat([[0], tf.cumsum(lengths)], axis=0)

    def _slice(
        self,
        users: Encoded,
        fields: dict[str, tf.Tensor],
        offsets: tf.Tensor,
        start: tf.Tensor,
        end: tf.Tensor,
    ) -> Batch:
        sessions, pairs = slice(start, end), slice(offsets[start], offsets[end])
        rows, item_of_pair, counts = _distinct(fields["item_row"][pairs])
        items, training_pairs = self._items.unpack(tf.gather(fields["items"], rows))
        return Batch(
            users=tf.nest.map_structure(lambda values: values[sessions], users),
            items=items,
            pairs=IndexedForTraining(fields["session"][pairs] - start, item_of_pair),
            item_share=tf.cast(counts, tf.float32) / training_pairs,
            treatment=tf.cast(fields["treatment"][pairs], tf.int32),
            outcome=tf.cast(fields["outcome"][pairs], tf.float32),
            leave_position=fields["leave_position"][sessions] if "position" in fields else None,
            **{name: fields[name][pairs] if name in fields else None for name in _PAIR_COLUMNS[2:]},
        )


def _distinct(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """As `tf.unique_with_counts`, in rising order. Counting is several times faster than its hashing."""
    counts = tf.raw_ops.Bincount(arr=rows, size=tf.reduce_max(rows) + 1, weights=tf.zeros(0, tf.int32))
    used = tf.cast(tf.where(counts > 0)[:, 0], tf.int32)
    return used, tf.gather(tf.cumsum(tf.minimum(counts, 1), exclusive=True), rows), tf.gather(counts, used)
