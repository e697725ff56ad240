import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import causcf
from causcf_core import exports
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import Train, load_job
from causcf_core.training_state import identity
from deploy.kubernetes.job_file import for_pods
from tests.trainer.shop import ITEMS, write_shop
from tests.trainer.test_export import assert_stock_tensorflow_gives_the_same_scores
from trainer.columns import stack_columns, table_columns
from trainer.data import Data
from trainer.loop import build_model

EXAMPLE = Path(__file__).parents[2] / "examples/own_tower/towers.py"
LAYER = "import tensorflow as tf, tf_keras as keras\n"
LAYER += "class Mine(keras.layers.Layer):\n  def call(self, x): return "


@pytest.fixture(scope="module")
def small_shop(tmp_path_factory):
    job = write_shop(tmp_path_factory.mktemp("small_shop"), sessions=1200)
    causcf.prepare(job)
    return job


@pytest.fixture
def job_with(small_shop, tmp_path):
    """A function from the text of `towers.py` and [train] settings to a job beside that file."""
    shutil.copytree(small_shop.parent, tmp_path, dirs_exist_ok=True)

    def write(code, settings):
        (tmp_path / "towers.py").write_text(code)
        (tmp_path / "job.toml").write_text(small_shop.read_text() + settings)
        return tmp_path / "job.toml"

    yield write
    sys.modules.pop("towers", None)


def build(job_file):
    job = load_job(job_file)
    data = Data(job.records)
    return build_model(data, job.train), data


def test_the_example_trains_and_its_export_needs_none_of_its_code(job_with, tmp_path):
    job = job_with(EXAMPLE.read_text(), 'user_tower = "towers:InOrder"\nepochs = 1')
    card = exports.read_card(causcf.train(job))
    assert card.settings == load_job(job).train.model_dump(mode="json")
    (tmp_path / "towers.py").unlink()
    pairs = pd.DataFrame({"user_id": [f"u{number}" for number in range(285, 305)], "item_id": ITEMS})
    assert_stock_tensorflow_gives_the_same_scores(job, pairs, tmp_path)


def test_a_tower_sees_the_order_of_a_list(job_with):
    model, data = build(job_with(EXAMPLE.read_text(), 'user_tower = "towers:InOrder"\nmodel = "ncf"'))
    lists = [["a", "b"], ["b", "a"], ["a", "", "b"]]
    users = pa.table({"id": ["u"] * 3, "Age (years)": [30.0] * 3, "城市": ["Köln"] * 3, "class": lists})
    raw = stack_columns(table_columns(users), "id", data.manifest.user_features)
    forwards, backwards, with_gap = model.user_vectors(data.user_encoder.encode(raw)).numpy()
    assert np.abs(forwards - backwards).max() > 1e-3
    np.testing.assert_allclose(forwards, with_gap, atol=1e-6)


def test_edited_code_counts_as_another_setting(job_with):
    def run_identity(code):
        job = load_job(job_with(code, 'item_tower = "towers:Mine"'))
        return identity(job, read_manifest(job.records))

    assert run_identity("a = 1") == run_identity("a = 1") != run_identity("a = 2")
    assert "user_tower" not in Train().model_dump()  # or `run` would retrain what is up to date


def write_package(job_with, folder, width):
    (folder / "parts").mkdir(exist_ok=True)
    (folder / "parts/sizes.py").write_text(f"\ufeffWIDTH = {width}  # größe\r\n")
    code = "import os, parts.sizes\nMine = parts.sizes.WIDTH"
    return job_with(code, 'item_tower = "towers:Mine"\n[cluster]\nimage = "causcf"')


def test_an_edit_reaches_the_next_run_of_this_process_and_not_the_one_under_way(job_with, tmp_path):
    before = load_job(write_package(job_with, tmp_path, 1)).train.item_tower
    version, _ = before.version, before.load()
    after = load_job(write_package(job_with, tmp_path, 22)).train.item_tower
    assert (before.load(), before.version) == (1, version)
    assert after.load() == 22 and after.version != version


def test_the_code_travels_to_kubernetes_in_the_job_file(job_with, tmp_path, tmp_path_factory):
    job_file = write_package(job_with, tmp_path, 333)
    (tmp_path / "unrelated.py").write_text("secret = 1")
    job, copy = load_job(job_file), tmp_path_factory.mktemp("pod") / "job.toml"
    copy.write_text(for_pods(str(job_file), job))
    assert "secret" not in copy.read_text()
    (tmp_path / "towers.py").unlink()
    shutil.rmtree(tmp_path / "parts")
    in_pod = load_job(copy).train
    assert in_pod.item_tower.load() == 333 and in_pod.model_dump() == job.train.model_dump()

    copy.write_text(copy.read_text().replace("parts/sizes", "../sizes"))
    with pytest.raises(causcf.InputError, match="write module:attribute"):
        load_job(copy)


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("towers.Mine", "", "write module:attribute"),
        ("towers.py:Mine", "", "write module:attribute"),
        ("tower:Mine", "", "no module 'tower' in /"),
        ("towers:Mine", "", "no attribute 'Mine'"),
        ("towers:Mine", "import absent_library", "No module named 'absent_library'"),
        ("towers:Mine", "def Mine(:", "SyntaxError.*line 1"),
        ("collections:OrderedDict", "", "must give a tf_keras layer"),
        ("towers:Mine", LAYER + "x['colour']", "colour"),
        ("towers:Mine", LAYER + "x['Brand'][:, 0]", r"shape \[rows, width\]"),
        ("towers:Mine", LAYER + "tf.numpy_function(abs, [x['Brand']], tf.float32)", "back into Python"),
    ],
)
def test_a_tower_that_cannot_work_is_refused_with_the_cause(job_with, name, code, message):
    with pytest.raises(causcf.InputError, match=message):
        build(job_with(code, f'item_tower = "{name}"'))
