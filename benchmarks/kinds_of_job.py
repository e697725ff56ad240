"""Level effects, amount effects and sampled controls against the simulators' truth.

    python benchmarks/kinds_of_job.py RESULTS.jsonl [--runs 2] [--case NAME]

Every job goes through `run` with default settings. Seeds from 3000 are for this report alone. Each finished
job adds a line to RESULTS.jsonl, and a second run continues from there. Exits 1 if any run misses its target.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import causcf
from causcf.datasets import feed, store
from causcf.evaluation.metrics import Metrics

FIRST_SEED = 3000
OF_TRUTH, OF_FULL_LOGS = 0.2, 0.1
STORE = {"users": 10_000, "items": 100}

Figures = dict[str, tuple[float, float, float]]  # by name: the estimate, its reference, and the error allowed


def run(write: Callable[[str], str]) -> tuple[Metrics, dict]:
    with tempfile.TemporaryDirectory() as folder:
        return causcf.run(write(folder)), json.loads(Path(folder, "truth.json").read_text())


def run_store(seed: int, **settings: object) -> tuple[Metrics, dict]:
    return run(partial(store.simulate, store=store.Store(**STORE | settings, seed=seed)))


def against_truth(seed: int, **settings: object) -> Figures:
    metrics, truth = run_store(seed, **settings)
    effects = {f"ite_{row.level}": row.model_effect for row in metrics.out_of_sample.levels}
    effects = effects or {"ite": metrics.model_effect}
    return {name: (effect, truth[f"test_{name}"], OF_TRUTH) for name, effect in effects.items()}


def against_full_logs(seed: int, **settings: object) -> Figures:
    (full, truth), (sampled, _) = (run_store(seed, **settings, seen_only=only) for only in (False, True))
    return {
        "ite, against the full logs": (sampled.model_effect, full.model_effect, OF_FULL_LOGS),
        "ite": (sampled.model_effect, truth["test_ite"], OF_TRUTH),
        "purchase rate": (sampled.fit.overall.predicted, full.fit.overall.observed, OF_FULL_LOGS),
    }


def in_feed(seed: int, **settings: object) -> Figures:
    metrics, truth = run(partial(feed.simulate, feed=feed.Feed(**settings, seed=seed)))
    rdd, at_margin = metrics.rdd, truth["margin_effect"]
    return {
        "ite": (metrics.model_effect, truth["test_effect"], OF_TRUTH),
        # What the discontinuity claims is its interval.
        "discontinuity": (rdd.effect, at_margin, (rdd.high - rdd.effect) / at_margin),
    }


CASES = {
    "views": partial(against_truth, treatment="count", daily_sessions=4),
    "named": partial(against_truth, treatment="named"),
    "quantity": partial(against_truth, outcome="quantity"),
    "amount": partial(against_truth, outcome="amount"),
    "feed-amount": partial(in_feed, outcome="amount"),
    "controls": partial(against_full_logs, items=300, users=5000, shown_share=0.03),
    "controls-3-sessions": partial(
        against_full_logs, items=200, users=2500, shown_share=0.04, daily_sessions=3
    ),
    "everything": partial(
        against_truth, treatment="named", outcome="amount", seen_only=True, items=300, shown_share=0.04
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    asked = parser.parse_args()
    asked.results.touch()
    lines = [json.loads(line) for line in asked.results.read_text().splitlines()]
    for run_number in range(asked.runs):
        for number, case in enumerate(CASES):
            line = {"case": case, "seed": asked.first_seed + run_number * len(CASES) + number}
            if case in (asked.case or CASES) and not any(line.items() <= done.items() for done in lines):
                with ProcessPoolExecutor(1) as fresh:  # so that TensorFlow's memory is returned
                    lines.append(line | {"figures": fresh.submit(CASES[case], line["seed"]).result()})
                asked.results.write_text("".join(json.dumps(done) + "\n" for done in lines))

    missed, errors = False, {}
    for line in lines:
        for name, (estimate, reference, allowed) in line["figures"].items():
            runs = errors.setdefault((line["case"], name), [])
            runs.append(f"{estimate / reference - 1:+.0%} ({allowed:.0%})")
            missed |= abs(estimate / reference - 1) > allowed
    print("| Case | Figure | Error in each run (allowed) |\n|---|---|---|")
    for (case, name), runs in errors.items():
        print(f"| `{case}` | {name} | {', '.join(runs)} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
