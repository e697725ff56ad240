"""8 workers and 3 servers against 1 and 1: the held-out loss, and what each pair costs the servers.

    python benchmarks/cluster_load.py [MODEL [BATCH_PAIRS]]

The feed has the paper's widths. Bytes are all that cross the cluster's private loopback, and CPU time is from
/proc, both over every epoch but the first, validation and checkpoints included. It needs about 12 GB. Exits 1
unless the larger cluster's loss is within 0.5% of the smaller's and it keeps 90% of the gain over a constant.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, simulate
from causcf_core import exports
from causcf_core.records.manifest import TRAINING_DAYS
from causcf_core.settings import load_job
from pipelines.plan import Sizes
from pipelines.prepare import prepare

sys.path.append(str(Path(__file__).parents[1]))
from tests.deploy.processes import roles_of

EPOCHS = 6


def loopback_bytes(process):
    return int(Path(f"/proc/{process}/net/dev").read_text().partition("lo:")[2].split()[0])


def counters(job):
    roles = roles_of(job)
    found = {"bytes": loopback_bytes(roles["chief 0"])}
    for role, process in roles.items():
        ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
        found[role] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return found


def measure(job, model, workers, ps):
    command = [
        sys.executable,
        "-m",
        "causcf",
        "train",
        job,
        f"--model={model}",
        f"--workers={workers}",
        f"--ps={ps}",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        marks = [counters(job) for line in run.stderr if line.startswith("Epoch")]
    assert run.returncode == 0
    epochs = exports.read_card(exports.latest_export(load_job(job), model)).epochs
    assert len(marks) == len(epochs)
    pairs = sum(epoch.pairs for epoch in epochs[1:])
    used = {name: (marks[-1][name] - first) / pairs for name, first in marks[0].items()}

    def microseconds(role):
        return [round(1e6 * seconds, 3) for name, seconds in sorted(used.items()) if name.startswith(role)]

    return {
        "held-out loss": min(epoch.validation_loss for epoch in epochs),
        "bytes a pair": round(used["bytes"], 1),
        "CPU microseconds a pair": {role: microseconds(role) for role in ("chief", "ps", "worker")},
        "pairs a second": round(pairs / sum(epoch.seconds for epoch in epochs[1:])),
    }


def chief_milliseconds_a_shard(folder, model):
    """On hundreds of tiny shards, so that handing them out is nearly all that the chief does."""
    job = causcf.simulate(folder, sessions=3000, users=3000, items=100, slots=20, depth=8)
    with open(job, "a") as settings:
        settings.write(f"\n[train]\nepochs = {EPOCHS}\npatience = {EPOCHS}\nbatch_pairs = 256\n")
    manifest = prepare(load_job(job), sizes=Sizes(shard_pairs=160))
    pairs, shards = (
        sum(s.pairs for s in manifest.shards_of(["train"])),
        len(manifest.shards_of(TRAINING_DAYS)),
    )
    return round(measure(job, model, 2, 3)["CPU microseconds a pair"]["chief"][0] * pairs / shards / 1000, 2)


def main(model="causcf", batch_pairs=None):
    with tempfile.TemporaryDirectory() as folder:
        job = simulate(folder, PAPER_WIDTHS)
        with open(job, "a") as settings:
            settings.write(f"\n[train]\nepochs = {EPOCHS}\npatience = {EPOCHS}\n")
            settings.write(f"batch_pairs = {batch_pairs}\n" if batch_pairs else "")
        held_out = causcf.prepare(job).shards_of(["validation"])
        results = {f"{workers} + {ps}": measure(job, model, workers, ps) for workers, ps in ((1, 1), (8, 3))}
        dispatch = chief_milliseconds_a_shard(os.path.join(folder, "tiny"), model)
    rate = sum(shard.purchased for shard in held_out) / sum(shard.pairs for shard in held_out)
    constant = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
    print(
        json.dumps(
            {"held-out loss of a constant": constant, "chief's ms a shard": dispatch} | results, indent=1
        )
    )
    one, eight = (result["held-out loss"] for result in results.values())
    sys.exit(int(eight > 1.005 * one or constant - eight < 0.9 * (constant - one)))


if __name__ == "__main__":
    main(*sys.argv[1:])
