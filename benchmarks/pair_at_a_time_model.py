"""The baseline for training speed: CausCF in TensorFlow Recommenders as its tutorials would build it.

One `tf.train.Example` per pair, parsed in batches; an embedding per feature; both towers per pair.
"""

import itertools

import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras as keras

from causcf_core.records.items import read_items
from causcf_core.records.manifest import Features, Manifest
from causcf_core.records.shards import read_shards

BATCH = 512
WIDTHS = (512, 256, 128)


def write_pairs(records: str, manifest: Manifest, path: str, count: int) -> None:
    items = read_items(records, manifest)

    def describe(table, features: Features, key: str, ids) -> list[bytes]:
        """Serialised Examples merge when joined, so each user and item is encoded once."""
        encoded = []
        for row, own_id in zip(table.to_pylist(), ids.to_pylist(), strict=True):
            example = tf.train.Example()
            values = example.features.feature
            values[key].bytes_list.value.append(own_id.encode())
            for feature in features.numbers:
                values[feature.name].float_list.value.append(row[feature.name] or 0.0)
            for feature in features.categories:
                values[feature.name].bytes_list.value.append((row[feature.name] or "").encode())
            for feature in features.lists:
                values[feature.name].bytes_list.value.extend(tag.encode() for tag in row[feature.name] or ())
            encoded.append(example.SerializeToString())
        return encoded

    def examples():
        of_item = describe(items.features, manifest.item_features, "item_id", items.item_id)
        for _, sessions in read_shards(records, manifest, ["train"]):
            of_user = describe(sessions.user_features, manifest.user_features, "user_id", sessions.user_id)
            pairs = sessions.session_of_pair, sessions.item_row, sessions.treatment, sessions.outcome
            for session, item, treatment, outcome in zip(*pairs, strict=True):
                example = tf.train.Example.FromString(of_user[session] + of_item[item])
                example.features.feature["treatment"].int64_list.value.append(int(treatment))
                example.features.feature["outcome"].float_list.value.append(outcome)
                yield example.SerializeToString()

    with tf.io.TFRecordWriter(path) as writer:
        for example in itertools.islice(examples(), count):
            writer.write(example)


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
    batches = tf.data.TFRecordDataset(path).batch(BATCH, drop_remainder=True)
    return batches.map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE).prefetch(
        tf.data.AUTOTUNE
    )


class Tower(keras.Model):
    def __init__(self, key: str, id_rows: int, features: Features) -> None:
        super().__init__()
        self.numbers = [feature.name for feature in features.numbers]
        self.scale = keras.layers.Normalization(
            mean=[feature.mean for feature in features.numbers],
            variance=[feature.std**2 for feature in features.numbers],
        )
        self.embed = {
            key: keras.Sequential([keras.layers.Hashing(id_rows), keras.layers.Embedding(id_rows, 8)])
        }
        for feature in *features.categories, *features.lists:
            lookup = keras.layers.StringLookup(vocabulary=list(feature.vocabulary), mask_token="")
            layers = [lookup, keras.layers.Embedding(lookup.vocabulary_size(), 8)]
            pooling = [keras.layers.GlobalAveragePooling1D()] if feature in features.lists else []
            self.embed[feature.name] = keras.Sequential(layers + pooling)
        hidden = [keras.layers.Dense(width, "relu") for width in WIDTHS[:-1]]
        self.network = keras.Sequential([*hidden, keras.layers.Dense(WIDTHS[-1])])

    def call(self, batch):
        numbers = self.scale(tf.concat([batch[name] for name in self.numbers], axis=1))
        return self.network(
            tf.concat([numbers, *(embed(batch[name]) for name, embed in self.embed.items())], axis=1)
        )


class PairAtATime(tfrs.Model):
    def __init__(self, manifest: Manifest, users: int, items: int) -> None:
        super().__init__()
        self.users = Tower("user_id", users, manifest.user_features)
        self.items = Tower("item_id", items, manifest.item_features)
        self.treatments = keras.layers.Embedding(2, WIDTHS[-1])
        self.task = tfrs.tasks.Ranking(keras.losses.BinaryCrossentropy(from_logits=True))
        self.compile(optimizer=keras.optimizers.legacy.Adagrad(0.001), steps_per_execution=20)

    def compute_loss(self, batch, training=False):
        user, item, treatment = self.users(batch), self.items(batch), self.treatments(batch["treatment"])
        logits = tf.reduce_sum(user * item + (user + item) * treatment, axis=1, keepdims=True)
        return self.task(batch["outcome"], logits)
