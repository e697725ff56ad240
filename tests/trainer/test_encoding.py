import numpy as np
import pyarrow as pa
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from causcf_core.records.manifest import Features, NumberFeature, TextFeature
from causcf_core.records.shards import read_shard
from causcf_core.settings import load_job
from trainer.columns import stack_columns, table_columns
from trainer.data import Data
from trainer.encoding import OVERFLOW_ROWS, PADDING_ROW, Encoder, Ids, KeyIndex
from trainer.inputs import Reader

FEATURES = Features(
    numbers=[
        NumberFeature(name="age", mean=40, std=10, missing_share=0.1),
        NumberFeature(name="spend", log=True, mean=1, std=2),
        NumberFeature(name="size", levels=[0, 1, 2]),
    ],
    categories=[
        TextFeature(name="a", vocabulary=["x", "y"]),
        TextFeature(name="b", vocabulary=["x"], capped=True),
    ],
    lists=[TextFeature(name="tags", vocabulary=["x", "z"])],
)


def encode(encoder, **columns):
    return encoder.encode(stack_columns(table_columns(pa.table(columns)), "id", FEATURES))


def test_a_worked_example():
    encoder = Encoder(FEATURES, Ids(["7", "007"]))
    encoded = encode(
        encoder,
        id=["007", "7", "new"],
        age=[50.0, None, 1e30],
        spend=[np.e**3 - 1, 1 - np.e, np.inf],
        size=[-0.0, 2.0, 5.0],
        a=["x", None, "new"],
        b=["x", "rare", "x"],
        tags=[["z", "x"], None, ["new"]],
    )
    assert encoded.id.numpy().tolist() == [1, 0, 2]
    np.testing.assert_allclose(encoded.numbers, [[1, 1, 0, 0], [0, -1, 2, 1], [8, 0, 5, 0]], atol=1e-6)

    # After the padding row: size 1-3, a 4-6, b 7-8, tags 9-11. Then spare rows: size 12, a 13, b from 14.
    rows = encoded.rows.numpy()
    assert rows[:, :2].tolist() == [[1, 5], [3, 4], [12, 13]]
    assert rows[0, 2] == rows[2, 2] == 8 and 14 <= rows[1, 2] < 14 + OVERFLOW_ROWS
    last = encoder.table_rows - 1
    assert encoded.lists[0].numpy().tolist() == [[11, 10], [PADDING_ROW] * 2, [last, PADDING_ROW]]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(-9, 9), unique=True), st.lists(st.integers(-10, 10), min_size=1))
def test_a_key_index_finds_what_a_list_does(known, wanted):
    found = KeyIndex(np.array(known)).find(tf.constant(wanted, tf.int64))
    assert found.numpy().tolist() == [known.index(key) if key in known else len(known) for key in wanted]


def test_batches_hold_each_session_of_a_shard_once_and_whole(trained):
    data = Data(load_job(trained).records)
    shard, batches = data.train[0], []
    seed = tf.constant([3, 1], tf.int64)
    Reader(data).fold(data.path(shard), seed, 1000, lambda state, batch: batches.append(batch) or state, 0)
    assert max(abs(len(batch.outcome) - 1000) for batch in batches) < 100

    def rows(*columns):
        return list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))

    read = []
    for batch in batches:
        user, item = batch.pairs.user, batch.pairs.item
        ids = tf.gather(batch.users.id, batch.pairs.user_row), tf.gather(batch.items.id, batch.pairs.item_row)
        numbers = user(batch.users.numbers[:, 0]), item(batch.items.numbers[:, 0])
        read += rows(*ids, *numbers, batch.position, batch.treatment, batch.outcome)

    sessions = read_shard(data.path(shard), data.manifest.user_features)
    columns = table_columns(sessions.user_features.append_column("id", sessions.user_id))
    users = data.user_encoder.encode(stack_columns(columns, "id", data.manifest.user_features))
    items, user, item = data.encoded_items, sessions.session_of_pair, sessions.item_row
    ids = users.id.numpy()[user], items.id.numpy()[item]
    numbers = users.numbers.numpy()[user, 0], items.numbers.numpy()[item, 0]
    assert sorted(read) == sorted(
        rows(*ids, *numbers, sessions.position, sessions.treatment, sessions.outcome)
    )
