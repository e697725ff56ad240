"""`causcf simulate` and `causcf demo`: logs to try the product on."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import pydantic

from causcf import stages
from causcf_core import files, progress
from causcf_core.errors import InputError, suggest
from causcf_core.sections import explain

DEMOS = ("feed", "completejourney", "split")
_MARKER = ".causcf-example"
_TABLES = ("exposures", "leaves", "purchases", "users", "items", "truth", "logs", "experiment")
_WRITTEN = ("job.toml", "study.toml", "truth.json", *(f"{table}.parquet" for table in _TABLES))


def simulate(folder: str | os.PathLike[str], **settings: Any) -> str:
    """Writes a simulated feed's logs, true effects and job file, and returns the job file's path.

    `settings` are the fields of `causcf.datasets.feed.Feed`.
    """
    from causcf.datasets import feed

    try:
        chosen = feed.Feed(**settings)
    except pydantic.ValidationError as error:
        raise InputError(explain(error, "simulate")) from None
    with claim_folder(os.fspath(folder)):
        return feed.simulate(folder, chosen)


def demo(data: str = "feed", out: str | os.PathLike[str] | None = None) -> str:
    """Writes example logs, runs the whole job on a local cluster, and returns the findings as text."""
    from causcf.datasets import completejourney, feed
    from deploy import namespace

    if data not in DEMOS:
        raise InputError(f"There is no demo named {data!r}. {suggest(data, DEMOS)}")
    folder = os.fspath(out or files.join("causcf-demo", data))
    progress.say(f"Writing logs to {folder}")
    if data == "split":
        return _split_demo(folder)
    with claim_folder(folder):
        job = feed.simulate(folder, feed.DEMO) if data == "feed" else completejourney.write_logs(folder)

    workers: int | None = 2
    if reason := namespace.obstacle(folder):
        progress.say(f"Training in one process, as a cluster's ports could not be kept private ({reason}).")
        workers = None
    metrics = stages.run(job, workers, restart=True)

    effects = {"Naive (seen less unseen)": metrics.naive_effect}
    if data == "feed":
        effects["Regression discontinuity"] = metrics.rdd.effect
    effects["Estimated by the model"] = metrics.model_effect
    if data == "feed":
        effects["True"] = json.loads(files.read_bytes(files.join(folder, "truth.json")))["test_effect"]
    lines = [f"  {name:<26}{effect:+.4f}" for name, effect in effects.items() if effect is not None]
    return "\n".join([metrics.summary, "", "What showing an item adds to its chance of a purchase:", *lines])


def _split_demo(folder: str) -> str:
    """One study whose assumptions hold, and in folders beside its files, one that breaks each of them."""
    from causcf.datasets import proxy_study
    from causcf.split_treatment import split

    lines = [f"  {'Study':<22}{'Naive':>8}{'Estimated':>11}{'True':>8}{'Rank correlation':>18}  Experiment"]
    summaries: list[str] = []
    for name, population in proxy_study.DEMOS.items():
        place = files.join(folder, name) if summaries else folder
        with claim_folder(place):
            study = proxy_study.simulate(place, population)
        result = split(study)
        assert result.validation
        true, correlation = proxy_study.against_truth(place, "intervention_effect")
        summaries.append(result.summary)
        figures = f"{result.naive:>+8.3f}{result.ate:>+11.3f}{true:>+8.3f}{correlation:>+18.2f}"
        lines.append(f"  {name:<22}{figures}  {result.validation.verdict}")
    heading = "The proxy's average effect, and how well the ranking follows the intervention's true effect:"
    return "\n".join([summaries[0], "", heading, *lines])


@contextlib.contextmanager
def claim_folder(folder: str) -> Iterator[None]:
    """Replaces example logs only if they are as we wrote them, since a user's own have the same names."""
    marker = files.join(folder, _MARKER)

    def stamps() -> dict[str, str]:
        found = (
            files.info(files.join(folder, name)) for name in files.list_names(folder) if name in _WRITTEN
        )
        return {entry.base_name: f"{entry.base_name} {entry.size} {entry.mtime_ns}" for entry in found}

    try:
        files.make_folder(folder)
        ours, present = (
            files.read_bytes(marker).decode().splitlines() if files.exists(marker) else [],
            stamps(),
        )
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}") from None
    if theirs := [name for name, stamp in present.items() if stamp not in ours]:
        raise InputError(
            f"{files.join(folder, theirs[0])} would be overwritten. Remove it, or choose another folder."
        )
    for name in present:
        files.remove(files.join(folder, name))
    try:
        yield
    finally:
        files.write_atomic(marker, "\n".join(stamps().values()))
