import os
import shutil

import pytest

import causcf
import trainer  # noqa: F401 (sets TensorFlow's environment before any test imports it)
from tests.trainer.shop import write_shop

# Tests share the cores, and OpenMP's threads would otherwise spin while they wait for one another.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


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


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Like `trained`, for logs without positions."""
    job = write_shop(tmp_path_factory.mktemp("shop"))
    causcf.prepare(job)
    causcf.train(job)
    return job


@pytest.fixture
def prepared(trained, tmp_path):
    """A function from [train] settings to a job of its own, over a copy of `trained`'s records."""
    shutil.copytree(trained.parent / "out" / "records", tmp_path / "out" / "records")
    for table in trained.parent.glob("*.parquet"):
        (tmp_path / table.name).symlink_to(table)

    def write_job(settings=""):
        job = tmp_path / "job.toml"
        job.write_text(trained.read_text().partition("[train]")[0] + "[train]\n" + settings)
        return job

    return write_job
