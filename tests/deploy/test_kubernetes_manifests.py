import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import causcf
from causcf.cluster import status, submit
from causcf_core import exports, roles
from causcf_core.cluster_settings import Cluster
from causcf_core.settings import load_job
from deploy import namespace
from tests.deploy.control_plane import EXAMPLES, ROOT
from tests.deploy.kubernetes_jobs import LOGS, ODD_FOLDER, container_of, environment_of, rendered, write_job
from tests.deploy.processes import needs_namespace

IN_A_BUCKET = LOGS.replace('= "', '= "gs://bucket/')


def travelled(job, folder):
    """The settings as a pod reads them."""
    (folder / "copy.toml").write_text(rendered(job)["ConfigMap"]["data"]["job.toml"])
    return load_job(folder / "copy.toml")


def data_mounts(job, stage="train"):
    container = container_of(rendered(job, stage=stage)["chief" if stage == "train" else stage])
    return [(mount["mountPath"], mount.get("subPath")) for mount in container["volumeMounts"][1:]]


@needs_namespace
def test_the_rendered_pods_prepare_train_and_export(tmp_path):
    folder = tmp_path / "推薦 $(HOME)"
    job = Path(causcf.simulate(folder, sessions=3000, users=800, items=60, slots=20, depth=8))
    cluster = '[cluster]\nimage = "causcf"\nworkers = 2\npods.stage.cpu = 1\npods.worker.cpu = 1'
    job.write_text(f"{job.read_text()}\n[train]\nepochs = 2\n{cluster}\n")
    for stage in "prepare", "train":
        (tmp_path / stage).write_text(submit(job, stage=stage, restart=stage == "train", dry_run=True))

    # The pods get the logs only through their mounts, and the job file only from the ConfigMap.
    stored = tmp_path / "claim" / folder.relative_to("/")
    stored.parent.mkdir(parents=True)
    job.rename(tmp_path / "job.toml")
    folder.rename(stored)
    folder.mkdir()
    for stage in "prepare", "train":
        script = [sys.executable, "-P", Path(__file__).with_name("play_pods.py")]
        assert namespace.run(["unshare", "--mount", *script, tmp_path / stage, tmp_path / "claim"]) == 0

    (tmp_path / "job.toml").rename(stored / "job.toml")
    assert len(exports.read_card(exports.latest_export(load_job(stored / "job.toml"), "causcf")).epochs) == 2
    assert not os.listdir(folder)


def test_a_dry_run_needs_only_the_job_file_and_prints_only_yaml(tmp_path):
    job = write_job(tmp_path, "workers = 201\nps = 10")
    command = [sys.executable, "-X", "importtime", "-m", "causcf", "submit", job, "--dry-run"]
    done = subprocess.run(command, env={"PATH": ""}, capture_output=True, text=True, check=True)
    objects = list(yaml.safe_load_all(done.stdout))
    assert [item["kind"] for item in objects] == [
        "NetworkPolicy",
        "ConfigMap",
        "Service",
        "Job",
        "Job",
        "Job",
    ]
    assert [item["spec"]["parallelism"] for item in objects[3:]] == [1, 10, 201]
    assert objects[3]["spec"]["backoffLimit"] == 55 and objects[2]["spec"]["publishNotReadyAddresses"]
    assert not re.search(r"\| +(tensorflow|apache_beam)\b", done.stderr) and os.listdir(tmp_path) == [
        "job.toml"
    ]


def test_roles_share_a_run_that_no_other_submission_has(tmp_path, monkeypatch):
    job = write_job(tmp_path / ("x" * 200), "workers = 990\nps = 10")
    first, second = rendered(job, model="causcf-paper", restart=True), rendered(job)
    runs = set()
    for role in "chief", "ps", "worker":
        container = container_of(first[role])
        assert container["command"][-3:] == ["--model", "causcf-paper", "--restart"]
        variables = environment_of(container)
        runs.add(variables["CAUSCF_RUN_ID"])
        monkeypatch.setenv("TF_CONFIG", variables["TF_CONFIG"])
        monkeypatch.setenv("JOB_COMPLETION_INDEX", str(first[role]["spec"]["completions"] - 1))
        placement = roles.read_placement()
        assert placement.address == placement.cluster[role][-1] and len(variables["TF_CONFIG"]) < 2**17 - 20
        assert len(placement.address.partition(".")[0]) <= 63
    assert len(runs) == 1 and environment_of(container_of(second["ps"]))["CAUSCF_RUN_ID"] not in runs
    assert first["ps"]["metadata"]["name"] == second["ps"]["metadata"]["name"]


def test_only_the_runs_own_pods_may_connect(tmp_path):
    training = rendered(write_job(tmp_path))
    ((peer,),) = [rule["from"] for rule in training["NetworkPolicy"]["spec"]["ingress"]]
    labels = training["worker"]["spec"]["template"]["metadata"]["labels"]
    assert list(peer) == ["podSelector"] and "causcf/run" in peer["podSelector"]["matchLabels"]
    assert peer["podSelector"]["matchLabels"].items() <= labels.items()
    assert "ingress" not in rendered(write_job(tmp_path), stage="evaluate")["NetworkPolicy"]["spec"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("$()\n \"'\\#\x7f\x85"))
)
def test_any_text_reaches_the_pods_unchanged(tmp_path_factory, text):
    written = '"' + "".join(f"\\U{ord(character):08x}" for character in text) + '"'
    logs = f"{LOGS}ignore = [{written}]\ncolumns.users = {{{written} = {written}}}"
    folder = tmp_path_factory.mktemp("text")
    job = write_job(folder, f"env.A = {written}", logs=logs)
    assert travelled(job, folder).logs == load_job(job).logs
    assert environment_of(container_of(rendered(job)["ps"]))["A"] == text


def test_the_job_file_means_the_same_in_a_pod(tmp_path):
    logs = f'{LOGS}users = "~/users"\nwindow = "36h"\ngrid = true\ntest_from = 2026-03-09\n[train]\nl2 = 1e-7'
    job = write_job(tmp_path / ODD_FOLDER, 'start_timeout = "2m"', logs=logs)
    job.write_text("\ufeff" + job.read_text().partition("\n")[2].replace("\n", "\r\n"))
    assert travelled(job, tmp_path) == load_job(job)
    assert travelled(write_job(tmp_path), tmp_path).cluster.start_timeout.total_seconds() == 1800


def test_storage(tmp_path):
    def mirrored(*folders):
        return [(str(folder), str(folder)[1:]) for folder in folders]

    assert data_mounts(write_job(tmp_path)) == mirrored(tmp_path)
    assert data_mounts(write_job(tmp_path, 'mount = ".."')) == [(str(tmp_path.parent), None)]
    spread = LOGS.replace('= "', '= "/logs/day=*/')
    assert data_mounts(write_job(tmp_path, output="/big/out", logs=spread)) == mirrored("/big/out", "/logs")

    # Rendering opens no URI.
    assert data_mounts(write_job(tmp_path, output="gs://bucket/out", logs=IN_A_BUCKET), "prepare") == []
    job = write_job(tmp_path, output="gs://bucket/out")
    assert (data_mounts(job), data_mounts(job, "prepare")) == ([], mirrored(tmp_path))
    assert len(rendered(job)["ps"]["spec"]["template"]["spec"]["volumes"]) == 1


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ({"cluster": "workers = 1000"}, {}, "at most 1,000"),
        ({"cluster": 'pods.ps.memory = "8"'}, {}, 'cluster.pods.ps.memory.*"8Gi"'),
        ({"cluster": 'pods.ps.memory = "512m"'}, {}, '"512Mi"'),
        ({"cluster": "pods.workers.cpu = 1"}, {}, "Did you mean 'worker'"),
        ({"cluster": 'namespace = "a\\n"'}, {}, "cluster.namespace"),
        ({"cluster": 'claim = "a,b=c"'}, {}, "cluster.claim"),
        ({"cluster": "user = 0"}, {}, "cluster.user"),
        ({"cluster": 'env.TF_CONFIG = "{}"'}, {}, "leave TF_CONFIG"),
        ({"cluster": 'mount = "/elsewhere"'}, {}, "outside cluster.mount"),
        ({"cluster": 'mount = "gs://bucket"'}, {}, "outside cluster.mount"),
        ({"output": "/usr/local"}, {}, "would hide"),
        ({"output": "s3://bucket/out"}, {}, "gs://"),
        ({"logs": LOGS + 'users = "file:///users"'}, {}, "plain path"),
        ({"logs": LOGS + f"ignore = {json.dumps(['x' * 600_000])}"}, {}, "at most 500,000 bytes"),
        ({}, {"stage": "evalute"}, "Did you mean 'evaluate'"),
        ({}, {"stage": "prepare", "restart": True}, "has none"),
        ({}, {"model": "$(A)"}, "no model named"),
        ({}, {"wait": True}, "Omit --wait"),
    ],
)
def test_bad_settings_are_named(tmp_path, file, options, words):
    with pytest.raises(causcf.InputError, match=words):
        submit(write_job(tmp_path, **file), dry_run=True, **options)


def test_a_missing_image_or_kubectl_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (job := tmp_path / "job.toml").write_text(LOGS)
    with pytest.raises(causcf.InputError, match=r"cluster\.image is required"):
        submit(job)
    with pytest.raises(causcf.RunError, match="kubectl is not on the PATH"):
        status(job)


def test_the_examples_and_the_image_agree_with_the_code():
    paper = load_job(EXAMPLES / "paper.toml")
    assert (
        f"--model_base_path={exports.export_folder(paper, 'causcf')}\n"
        in (EXAMPLES / "serving.yaml").read_text()
    )

    _, tfjob = yaml.safe_load_all((EXAMPLES / "tfjob.yaml").read_text())
    assert list(tfjob["spec"]["tfReplicaSpecs"]) == ["Chief", "PS", "Worker"]
    (theirs,) = tfjob["spec"]["tfReplicaSpecs"]["Chief"]["template"]["spec"]["containers"]
    ours = container_of(rendered(EXAMPLES / "paper.toml")["chief"])
    assert theirs["name"] == "tensorflow" and theirs["command"][:4] == ours["command"][:4]
    assert theirs["livenessProbe"]["exec"] == ours["livenessProbe"]["exec"]

    dockerfile = (ROOT / "Dockerfile").read_text()
    beam = re.search(r"^apache-beam==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert f"_sdk:{beam}\n" in dockerfile and f"USER {Cluster().user}:{Cluster().group}\n" in dockerfile


def test_the_docs_examples_render(tmp_path):
    page = (ROOT / "docs/kubernetes.md").read_text()
    first, *more = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (job := tmp_path / "job.toml").write_text("\n".join([LOGS, first, *more]))
    assert rendered(job)["worker"]["spec"]["template"]["spec"]["tolerations"]
