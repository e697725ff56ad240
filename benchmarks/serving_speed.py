"""Latency of `causcf serve` against the same call in process.

    python benchmarks/serving_speed.py [JOB ...]

In process is `tf.saved_model.load(...).signatures[name]`, from Python lists to NumPy. Over HTTP is from the
same lists to parsed lists, with the standard library's client and JSON on one kept connection. The two take
turns. Without jobs it trains two: the simulator's widths and the paper's. Exits 1 if the target is missed.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, Feed, simulate
from causcf_core.exports import latest_export
from causcf_core.settings import load_job

TARGET = 2.0
CANDIDATES = 200
CLIENTS = 32
BATCH = 5000

Columns = dict[str, list[Any]]


class Client:
    def __init__(self, port: int, path: str) -> None:
        self._connection, self._path = http.client.HTTPConnection("127.0.0.1", port), f"{path}:predict"

    def post(self, body: bytes) -> bytes:
        self._connection.request("POST", self._path, body)
        response = self._connection.getresponse()
        reply = response.read()
        if response.status != 200:
            raise RuntimeError(reply)
        return reply


def train(folder: str, feed: Feed, settings: str) -> str:
    job = simulate(folder, feed.model_copy(update={"sessions": 6000}))
    with open(job, "a") as file:
        file.write(f"\n[train]\nepochs = 1\n{settings}\n")
    causcf.prepare(job)
    causcf.train(job)
    return job


def sample(path: str, rows: int, signature: Any) -> Columns:
    """Random rows of a table, as the signature takes them."""
    table, columns = pd.read_parquet(path).sample(rows, replace=True, random_state=0), {}
    for name, spec in signature.structured_input_signature[1].items():
        if name not in table:
            continue
        if spec.shape.rank == 2:
            lists = [list(cell) if np.ndim(cell) else [] for cell in table[name]]
            width = max(1, *map(len, lists))
            columns[name] = [values + [""] * (width - len(values)) for values in lists]
        elif spec.dtype.is_floating:
            columns[name] = table[name].astype(float).round(6).tolist()
        else:
            columns[name] = table[name].astype("string").fillna("").tolist()
    return columns


def milliseconds(calls: list[Callable[[], object]], turns: int, repeats: int) -> np.ndarray:
    """A row of timings for each call."""
    timings: list[list[float]] = [[] for _ in calls]
    for _ in range(turns):
        for call, own in zip(calls, timings, strict=True):
            call()
            for _ in range(repeats):
                start = time.perf_counter()
                call()
                own.append(1000 * (time.perf_counter() - start))
    return np.array(timings)


def requests_per_second(port: int, path: str, body: bytes, each: int = 100) -> tuple[float, float]:
    """Also the p99 in milliseconds."""

    def run(client: Client) -> np.ndarray:
        return milliseconds([lambda: client.post(body)], 1, each - 1)

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        timings = list(pool.map(run, [Client(port, path) for _ in range(CLIENTS)]))
    return CLIENTS * each / (time.perf_counter() - start), float(np.percentile(timings, 99))


def measure(job: str, port: int, path: str) -> float:
    """Prints the figures, and returns the ratio for `rank`."""
    import tensorflow as tf

    settings, client = load_job(job), Client(port, path)
    loaded = tf.saved_model.load(latest_export(settings, settings.train.model))

    def columns(name: str, users: int, items: int) -> Columns:
        signature = loaded.signatures[name]
        return sample(settings.logs.users, users, signature) | sample(settings.logs.items, items, signature)

    def in_process(name: str, inputs: Columns) -> dict[str, np.ndarray]:
        outputs = loaded.signatures[name](**{key: tf.constant(values) for key, values in inputs.items()})
        return {key: values.numpy() for key, values in outputs.items()}

    one = columns("rank", 1, CANDIDATES)
    request = {"signature_name": "rank", "inputs": one}
    calls = [lambda: in_process("rank", one), lambda: json.loads(client.post(json.dumps(request).encode()))]
    np.testing.assert_allclose(calls[1]()["outputs"]["ite"], calls[0]()["ite"], atol=1e-6)
    (base, ours), (base_p99, p99) = np.percentile(milliseconds(calls, 10, 100), [50, 99], axis=1)
    print(f"rank, {len(one) - 2} user features, {CANDIDATES} candidates")
    print(f"  in process: median {base:.2f} ms, p99 {base_p99:.2f} ms")
    print(f"  over HTTP:  median {ours:.2f} ms, p99 {p99:.2f} ms, {ours / base:.2f}x")
    rate, p99 = requests_per_second(port, path, json.dumps(request).encode())
    print(f"  {CLIENTS} clients: {rate:,.0f} requests/s, p99 {p99:.0f} ms")

    batch = columns("serving_default", BATCH, BATCH)
    rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    bodies = [json.dumps(form).encode() for form in ({"inputs": batch}, {"instances": rows})]
    calls = [lambda: in_process("serving_default", batch)]
    calls += [lambda body=body: client.post(body) for body in bodies]
    alone, *forms = np.median(milliseconds(calls, 3, 2), axis=1)
    print(f"serving_default, {BATCH:,} rows, without the client's JSON work\n  in process: {alone:.0f} ms")
    for form, body, taken in zip(("columns", "rows"), bodies, forms, strict=True):
        print(f"  as {form}: {taken:.0f} ms for {len(body) / 1e6:.1f} MB, {taken / alone:.2f}x")
    return ours / base


def serve_and_measure(job: str) -> float:
    command = [sys.executable, "-m", "causcf", "serve", job, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if url := re.search(r"http://127.0.0.1:(\d+)(\S+)", line):
                    return measure(job, int(url[1]), url[2])
            raise RuntimeError(f"The server did not start on {job}.")
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        jobs = sys.argv[1:] or [
            train(f"{folder}/narrow", Feed(), ""),
            train(f"{folder}/wide", PAPER_WIDTHS, "towers = [512, 256, 128]"),
        ]
        ratios = [serve_and_measure(job) for job in jobs]
    print(f"On {os.cpu_count()} cores. Target for rank: within {TARGET}x")
    sys.exit(bool(max(ratios) > TARGET))


if __name__ == "__main__":
    main()
