import sys
from pathlib import Path

import pytest
import tensorflow as tf

from causcf_core.settings import load_job
from causcf_core.training_state import read_state
from deploy import namespace
from tests.trainer.known import Known
from trainer.checkpoints import Checkpoints
from trainer.data import Data
from trainer.inputs import Reader
from trainer.loop import build_model

# Each runs the code of those that it extends: TARNet, NCF, and the paper's model.
FAMILIES = ["cfr-mmd", "cevae", "wdl", "cause", "causcf-i"]
# Keras' recurrent layers need this of their kernels, and take too long to trace here.
OWN_TOWER = """
import tensorflow as tf, tf_keras as keras
class Whole(keras.layers.Layer):
    def build(self, _):
        self.kernel = self.add_weight("kernel", [600, 8], initializer=keras.initializers.RandomNormal(seed=0))
    def call(self, features):
        assert isinstance(self.kernel, tf.Variable), "it was sharded"
        return tf.concat(list(features.values()), 1) * (1 + self.kernel[0])
"""


@pytest.mark.skipif(bool(namespace.obstacle(".")), reason="no private namespace here")
def test_one_of_each_family_trains_on_parameter_servers(tmp_path):
    known = Known(sessions=4000, controls_kept=0.5)
    job_file = known.write(tmp_path, 'epochs = 1\ntowers = [16, 8]\nitem_tower = "whole:Whole"')
    (tmp_path / "whole.py").write_text(OWN_TOWER)
    script = Path(__file__).with_name("train_on_servers.py")
    assert namespace.run([sys.executable, str(script), str(job_file), *FAMILIES]) == 0

    data = Data(load_job(job_file).records)
    held_out = Reader(data).whole(data.path(data.validation[0]), tf.constant([0, 0], tf.int64))
    for name in FAMILIES:
        job = load_job(job_file).with_model(name)
        model, state = build_model(data, job.train), read_state(job, data.manifest)
        untrained = float(model.compute_loss(held_out))
        Checkpoints(job, model).restore(state.best)
        trained = float(model.compute_loss(held_out))
        assert trained < 0.99 * untrained, name
        assert trained / len(held_out.outcome) == pytest.approx(state.epochs[0].validation_loss, rel=1e-4)
