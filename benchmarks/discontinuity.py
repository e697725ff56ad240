"""Bias, coverage and verdicts of the regression discontinuity, on simulated feeds with known effects.

    python benchmarks/discontinuity.py

Seeds from 4000 are for this report alone. Sessions are built in memory, which a test shows to equal the
path through `prepare`. Exits 1 if a target is missed.
"""

import argparse
import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causcf.datasets.feed import Feed, Visits, draw_visits
from causcf.datasets.feed.sessions import buying, to_sessions
from causcf.datasets.feed.truth import Truth
from causcf.datasets.feed.visits import mislog
from causcf.evaluation.rdd import LeaveRows, measure
from causcf.evaluation.rdd_result import Discontinuity

KINDS = ("added", "log-odds")
SMALL = {"sessions": 20_000, "users": 5_000}
SMALL_FEEDS = 100
FEEDS_PER_DELAY = 6
FEEDS_FOR_VERDICTS = 10
FAULTS = {
    "logged 0-4 slots late": {"prefetch": 4},
    "logged 1 slot late": {"leave_error": 1},
    "15% of buyers' rows lost": {"lost_buyer_leaves": 0.15},
}


@dataclass(frozen=True)
class Run:
    result: Discontinuity
    truth: float


class Table:
    def __init__(self) -> None:
        self.misses = 0
        print("| Effects | Measure | Result | Target | |\n|---|---|---|---|---|")

    def row(self, kind: str, name: str, result: str, target: str = "", met: bool = True) -> None:
        self.misses += not met
        status = "" if not target else "met" if met else "MISSED"
        print(f"| {kind} | {name} | {result} | {target} | {status} |", flush=True)

    def bias(self, kind: str, name: str, runs: list[Run], limit: float | None = None) -> None:
        truth = np.array([run.truth for run in runs])
        figures = [(r.result.effect, r.result.paper_effect, r.result.fixed_effects.value) for r in runs]
        errors = (np.array(figures) - truth[:, None]) / truth.mean()
        own, paper, fixed = errors.mean(axis=0)
        noise = errors[:, 0].std(ddof=1) / len(runs) ** 0.5
        result = f"{own:+.1%} ± {noise:.1%} (paper's {paper:+.0%}, fixed effects {fixed:+.0%})"
        target = (f"within {limit:.0%}", abs(own) < limit) if limit else ()
        self.row(kind, f"Bias, {name}", result, *target)

    def share(self, kind: str, name: str, count: int, total: int, least: float = 0, most: float = 1) -> None:
        target = f"at least {least:.0%}" if least else f"at most {most:.0%}"
        self.row(kind, name, f"{count} of {total}", target, least <= count / total <= most)


def estimate(chunks: list[Visits]) -> Discontinuity:
    shards = [to_sessions(visits) for visits in chunks]
    return measure(lambda: shards, LeaveRows(buying(chunks, True), buying(chunks, False)))


def run(feed: Feed, chunks: list[Visits] | None = None) -> Run:
    chunks, truth = chunks or list(draw_visits(feed)), Truth(feed)
    for visits in chunks:
        truth.add(visits)
    return Run(estimate(chunks), truth.averages()["margin_effect"])


def verdicts(runs: list[Run]) -> Counter[str]:
    return Counter(run.result.verdict for run in runs)


def small_feeds(table: Table, kind: str, seeds: Iterator[int]) -> None:
    runs = [run(Feed(seed=next(seeds), effect_kind=kind, **SMALL)) for _ in range(SMALL_FEEDS)]
    table.bias(kind, f"{len(runs)} feeds of 1.2M pairs", runs, 0.1)
    covered = sum(run.result.low <= run.truth <= run.result.high for run in runs)
    table.share(kind, "The 95% interval covers the truth", covered, len(runs), least=0.9)
    width = sum(run.result.error for run in runs) / sum(run.result.paper.error for run in runs)
    table.row(kind, "Its width against the paper's", f"{width:.2f}x", "at most 1.5x", width <= 1.5)
    table.share(kind, "`suspect`, sound 1.2M feeds", verdicts(runs)["suspect"], len(runs), most=0.1)


def large_feeds(table: Table, kind: str, seeds: Iterator[int]) -> None:
    sound, caught = [], Counter[str]()
    for seed in itertools.islice(seeds, FEEDS_FOR_VERDICTS):
        feed = Feed(seed=seed, effect_kind=kind)
        chunks = list(draw_visits(feed))
        sound.append(run(feed, chunks))
        for name, fault in FAULTS.items():
            faulty = [mislog(visits, feed.model_copy(update=fault)) for visits in chunks]
            caught[name] += estimate(faulty).verdict == "suspect"
    table.bias(kind, f"{len(sound)} feeds of 7.2M pairs", sound)
    for name in FAULTS:
        table.share(kind, f"`suspect`, {name}", caught[name], FEEDS_FOR_VERDICTS, least=0.9)

    for delay in 0, 3, 8:
        feeds = (Feed(seed=seed, effect_kind=kind, found_exit=0.1, found_delay=delay) for seed in seeds)
        runs = [run(feed) for feed in itertools.islice(feeds, FEEDS_PER_DELAY)]
        table.bias(kind, f"{len(runs)} feeds with exits {delay} slots after a find", runs, 0.2)
        sound += runs
    table.share(kind, "`suspect`, all sound 7.2M feeds", verdicts(sound)["suspect"], len(sound), most=0.1)
    table.share(kind, "`trusted`, all sound 7.2M feeds", verdicts(sound)["trusted"], len(sound), least=0.51)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=4000)
    seeds = itertools.count(parser.parse_args().first_seed)
    table = Table()
    for kind in KINDS:
        small_feeds(table, kind, seeds)
        large_feeds(table, kind, seeds)
    print(f"\n± is one standard error over feeds. {time.process_time():.0f} s of CPU.")
    return int(table.misses > 0)


if __name__ == "__main__":
    sys.exit(main())
