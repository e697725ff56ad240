"""Finding a run's real processes, and what they listen on."""

import contextlib
import json
import os
import time
from pathlib import Path

import pytest

from deploy import namespace

needs_namespace = pytest.mark.skipif(bool(namespace.obstacle(".")), reason="no private namespace here")


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def roles_of(job):
    """The ids of this job's role processes, by names such as "ps 0"."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command, environment = (
                (process / name).read_bytes().split(b"\0") for name in ("cmdline", "environ")
            )
            if b"trainer.task" in command and any(
                os.fsencode(Path(job).parent) + b"/" in word for word in command
            ):
                for line in environment:
                    if line.startswith(b"TF_CONFIG="):
                        task = json.loads(line.partition(b"=")[2])["task"]
                        found[f"{task['type']} {task['index']}"] = int(process.name)
    return found


def family_of(parent):
    """The process and all that descend from it."""
    children = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = status.read_text().rpartition(")")[2].split()
            children.setdefault(int(fields[1]), []).append(int(status.parent.name))
    family = [parent]
    for member in family:
        family += children.get(member, [])
    return family


def listening_ports(parent):
    """For each port that the family listens on: whether anything outside its own namespace could reach it."""
    ports = {}
    for process in (Path("/proc", str(member)) for member in family_of(parent)):
        with contextlib.suppress(OSError):
            held = {os.readlink(descriptor) for descriptor in (process / "fd").iterdir()}
            interfaces = [
                line.split(":")[0].strip() for line in (process / "net/dev").read_text().splitlines()
            ]
            routes = (process / "net/route").read_text().splitlines()[1:]
            ours = os.readlink(process / "ns/net") == os.readlink("/proc/self/ns/net")
            for table in (process / "net").glob("tcp*"):
                for row in (line.split() for line in table.read_text().splitlines()[1:]):
                    if row[3] == "0A" and f"socket:[{row[9]}]" in held:
                        linked = bool(routes) or any(name.startswith(("eth", "veth")) for name in interfaces)
                        ports[int(row[1].rpartition(":")[2], 16)] = ours or linked
    return ports
