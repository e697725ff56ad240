"""1 worker and 1 server: speed against our single process, and bytes against a pair-at-a-time model.

    python benchmarks/cluster_speed.py

The feed has the paper's widths. `causcf-paper` has the baseline's towers, and `causcf` its default ones. Each
cluster runs in a private network namespace, and bytes are all that cross its loopback after the first epoch.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cluster_load
from measuring import Targets, add_settings, command_cost, in_turns

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, simulate
from causcf_core import exports
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import load_job
from deploy import namespace

EPOCHS = 3
BASELINE_STEPS = 100
CLUSTER = {role: [f"127.0.0.1:{port}"] for port, role in enumerate(("chief", "worker", "ps"), 20_000)}
SERVER = "import tensorflow as tf; tf.distribute.Server(tf.train.ClusterSpec({}), {!r}, 0, 'grpc').join()"


def baseline_bytes(records: str) -> float:
    """Runs in the namespace, whose end takes the worker and the server with it."""
    for role in "worker", "ps":
        subprocess.Popen([sys.executable, "-c", SERVER.format(CLUSTER, role)], stderr=subprocess.DEVNULL)

    import tensorflow as tf
    from pair_at_a_time_model import BATCH, PairAtATime, read_pairs, write_pairs

    manifest, path = read_manifest(records), os.path.join(records, "pairs.tfrecord")
    write_pairs(records, manifest, "train", path, BASELINE_STEPS * BATCH)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(CLUSTER), task_type="chief", task_id=0, rpc_layer="grpc"
    )
    with tf.distribute.ParameterServerStrategy(resolver).scope():
        model = PairAtATime(manifest)
    pairs = tf.keras.utils.experimental.DatasetCreator(lambda _: read_pairs(path, manifest).repeat())
    marks = []
    count = tf.keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: marks.append(cluster_load.loopback_bytes("self"))
    )
    model.fit(pairs, epochs=2, steps_per_epoch=BASELINE_STEPS, callbacks=[count], verbose=0)
    return (marks[1] - marks[0]) / (BASELINE_STEPS * BATCH)


def alone(job: str, model: str) -> float:
    command_cost("train", job, f"--model={model}")
    epochs = exports.read_card(exports.latest_export(load_job(job), model)).epochs[1:]
    return sum(epoch.pairs for epoch in epochs) / sum(epoch.seconds for epoch in epochs)


def main() -> None:
    targets, traffic = Targets(), {}

    def on_cluster(job: str, model: str) -> float:
        found = cluster_load.measure(job, model, 1, 1)
        traffic.setdefault(model, []).append(found["bytes a pair"])
        return found["pairs a second"]

    with tempfile.TemporaryDirectory() as folder:
        job = add_settings(simulate(folder, PAPER_WIDTHS), f"epochs = {EPOCHS}")
        causcf.prepare(job)
        result = Path(folder, "bytes.json")
        assert namespace.run([sys.executable, __file__, load_job(job).records, str(result)]) == 0
        baseline = json.loads(result.read_text())
        print(f"Pair at a time: {baseline:,.0f} bytes a pair")
        for model in "causcf-paper", "causcf":
            single, cluster = in_turns(3, partial(alone, job, model), partial(on_cluster, job, model))
            targets.at_least(f"{model}, {cluster:,.0f} against {single:,.0f} pairs/s", cluster / single, 0.7)
            size = statistics.median(traffic[model])
            targets.at_least(f"{model}, {size:.0f} bytes a pair, times fewer", baseline / size, 30)
    targets.exit()


if __name__ == "__main__":
    if sys.argv[1:]:
        Path(sys.argv[2]).write_text(json.dumps(baseline_bytes(sys.argv[1])))
        os._exit(0)  # TensorFlow's own shutdown would wait for the other tasks
    main()
