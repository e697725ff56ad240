import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causcf_core.errors import InputError
from causcf_core.records.manifest import Features, NumberFeature, TextFeature
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import read_shard, write_shard

FEATURES = Features(
    numbers=[NumberFeature(name="age"), NumberFeature(name="spend")],
    categories=[TextFeature(name="city"), TextFeature(name="plan")],
    lists=[TextFeature(name="tags")],
)


def random_sessions(seed, lengths, positions=True):
    rng = np.random.default_rng(seed)
    count, pairs = len(lengths), sum(lengths)

    def pick(options):
        return [options[index] for index in rng.integers(len(options), size=count)]

    return Sessions(
        session_id=pa.array([f"s{index}" for index in range(count)]),
        user_id=pa.array(pick(["007", "用户", "u" * 300])),
        time=rng.integers(0, 2**60, count),
        leave_position=rng.integers(-1, 9, count, np.int32) if positions else None,
        user_features=pa.table(
            {
                "age": pa.array(pick([None, 1.5, -3.0]), pa.float32()),
                "spend": pa.array(pick([0.0, 1e9]), pa.float32()),
                "city": pa.array(pick([None, "Köln", "x" * 200]), pa.string()),
                "plan": pa.array(pick([None, "a"]), pa.string()),
                "tags": pa.array(pick([[], ["a"], ["b", "c", "b"]]), pa.list_(pa.string())),
            }
        ),
        offsets=np.append(0, np.cumsum(lengths)),
        item_row=rng.integers(0, 2**31, pairs, np.int32),
        position=rng.integers(0, 99, pairs, np.int32) if positions else None,
        **{
            name: rng.integers(0, 2, pairs, np.uint8)
            for name in ("treatment", "outcome", "bought_before", "seen_elsewhere")
        },
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.lists(st.sampled_from([1, 31, 32, 127, 128, 5000]), min_size=1), st.booleans())
def test_a_shard_reads_back_as_written(tmp_path_factory, seed, lengths, positions):
    path = str(tmp_path_factory.mktemp("shard") / "a.tfrecord")
    written = random_sessions(seed, lengths, positions)
    write_shard(path, written, FEATURES)
    read = read_shard(path, FEATURES)
    for field in dataclasses.fields(Sessions):
        expected, actual = getattr(written, field.name), getattr(read, field.name)
        assert np.array_equal(expected, actual) if isinstance(expected, np.ndarray) else expected == actual


def test_tensorflow_reads_each_session_as_an_example(tmp_path):
    import tensorflow as tf

    path = str(tmp_path / "a.tfrecord")
    written = random_sessions(1, [3, 200, 1])
    write_shard(path, written, FEATURES)
    examples = [tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(path)]
    values = [{key: value.bytes_list.value for key, value in e.features.feature.items()} for e in examples]
    assert [value["user_id"][0].decode() for value in values] == written.user_id.to_pylist()
    assert np.array_equal(np.frombuffer(values[1]["item_row"][0], "<i4"), written.item_row[3:203])
    tags = [[tag.decode() for tag in value["user_list_0"]] for value in values]
    assert tags == written.user_features["tags"].to_pylist()


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:40] + b"?" + data[41:]])
def test_a_damaged_shard_is_refused(tmp_path, damage):
    path = tmp_path / "a.tfrecord"
    write_shard(str(path), random_sessions(1, [3, 4]), FEATURES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="causcf prepare"):
        read_shard(str(path), FEATURES)
