"""`prepare` with several worker processes, from a built wheel and outside the checkout."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import causcf
from causcf_core.settings import load_job
from tests.deploy.processes import family_of, listening_ports, needs_namespace
from tests.pipelines.test_processes import content

PROJECT = Path(__file__).parents[2]
PACKAGES = ["causcf", "causcf_core", "deploy", "pipelines", "trainer"]


def install(folder):
    source = folder / "source"
    for package in PACKAGES:
        ignored = shutil.ignore_patterns("__pycache__", "examples")
        shutil.copytree(PROJECT / package, source / package, ignore=ignored)
    needed = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in "setup.py", "pyproject.toml", "README.md":
        shutil.copy(PROJECT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        assert needed <= set(wheel.namelist())
        wheel.extractall(folder / "installed")
    return folder / "installed"


def watch(command, **options):
    """Runs it. Returns the ports that it listened on, and the command lines of its processes."""
    ports, commands = {}, set()
    with subprocess.Popen(command, **options) as run:
        while run.poll() is None:
            ports |= listening_ports(run.pid)
            for member in family_of(run.pid):
                with contextlib.suppress(OSError):
                    commands.add((member, Path(f"/proc/{member}/cmdline").read_text()))
            time.sleep(0.2)
    assert run.returncode == 0
    return ports, commands


@needs_namespace
def test_worker_processes_of_the_installed_package_give_the_same_records_in_private(tmp_path):
    job = causcf.simulate(tmp_path / "feed", sessions=600, users=200, items=40, slots=12, depth=5)
    options = {"cwd": tmp_path / "feed", "env": os.environ | {"PYTHONPATH": str(install(tmp_path))}}
    where = subprocess.check_output(
        [sys.executable, "-c", "import pipelines as p; print(p.__file__)"], **options
    )
    assert b"/installed/" in where

    command = [sys.executable, "-m", "causcf", "prepare", "job.toml"]
    assert watch(command, **options)[0] == {}
    alone = content(load_job(job))

    flags = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    ports, commands = watch([*command, "--", *flags], **options)
    assert len({member for member, line in commands if "sdk_worker_main" in line}) >= 2
    assert ports and not any(ports.values())
    assert content(load_job(job)) == alone
