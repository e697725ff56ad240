"""`causcf --help` and the error for a bad job file, against importing TensorFlow.

python benchmarks/start_speed.py
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import Targets, in_turns, timed


def seconds(code: int, *arguments: object) -> float:
    def run() -> None:
        assert subprocess.run([sys.executable, *map(str, arguments)], capture_output=True).returncode == code

    return timed(run)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.toml")
        job.write_text('[logs]\nexposure = "exposures.parquet"\n')
        baseline, *ours = in_turns(
            5,
            partial(seconds, 0, "-c", "import tensorflow"),
            partial(seconds, 0, "-m", "causcf", "--help"),
            partial(seconds, 2, "-m", "causcf", "run", job),
        )
    targets = Targets()
    print(f"Importing TensorFlow takes {baseline:.2f} s.")
    for name, own in zip(("--help", "A bad job file"), ours, strict=True):
        targets.at_least(f"{name}, {own:.2f} s, times as fast", baseline / own, 5)
    targets.exit()


if __name__ == "__main__":
    main()
