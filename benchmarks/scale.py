"""Each command's time and memory at default settings, on feeds of several sizes and shapes.

    python benchmarks/scale.py [SHAPE ...]

From 7M to 72M slots, each may take at most 12 times as long. All of its processes must stay under 6 GB.
"""

import sys
import tempfile
from pathlib import Path

from measuring import GB, Cost, Targets, command_cost
from shapes import SHAPES

from causcf_core import exports
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import load_job


def measure(shape: str) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        job = SHAPES[shape](Path(folder))
        options = {"score": ["--top=10", f"--out={folder}/top.parquet"]}
        stages = "prepare", "rdd", "train", "evaluate", "score"
        costs = {stage: command_cost(stage, job, *options.get(stage, ())) for stage in stages}
        settings = load_job(job)
        epochs = exports.read_card(exports.latest_export(settings, settings.train.model)).epochs
        manifest = read_manifest(settings.records)
        size = sum(Path(settings.records, shard.path).stat().st_size for shard in manifest.shards)
    pairs, rate = manifest.counts.pairs, epochs[-1].pairs / epochs[-1].seconds
    print(
        f"{shape}: {pairs:,} pairs of {size / pairs:.0f} bytes; {len(epochs)} epochs at {rate:,.0f} pairs/s"
    )
    for stage, cost in costs.items():
        print(f"  {stage:<9}{cost.seconds:6.1f} s {cost.memory / GB:4.1f} GB", flush=True)
    return costs


def main(shapes: list[str]) -> None:
    costs, targets = {shape: measure(shape) for shape in shapes}, Targets()
    for stage in costs["7M"] if {"7M", "72M"} <= costs.keys() else ():
        growth = costs["72M"][stage].seconds / costs["7M"][stage].seconds
        targets.at_most(f"{stage}, times as long for ten times the slots", growth, 12)
    most = max(cost.memory for stages in costs.values() for cost in stages.values())
    targets.at_most("The most memory, in GB", most / GB, 6)
    targets.exit()


if __name__ == "__main__":
    main(sys.argv[1:] or list(SHAPES))
