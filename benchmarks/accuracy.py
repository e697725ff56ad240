"""The models' effects against the simulator's truth, beside EconML, on feeds of 7.2M pairs.

    python benchmarks/accuracy.py RESULTS.jsonl

Every feed goes through `prepare`, `train` and `score` with default settings. Seeds from 2000 are for this
report alone. Each finished feed adds a line to RESULTS.jsonl, and a second run continues from there. Exits 1
if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from double_learning import fit_double_learner, trees
from joined_table import Encoding, training_pairs, true_effects

import causcf
from causcf.datasets.feed import Feed
from causcf_core.settings import load_job

FIRST_SEED = 2000
KINDS = ("added", "log-odds")
DELAYS = (0, 3, 8)
TOP = 10


def plan() -> list[dict]:
    """Each feed has a seed of its own. Without an effect, the two kinds are the same feed."""
    feeds = [{"case": kind, "effect_kind": kind, "rivals": run == 0} for run in range(5) for kind in KINDS]
    feeds += [{"case": "no effect", "effect": 0, "rivals": run == 0} for run in range(10)]
    feeds += [
        {"case": f"{kind}, exit after {delay}", "effect_kind": kind, "found_exit": 0.1, "found_delay": delay}
        for _ in range(3)
        for delay in DELAYS
        for kind in KINDS
    ]
    return [feed | {"seed": FIRST_SEED + number} for number, feed in enumerate(feeds)]


def econml_effects(encoding: Encoding, logged: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    known, asked = (np.nan_to_num(encoding.features(pairs), copy=False, nan=-1) for pairs in (logged, wanted))
    return fit_double_learner(known, logged, encoding.categorical).effect(asked)


def reachable_effects(encoding: Encoding, known: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """Trees fitted to the true effects, from what is known at serving time."""
    sample = known.sample(min(len(known), 600_000), random_state=0)
    fitted = trees(encoding.categorical, learning_rate=0.15, num_leaves=63)
    fitted.fit(encoding.features(sample), sample["ite"])
    return fitted.predict(encoding.features(wanted))


def judge(effects: np.ndarray, truth: np.ndarray, slots: int) -> dict:
    best = np.argsort(-effects.reshape(-1, slots), axis=1, kind="stable")[:, :TOP]
    return {
        "mean": float(effects.mean()),
        "top": float(np.take_along_axis(truth.reshape(-1, slots), best, axis=1).mean()),
        "pehe": float(np.sqrt(np.mean((effects - truth) ** 2))),
    }


def measure(feed: dict) -> list[dict]:
    settings = {name: value for name, value in feed.items() if name in Feed.model_fields}
    with tempfile.TemporaryDirectory() as folder:
        job_file = causcf.simulate(folder, **settings)
        causcf.prepare(job_file)
        job, logged = load_job(job_file), json.loads(Path(folder, "truth.json").read_text())
        known, held_out = true_effects(job)
        truth, slots = held_out["ite"].to_numpy(float), Feed().slots
        rows = {
            "truth": judge(truth, truth, slots)
            | {"spread": truth.std(), "p_control": held_out["p_control"].mean()}
        }
        rows["naive"] = {"mean": logged["test_naive_effect"]}
        rows["discontinuity"] = {"mean": causcf.rdd(job_file).effect, "margin": logged["margin_effect"]}
        for model in ["causcf", "causcf-paper"] if feed.get("rivals") else ["causcf"]:
            causcf.train(job_file, model)
            scores = causcf.score(job_file, held_out[["user_id", "item_id"]], model=model)
            rows[model] = judge(scores["ite"].to_numpy(float), truth, slots) | {
                "p_control": scores["p_control"].mean()
            }
        encoding = Encoding.read(Path(folder))
        if feed["case"] in KINDS:
            rows["reachable"] = judge(reachable_effects(encoding, known, held_out), truth, slots)
        if feed.get("rivals"):
            rows["EconML"] = judge(econml_effects(encoding, training_pairs(job), held_out), truth, slots)
    return [
        {"seed": feed["seed"], "case": feed["case"], "method": method}
        | {key: float(value) for key, value in row.items()}
        for method, row in rows.items()
    ]


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Each method's figures on each feed, relative to the truth."""
    truth, reachable = (
        results[results["method"] == name].set_index("seed").reindex(results["seed"]).set_index(results.index)
        for name in ("truth", "reachable")
    )
    target = results["margin"].fillna(truth["mean"])
    return results[["case", "method"]].assign(
        bias=(results["mean"] - target) / target.where(results["case"] != "no effect", Feed().effect),
        top=results["top"] / reachable["top"],
        pehe=results["pehe"] / truth["spread"].where(results["case"] != "no effect"),
        p_control=results["p_control"] / truth["p_control"] - 1,
    )


def missed_targets(means: pd.DataFrame) -> list[str]:
    missed = []
    for (case, method), row in means.iterrows():
        limit = 0.10 if case == "no effect" else 0.15 if case in KINDS else 0.20
        checks = {}
        if method == "causcf" or (method == "discontinuity" and "exit" in case):
            checks[f"bias within {limit:.0%}"] = abs(row["bias"]) <= limit
        if method == "causcf" and case in KINDS:
            checks["top 10 at 88% of the reachable best"] = row["top"] >= 0.88
            checks["root PEHE under 0.75"] = row["pehe"] < 0.75
            checks["p_control within 5%"] = abs(row["p_control"]) <= 0.05
        missed += [f"{method}, {case}: {name}" for name, met in checks.items() if not met]
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    path = parser.parse_args().results
    path.touch()
    done = {json.loads(line)[0]["seed"] for line in path.read_text().splitlines()}

    # One feed to a core is quicker than all cores on each feed in turn.
    os.environ.update(
        dict.fromkeys(["OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")
    )
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 4), maxtasksperchild=4) as pool:
        for rows in pool.imap_unordered(measure, [feed for feed in plan() if feed["seed"] not in done]):
            with path.open("a") as results:
                print(json.dumps(rows), file=results)

    rows = [row for line in path.read_text().splitlines() for row in json.loads(line)]
    groups = summarise(pd.DataFrame(rows)).groupby(["case", "method"])
    means = groups.mean()
    table = means.assign(feeds=groups.size(), bias_error=groups["bias"].sem())
    print(table[["feeds", "bias", "bias_error", "top", "pehe", "p_control"]].round(3).to_string(na_rep=""))
    missed = missed_targets(means)
    print(*(f"Missed: {target}" for target in missed), sep="\n")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
