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


@pytest.mark.skipif(bool(namespace.obstacle(".")), reason="no private namespace here")
def test_one_of_each_family_trains_on_parameter_servers(tmp_path):
    known = Known(sessions=4000, controls_kept=0.5)
    job_file = known.write(tmp_path, "epochs = 1\ntowers = [16, 8]")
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
