"""Runs each page's shell and Python blocks in order, in one folder with a small job and a small study.

A new block runs unless `NOT_RUN` has a reason for it. `causcf` runs here, to import TensorFlow once.
"""

import contextlib
import re
import shlex
import shutil
import subprocess

import pandas as pd
import pytest

import causcf
from causcf.cli import app
from causcf.datasets import proxy_study
from deploy.kubernetes.kubectl import Kubectl
from deploy.serving.server import Server
from tests.causcf.datasets.test_xing import write_files
from tests.docs.pages import PAGES, blocks, commands, every_page

NOT_RUN = {
    r"gs://|--runner[= ](?!Direct)": "It needs a bucket or a Beam cluster.",
    r"^(kubectl|docker) |^causcf (status|logs|cancel) ": "It needs a cluster or a registry.",
    r"--open-ports": "It may listen on every interface.",
    r"^make |^\S*pip install ": "It installs the project, and `make test` is what runs this.",
    r"^python benchmarks/": "It takes minutes, on an idle machine.",
    r"^causcf demo\b": "test_cli.py and test_study.py run the demos.",
    r"^causcf train .*--workers": "test_local_cluster.py trains on local clusters.",
    r"^causcf compare \S+$": "It trains a dozen models. The example with --models runs.",
}
QUICK = "\n[train]\nepochs = 1\n"


def is_run(text):
    return not any(re.search(pattern, text) for pattern in NOT_RUN)


def first_toml(page):
    return blocks(page, "toml")[0].text


def write_job(folder):
    """The README's job, with the features that the pages name."""
    causcf.simulate(folder, sessions=3000, users=800, items=40, slots=20, depth=8, effect=0.02)
    features = {
        "users": {"user_id": "user_id", "user_score_0": "age", "user_tags_4": "tags"},
        "items": {"item_id": "item_id", "item_group_1": "brand"},
    }
    for table, names in features.items():
        path = folder / f"{table}.parquet"
        pd.read_parquet(path, columns=list(names)).rename(columns=names).to_parquet(path)
    (folder / "job.toml").write_text(first_toml("README.md") + QUICK + first_toml("docs/kubernetes.md"))
    pairs = pd.read_parquet(folder / "exposures.parquet", columns=["user_id", "item_id"])[:100]
    pairs.to_csv(folder / "pairs.csv", index=False)
    pairs.to_parquet(folder / "candidates.parquet")


def write_study(folder):
    """The page's study, where the demo would leave one."""
    proxy_study.simulate(
        folder, proxy_study.Population(people=1500, experiment=1500, messy=True, effect_size=2)
    )
    for path in folder / "logs.parquet", folder / "experiment.parquet":
        pd.read_parquet(path).rename(columns={"usage": "days_used"}).to_parquet(path)
    (folder / "study.toml").write_text('learners = ["r-linear"]\n' + first_toml("docs/split-treatment.md"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    write_job(folder)
    write_study(folder / "demo")
    write_files(folder / "challenge")
    causcf.run(folder / "job.toml")
    return folder


def with_history(folder, copy):
    """A folder of its own, since the other pages' requests do not send history features."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("out"))
    (job := copy / "job.toml").write_text(job.read_text().replace("[logs]\n", '[logs]\nhistory = "10d"\n'))
    causcf.prepare(job)
    return copy


@pytest.fixture
def ports(monkeypatch):
    """Servers take a free port and stay in the background. This maps the page's ports to theirs."""
    ports, start = {}, Server.__init__
    with contextlib.ExitStack() as servers:

        def start_on_a_free_port(server, job, host, port):
            start(server, job, "127.0.0.1", 0)
            servers.callback(server.stop)
            ports[port] = server.port

        monkeypatch.setattr(Server, "__init__", start_on_a_free_port)
        monkeypatch.setattr(Server, "wait", lambda _: None)
        yield ports


def run_command(words, ports):
    program, *arguments = words
    if program.endswith("causcf"):
        if arguments[0] == "submit":
            arguments = [word for word in arguments if word != "--wait"] + ["--dry-run"]
        assert not app(arguments, standalone_mode=False)
        if arguments[0] == "import-xing":
            with open(f"{arguments[2]}/job.toml", "a") as job:
                job.write(QUICK)
        return
    if program == "curl":
        port, path = re.fullmatch(r"localhost:(\d+)(/.*)", arguments[0]).groups()
        url = f"127.0.0.1:{ports[int(port)]}{path}"
        words = ["curl", "--fail-with-body", "--noproxy", "*", url, *arguments[1:]]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def examples(page):
    """Each shell command as a list of words, and each Python block as text."""
    for language, text in blocks(page):
        if language == "sh":
            yield from (words for words in commands(text) if is_run(shlex.join(words)))
        elif language == "python" and is_run(text):
            yield text


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
def test_the_examples_run(page, folder, ports, tmp_path, monkeypatch):
    monkeypatch.chdir(with_history(folder, tmp_path / "copy") if page == "docs/kinds-of-job.md" else folder)
    monkeypatch.setattr(Kubectl, "run", lambda *_, **__: pytest.fail("An example must not reach a cluster."))
    for example in examples(page):
        print(example)
        if isinstance(example, str):
            exec(compile(example, page, "exec"), {})
        else:
            run_command(example, ports)


@every_page
def test_no_block_escapes_by_its_label(page):
    for language, text in blocks(page):
        is_diagram = not language and "──" in text
        assert is_diagram or language in ("sh", "python", "toml"), text


def test_the_readmes_first_step_is_among_what_runs():
    assert ["causcf", "run", "job.toml"] in examples("README.md")
