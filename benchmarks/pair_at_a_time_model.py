"""The baseline for training speed: CausCF in TensorFlow Recommenders as its tutorials would build it.

One `tf.train.Example` per pair, parsed in batches; an embedding per feature; both towers per pair.
"""

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras as keras

from causcf_core.records.items import read_items
from causcf_core.records.manifest import Features, Manifest, Split
from causcf_core.records.shards import read_shards

BATCH = 512
WIDTHS = (512, 256, 128)
ID_ROWS = 2**16
LEARNING_RATE = 0.1


def write_pairs(records: str, manifest: Manifest, split: Split, path: str, count: int | None = None) -> int:
    """At most `count` of the split's pairs, shuffled. Returns how many."""
    items = read_items(records, manifest)

    def describe(table, features: Features, key: str, ids) -> list[bytes]:
        """Serialised Examples merge when joined, so each user and item is encoded once."""
        encoded = []
        for row, own_id in zip(table.to_pylist(), ids.to_pylist(), strict=True):
            example = tf.train.Example()
            values = example.features.feature
            values[key].bytes_list.value.append(own_id.encode())
            for feature in features.numbers:
                typical = np.expm1(feature.mean) if feature.log else feature.mean
                value = row[feature.name]
                values[feature.name].float_list.value.append(typical if value is None else value)
            for feature in features.categories:
                values[feature.name].bytes_list.value.append((row[feature.name] or "").encode())
            for feature in features.lists:
                values[feature.name].bytes_list.value.extend(tag.encode() for tag in row[feature.name] or ())
            encoded.append(example.SerializeToString())
        return encoded

    def label(treatment: int, outcome: int) -> bytes:
        example = tf.train.Example()
        example.features.feature["treatment"].int64_list.value.append(treatment)
        example.features.feature["outcome"].float_list.value.append(outcome)
        return example.SerializeToString()

    labels = [label(treatment, outcome) for treatment in (0, 1) for outcome in (0, 1)]
    of_item, of_user, parts = (
        describe(items.features, manifest.item_features, "item_id", items.item_id),
        [],
        [],
    )
    for _, sessions in read_shards(records, manifest, [split]):
        kind = 2 * sessions.treatment + sessions.outcome
        parts.append(np.column_stack([len(of_user) + sessions.session_of_pair, sessions.item_row, kind]))
        of_user += describe(sessions.user_features, manifest.user_features, "user_id", sessions.user_id)
        if count and sum(map(len, parts)) >= count:
            break
    pairs = np.random.default_rng(0).permutation(np.concatenate(parts))[:count]
    with tf.io.TFRecordWriter(path) as writer:
        for user, item, kind in pairs.tolist():
            writer.write(of_user[user] + of_item[item] + labels[kind])
    return len(pairs)


def read_pairs(path: str, manifest: Manifest) -> tf.data.Dataset:
    spec = {key: tf.io.FixedLenFeature([], tf.string) for key in ("user_id", "item_id")}
    spec |= {
        "treatment": tf.io.FixedLenFeature([], tf.int64),
        "outcome": tf.io.FixedLenFeature([1], tf.float32),
    }
    for features in manifest.user_features, manifest.item_features:
        spec |= {feature.name: tf.io.FixedLenFeature([1], tf.float32) for feature in features.numbers}
        spec |= {feature.name: tf.io.FixedLenFeature([], tf.string) for feature in features.categories}
        spec |= {
            feature.name: tf.io.FixedLenSequenceFeature([], tf.string, True) for feature in features.lists
        }
    batches = tf.data.TFRecordDataset(path).batch(BATCH)
    return batches.map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE).prefetch(
        tf.data.AUTOTUNE
    )


class MeanOfList(keras.layers.Layer):
    def call(self, values, mask):
        present = tf.cast(mask, tf.float32)[..., None]
        return tf.math.divide_no_nan(tf.reduce_sum(values * present, 1), tf.reduce_sum(present, 1))


class Tower(keras.Model):
    def __init__(self, key: str, id_rows: int, features: Features) -> None:
        super().__init__()
        self.numbers = [feature.name for feature in features.numbers]
        self.skewed = [feature.log for feature in features.numbers]
        self.scale = keras.layers.Normalization(
            mean=[feature.mean for feature in features.numbers],
            variance=[feature.std**2 for feature in features.numbers],
        )
        self.embed = {
            key: keras.Sequential([keras.layers.Hashing(id_rows), keras.layers.Embedding(id_rows, 8)])
        }
        for feature in *features.categories, *features.lists:
            lookup = keras.layers.StringLookup(vocabulary=list(feature.vocabulary), mask_token="")
            is_list = feature in features.lists
            layers = [lookup, keras.layers.Embedding(lookup.vocabulary_size(), 8, mask_zero=is_list)]
            self.embed[feature.name] = keras.Sequential(layers + [MeanOfList()] * is_list)
        hidden = [keras.layers.Dense(width, "relu") for width in WIDTHS[:-1]]
        self.network = keras.Sequential([*hidden, keras.layers.Dense(WIDTHS[-1])])

    def call(self, batch):
        numbers = tf.concat([batch[name] for name in self.numbers], axis=1)
        numbers = self.scale(
            tf.where(self.skewed, tf.sign(numbers) * tf.math.log1p(tf.abs(numbers)), numbers)
        )
        return self.network(
            tf.concat([numbers, *(embed(batch[name]) for name, embed in self.embed.items())], axis=1)
        )


class PairAtATime(tfrs.Model):
    def __init__(self, manifest: Manifest, learning_rate: float = LEARNING_RATE) -> None:
        super().__init__()
        self.users = Tower("user_id", ID_ROWS, manifest.user_features)
        self.items = Tower("item_id", ID_ROWS, manifest.item_features)
        self.treatments = keras.layers.Embedding(2, WIDTHS[-1])
        rate = manifest.counts.purchased / manifest.counts.pairs
        self.intercept = float(np.log(rate / (1 - rate)))
        self.task = tfrs.tasks.Ranking(keras.losses.BinaryCrossentropy(from_logits=True, reduction="none"))
        self.compile(optimizer=keras.optimizers.legacy.Adagrad(learning_rate), steps_per_execution=20)
        self._traced_losses = tf.function(self.pair_losses, reduce_retracing=True)

    def pair_losses(self, batch):
        user, item, treatment = self.users(batch), self.items(batch), self.treatments(batch["treatment"])
        logits = tf.reduce_sum(user * item + (user + item) * treatment, axis=1, keepdims=True)
        return self.task(batch["outcome"], self.intercept + logits)

    def compute_loss(self, batch, training=False):
        return tf.reduce_mean(self.pair_losses(batch))

    def mean_loss(self, pairs: tf.data.Dataset) -> float:
        return float(np.concatenate([self._traced_losses(batch) for batch in pairs]).mean(dtype=float))
