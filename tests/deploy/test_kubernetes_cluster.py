"""Against a real API server and Job controller, as a user who has only the example's Role."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from causcf import InputError, RunError
from causcf.cluster import cancel, logs, status, submit
from tests.deploy.control_plane import EXAMPLES, PATH, ControlPlane, Namespace, needs_kubernetes
from tests.deploy.kubernetes_jobs import (
    ODD_FOLDER,
    ODD_VALUES,
    container_of,
    environment_of,
    rendered,
    write_job,
)
from tests.deploy.processes import wait_for

pytestmark = needs_kubernetes


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane() as plane:
        plane.start(tmp_path_factory.mktemp("kubernetes"))
        yield plane


@pytest.fixture(autouse=True)
def space(plane, monkeypatch):
    space = Namespace(plane)
    monkeypatch.setenv("KUBECONFIG", plane.config("analyst", space.name))
    monkeypatch.setenv("KUBECACHEDIR", str(plane.folder / "cache"))
    monkeypatch.setenv("PATH", PATH)
    return space


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "causcf", *arguments], capture_output=True, text=True)


def once(job, condition):
    return wait_for(lambda: condition(found := status(job)) and found)


def test_a_job_from_submission_to_clean_up(space, tmp_path):
    job = write_job(tmp_path)
    submitted = command("submit", job)
    assert submitted.returncode == 0, submitted.stderr
    name = submitted.stdout.strip()

    # Each pod's DNS name is its address in TF_CONFIG, and the policy was stored before any of them.
    tasks = [("chief", 0), ("ps", 0), ("worker", 0), ("worker", 1)]
    (policy,), (service,) = space.ours("networkpolicies"), space.ours("services")
    for role, index in tasks:
        pod = space.pod(role, index)
        variables = {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}
        address = json.loads(variables["TF_CONFIG"])["cluster"][role][index]
        assert address == f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}:2222"
        assert pod["spec"]["subdomain"] == service["metadata"]["name"] and "JOB_COMPLETION_INDEX" in variables
        assert int(policy["metadata"]["resourceVersion"]) < int(pod["metadata"]["resourceVersion"])
        for selector in service["spec"]["selector"], policy["spec"]["podSelector"]["matchLabels"]:
            assert selector.items() <= pod["metadata"]["labels"].items()
    with pytest.raises(RunError, match="chief 0 has not started"):
        logs(job)
    with pytest.raises(InputError, match="already submitted"):
        submit(job, stage="prepare")

    pods = [space.run(*task) for task in tasks]
    shown = command("status", job).stdout
    assert shown.startswith(f"{name}: running\n") and "worker: 2 wanted, 2 running" in shown
    assert f"naïve [log] of /containerLogs/{space.name}/{name}-chief-0-" in logs(job)
    followed = command("logs", job, "--role=worker", "--index=1", "--tail=3", "--follow").stdout
    assert f"{name}-worker-1-" in followed and followed.endswith("/worker?follow=true&tailLines=3\n")
    for options, words in [
        ({"role": "wroker"}, "'worker'"),
        ({"index": 1}, "0 to 0"),
        ({"previous": True}, "earlier"),
    ]:
        with pytest.raises(InputError, match=words):
            logs(job, **options)

    # The chief and the server end and expire. The policy stays for as long as a worker does.
    def expire(*roles):
        for role in roles:
            space.plane.call(
                "PATCH", f"{space.path('jobs')}/{name}-{role}", {"spec": {"ttlSecondsAfterFinished": 0}}
            )

    for pod in pods[:2]:
        space.end(pod, 0)
    assert once(job, lambda found: found.state == "succeeded").exit_code == 0
    expire("chief", "ps")
    wait_for(lambda: len(space.ours("jobs")) == 1)
    assert len(space.ours("networkpolicies")) == 1 and len(space.ours("pods")) == 2
    for pod in pods[2:]:
        space.end(pod, 0)
    expire("worker")
    wait_for(lambda: not space.ours())
    assert json.loads(command("status", job, "--json").stdout)["state"] == "absent"


def test_crashes_are_retried_evictions_are_free_and_bad_input_is_final(space, tmp_path):
    job = write_job(tmp_path, "restarts = 1")
    submit(job)
    space.end(space.run("worker", 1), 137)
    space.end(space.run("chief"), 137, evicted=True)
    space.end(crashed := space.run("chief"), 1, "Error: ps 0 was lost.")
    space.run("worker", 1)
    chief = space.run("chief")
    found = once(job, lambda found: found.roles["chief"].failed and found.roles["worker"].failed)
    assert (found.state, found.roles["chief"].failed, found.roles["worker"].running) == ("running", 1, 1)
    assert "worker 1: exited with 137" in found.summary

    space.end(chief, 2, "Error: there are no records.")
    found = once(job, lambda found: found.state == "failed")
    assert found.exit_code == 2 and "PodFailurePolicy" in found.summary
    assert len(space.list("pods", "app.kubernetes.io/component=chief")) == 3
    assert crashed["metadata"]["name"] in logs(job, previous=True)


def test_a_run_that_has_failed_for_good_can_be_submitted_again(space, tmp_path):
    job = write_job(tmp_path)
    submit(job)
    first = space.run("chief")
    space.end(space.run("ps"), 0)
    space.end(first, 1, "Error: it diverged.")
    found = once(job, lambda found: found.state == "failed")
    assert "it diverged" in found.summary and "gave up" not in found.summary

    submit(job)
    runs = {item["metadata"]["labels"]["causcf/run"] for item in space.ours("jobs", "networkpolicies")}
    assert len(runs) == 1 and first["metadata"]["labels"]["causcf/run"] not in runs
    assert (status(job).state, status(job).problems) == ("pending", ())


def test_cancel_keeps_the_policy_until_the_last_pod_has_stopped(space, tmp_path):
    job, other = write_job(tmp_path), write_job(tmp_path / "other")
    submit(job)
    pod = space.run("ps")
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(cancel, job)
        wait_for(lambda: len(space.ours("pods")) == 1)
        assert status(job).state == "suspended" and not cancel(other)
        assert space.ours("networkpolicies") and not cancelling.done()
        space.end(pod, 143)
        assert cancelling.result()
    assert not space.ours("jobs", "services", "configmaps", "networkpolicies")
    assert "Nothing is submitted" in command("cancel", job).stderr
    with pytest.raises(InputError, match="Nothing is submitted"):
        logs(job)


def test_of_simultaneous_submissions_one_goes_through_whole(space, tmp_path):
    job = write_job(tmp_path)
    with ThreadPoolExecutor() as pool:
        errors = [attempt.exception() for attempt in [pool.submit(submit, job) for _ in range(3)]]
    assert [type(error) for error in errors if error] == [InputError] * 2
    objects = space.ours("jobs", "services", "configmaps", "networkpolicies")
    assert len(objects) == 6 and len({item["metadata"]["labels"]["causcf/run"] for item in objects}) == 1


@pytest.mark.parametrize("code", [0, 2])
def test_waiting_for_a_stage_gives_its_outcome(space, tmp_path, code):
    job = write_job(tmp_path, f'context = "test"\nnamespace = "{space.name}"')
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(submit, job, stage="prepare", wait=True)
        space.end(space.run("prepare"), code, "Error: no such file.")
        error = waiting.exception()
    assert (isinstance(error, InputError) and "no such file" in str(error)) if code else error is None


def test_status_says_what_pods_wait_for(space, tmp_path):
    job = write_job(tmp_path, "workers = 3")
    submit(job)
    for index in range(3):
        waiting = {"reason": "ImagePullBackOff", "message": "no such image"}
        space.report(space.pod("worker", index), "Pending", {"waiting": waiting})
    (problem,) = status(job).problems
    assert problem.endswith(" and 2 more: ImagePullBackOff: no such image")

    job = write_job(tmp_path / "other", 'service_account = "absent"')
    submit(job, stage="rdd")
    assert 'serviceaccount "absent" not found' in once(job, lambda found: found.problems).summary


def test_refusals_name_the_cause_and_leave_nothing(space, tmp_path):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    space.plane.call(
        "POST", space.path("persistentvolumeclaims"), {"metadata": {"name": "disk"}, "spec": claim}
    )
    for setting, words in [
        ('claim = "absent"', "no usable volume claim named 'absent'"),
        ('claim = "disk"', "'disk' is ReadWriteOnce"),
        ('context = "--other"', "--other"),
    ]:
        with pytest.raises(InputError, match=words):
            submit(write_job(tmp_path, setting))

    # A user who may not create the policy gets no pod at all.
    space.kubectl("patch", "role", "causcf", "--type=json", '-p=[{"op":"remove","path":"/rules/1/verbs/0"}]')
    check = "auth", "can-i", "--list", "--as=analyst"
    wait_for(lambda: "[get list watch delete]" in space.kubectl(*check))
    with pytest.raises(RunError, match='cannot create resource "networkpolicies"'):
        submit(write_job(tmp_path))
    assert not space.ours()


def test_printed_manifests_are_stored_with_their_text_unchanged(space, tmp_path):
    pod = '{cpu = 0.5, node_selector = {"a.example/pool" = "1e3"}, tolerate = ["spot"]}'
    variables = "\n".join(f"{name} = {json.dumps(value)}" for name, value in ODD_VALUES.items())
    settings = f'image_pull_secret = "0123"\npods.ps = {pod}\n[cluster.env]\n{variables}'
    job = write_job(tmp_path / ODD_FOLDER, settings)
    space.kubectl("create", "-f", "-", given=submit(job, dry_run=True))
    assert space.ours("configmaps")[0]["data"] == rendered(job)["ConfigMap"]["data"]
    for container in map(container_of, space.ours("jobs")):
        assert ODD_VALUES.items() <= environment_of(container).items()
        assert container["volumeMounts"][1]["mountPath"] == str(job.parent)
    assert space.pod("ps")["spec"]["nodeSelector"] == {"a.example/pool": "1e3"}
    assert cancel(job) and not space.ours("jobs", "services", "configmaps", "networkpolicies")


def test_the_examples_are_accepted(space):
    policy, tfjob = yaml.safe_load_all((EXAMPLES / "tfjob.yaml").read_text())
    # No TFJob definition is installed, so its pods are checked as plain pods.
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": role.lower()},
            "spec": spec["template"]["spec"],
        }
        for role, spec in tfjob["spec"]["tfReplicaSpecs"].items()
    ]
    given = yaml.safe_dump_all([policy, *pods])
    space.kubectl("create", "--dry-run=server", "-f", "-", "-f", EXAMPLES / "serving.yaml", given=given)

    submit(EXAMPLES / "paper.toml")
    found = once(EXAMPLES / "paper.toml", lambda found: found.roles["worker"].pending == 201)
    assert {role: tasks.pending for role, tasks in found.roles.items()} == {
        "chief": 1,
        "ps": 10,
        "worker": 201,
    }
