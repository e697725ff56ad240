"""Runs the pods of rendered manifests as processes: `play_pods.py MANIFESTS CLAIM`, in private namespaces.

CLAIM is a folder that stands for the volume claim. Since the pods share one loopback, each gets its own port.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

sys.path.append(str(Path(__file__).parents[2]))
from tests.deploy.kubernetes_jobs import container_of, environment_of, expand
from tests.deploy.processes import wait_for

objects, claim = list(yaml.safe_load_all(Path(sys.argv[1]).read_text())), Path(sys.argv[2])
scratch = Path(tempfile.mkdtemp(dir=claim.parent))
(config,) = [item for item in objects if item["kind"] == "ConfigMap"]
for name, text in config["data"].items():
    (scratch / name).write_text(text)

pods = {
    f"{job['metadata']['name']}-{index}.{job['spec']['template']['spec']['subdomain']}": (job, index)
    for job in objects
    if job["kind"] == "Job"
    for index in range(job["spec"]["completions"])
}
ports = {host: str(7000 + number) for number, host in enumerate(pods)}
(scratch / "hosts").write_text("".join(f"127.0.0.1 {host}\n" for host in ["localhost", *pods]))
subprocess.run(["mount", "--bind", scratch / "hosts", "/etc/hosts"], check=True)
settings, *volumes = container_of(objects[-1])["volumeMounts"]
for volume in volumes:
    subprocess.run(["mount", "--bind", claim / volume["subPath"], volume["mountPath"]], check=True)

processes, probes = {}, []
for host, (job, index) in pods.items():
    container = container_of(job)
    variables = environment_of(container) | {"JOB_COMPLETION_INDEX": str(index)}
    for peer, port in ports.items():
        variables = {
            name: value.replace(f"{peer}:2222", f"{peer}:{port}") for name, value in variables.items()
        }
    variables |= {"PATH": os.path.dirname(sys.executable), "HOME": str(scratch), "OMP_WAIT_POLICY": "passive"}
    command = [
        expand(word, variables).replace(settings["mountPath"], str(scratch)) for word in container["command"]
    ]
    processes[host] = subprocess.Popen(command, env=variables, cwd=scratch)
    if probe := container.get("livenessProbe"):
        probes.append((host, [*probe["exec"]["command"][:-1], ports[host]], variables))

for host, probe, variables in reversed(probes):  # the chief answers last

    def answers(host=host, probe=probe, variables=variables):
        time.sleep(0.3)
        assert processes[host].poll() is None, f"{host} ended before it passed its probe"
        return subprocess.run(probe, env=variables, capture_output=True).returncode == 0

    wait_for(answers)
codes = {host: process.wait(400) for host, process in processes.items()}
assert not any(codes.values()), codes
