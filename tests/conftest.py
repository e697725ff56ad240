import pytest

import causcf
import trainer  # noqa: F401 (sets TensorFlow's environment before any test imports it)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The job file of a small feed, prepared and trained once for every test that only reads it."""
    folder = tmp_path_factory.mktemp("trained")
    causcf.simulate(folder, seed=7, sessions=8000, users=2000, items=120, slots=30, depth=10, effect=0.02)
    job = folder / "job.toml"
    job.write_text(job.read_text() + "\n[train]\nepochs = 3\n")
    causcf.prepare(job)
    causcf.train(job)
    return job
