"""Wall time and peak memory of `causcf split` at the paper's size, with default settings.

    python benchmarks/split_scale.py [FOLDER]

2.2M people with 25 features, of whom 2.3% use the proxy, and an experiment of 1.1M with a weak first stage.
Exits 1 if it takes 15 minutes or 6 GB.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from causcf.datasets.proxy_study import PAPER_SIZE, against_truth, simulate

MOST_SECONDS, MOST_BYTES = 15 * 60, 6e9


def measure(folder: str) -> bool:
    # In a process of its own, since a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1) as pool:
        study = pool.submit(simulate, folder, PAPER_SIZE.model_copy(update={"seed": 1000})).result()
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "causcf", "split", study]).pid, 0)
    seconds, peak = time.perf_counter() - start, usage.ru_maxrss * 1024
    if status:
        return False
    true, correlation = against_truth(folder)
    with open(os.path.join(folder, "out", "result.json")) as result:
        estimated = json.load(result)["ate"]
    print(
        f"{seconds:.0f} s wall, {usage.ru_utime + usage.ru_stime:.0f} s CPU, {peak / 1e9:.2f} "
        f"GB, on {os.cpu_count()} cores."
    )
    print(f"Average effect {estimated:.4f} against a true {true:.4f}; rank correlation {correlation:.3f}.")
    return seconds < MOST_SECONDS and peak < MOST_BYTES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not measure(sys.argv[1] if len(sys.argv) > 1 else scratch))
