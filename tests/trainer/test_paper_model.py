import numpy as np
import pytest
import tensorflow as tf

from causcf_core.records.shards import read_shard
from causcf_core.settings import Train, load_job
from trainer.columns import stack_columns, table_columns
from trainer.data import Data
from trainer.inputs import Reader
from trainer.loop import build_model
from trainer.pairing import Aligned, Grid, Indexed, IndexedForTraining


def tower_by_hand(tower, encoder, key, table):
    """Equation 6 for one row at a time, with plain gathers and products."""
    encoded = encoder.encode(stack_columns(table_columns(table), key, encoder.features))
    features = tower.features.pace * tower.features.table
    parts = [tf.gather(tower.ids.pace * tower.ids.table, encoded.id[0]), encoded.numbers[0]]
    parts += [features[row] for row in encoded.rows[0].numpy()]
    for listed in encoded.lists:
        values = [features[row] for row in listed[0].numpy() if row]
        parts.append(sum(values) / len(values) if values else tf.zeros(8))
    return tower.network(tf.concat(parts, axis=0)[None])[0][0]


def test_a_batched_step_has_the_loss_and_gradients_of_equations_5_and_8(trained, tmp_path):
    data = Data(load_job(trained).records)
    model = build_model(data, Train(model="causcf-paper", towers=(12, 6)))
    random = np.random.default_rng(0)
    for variable in model.trainable_variables:
        variable.assign_add(random.normal(0, 0.03, variable.shape).astype("f4"))

    path, batches = data.path(data.train[0]), []
    Reader(data).fold(path, tf.constant([0, 0], tf.int64), 90, lambda n, batch: batches.append(batch) or n, 0)
    batch = batches[0]
    assert len(batch.items.id) < len(batch.outcome)  # some item is shared
    with tf.GradientTape() as tape:
        batched = model.compute_loss(batch)
    batched_gradients = tape.gradient(batched, model.trainable_variables)

    sessions = read_shard(path, data.manifest.user_features)
    order = tf.random.experimental.stateless_shuffle(tf.range(len(sessions)), tf.constant([0, 0], tf.int64))
    users = sessions.user_features.append_column("user_id", sessions.user_id)
    items = data.items.features.append_column("item_id", data.items.item_id)
    with tf.GradientTape() as tape:
        loss = 0.0
        for session in order.numpy()[: len(batch.users.id)]:
            for pair in range(*sessions.offsets[session : session + 2]):
                p = tower_by_hand(model.user_tower, data.user_encoder, "user_id", users.take([session]))
                item = items.take([sessions.item_row[pair]])
                q = tower_by_hand(model.item_tower, data.item_encoder, "item_id", item)
                d = model.treatments[int(sessions.treatment[pair])]
                chance = tf.sigmoid(data.base_logit + tf.reduce_sum(p * q + p * d + q * d))
                loss -= tf.math.log(chance if sessions.outcome[pair] else 1 - chance)

    assert float(batched) == pytest.approx(float(loss), rel=1e-5)
    for ours, expected in zip(batched_gradients, tape.gradient(loss, model.trainable_variables), strict=True):
        assert np.abs(tf.convert_to_tensor(expected)).max() > 0
        np.testing.assert_allclose(
            tf.convert_to_tensor(ours), tf.convert_to_tensor(expected), atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize("name", ["causcf", "causcf-paper"])
def test_every_large_embedding_table_gets_a_sparse_gradient(trained, name, monkeypatch):
    monkeypatch.setattr("trainer.weights._SMALL", 0)
    data = Data(load_job(trained).records)
    model = build_model(data, Train(model=name))
    batch = Reader(data).whole(data.path(data.validation[0]), tf.constant([0, 0], tf.int64))
    with tf.GradientTape() as tape:
        loss = model.compute_loss(batch, training=True)
    tables = [variable for variable in model.trainable_variables if variable.name.endswith("table:0")]
    assert len(tables) >= 4
    assert all(isinstance(gradient, tf.IndexedSlices) for gradient in tape.gradient(loss, tables))


@pytest.mark.parametrize("pairs", [0, 3, 500])  # either side of the switch to a matrix product
@pytest.mark.parametrize("width, in_order", [(4, False), (32, False), (32, True)])
def test_all_pairings_agree_in_values_and_gradients(pairs, width, in_order):
    random = np.random.default_rng(pairs)
    users, items = (tf.constant(random.normal(0, 0.5, (count, width)), tf.float32) for count in (20, 30))
    user, item = (random.integers(count, size=pairs, dtype=np.int32) for count in (20, 30))
    user = np.sort(user) if in_order else user

    def formula(pairing, users, items):
        return tf.sin(pairing.dot(users, items) + pairing.user(users[:, 0]) * pairing.item(items[:, 1]))

    with tf.GradientTape(persistent=True) as tape:
        tape.watch([users, items])
        results = [
            formula(Aligned(), tf.gather(users, user), tf.gather(items, item)),
            tf.gather_nd(formula(Grid(), users, items), np.column_stack([user, item])),
            formula(Indexed(user, item), users, items),
            formula(IndexedForTraining(user, item), users, items),
        ]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-5)
        for side in users, items:
            ours, expected = (tf.convert_to_tensor(tape.gradient(y, side)) for y in (result, results[0]))
            np.testing.assert_allclose(ours, expected, atol=1e-4)
