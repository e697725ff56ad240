"""`causcf compare`: the CausCF paper's Tables 4 and 5, for any job."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from causcf import stages
from causcf_core import locks, progress
from causcf_core.errors import InputError, RunError, suggest
from trainer.models import MODELS

if TYPE_CHECKING:
    from causcf.comparison.results import Comparison

FORMULAS = ("statistic", "snips")  # which estimate only the average effect, and need no training
NAMES = (*FORMULAS, *reversed(MODELS))  # ours last, as in the paper


def compare(
    job: str | os.PathLike[str],
    models: str | Sequence[str] | None = None,
    workers: int | None = None,
    ps: int | None = None,
    restart: bool = False,
    open_ports: bool = False,
) -> "Comparison":
    """Prepares and trains what is not up to date, and writes `comparison.json` and the report.

    `models` are names, in a list or separated by commas; the default is all. A model that fails to train is
    named in the result's `failures`, and the rest go on.
    """
    names, settings = _choose(models), stages.open_job(job)
    stages.prepare_if_changed(job)
    failures = {}
    for name in (name for name in names if name in MODELS):
        try:
            stages.train_if_changed(job, name, workers, ps, restart, open_ports)
        except RunError as error:
            failures[name] = str(error)
            progress.say(f"{name} failed: {error}")

    from causcf.comparison.measuring import measure
    from causcf.comparison.results import write_comparison

    with locks.hold(settings.output, "records", shared=True):
        comparison = measure(settings, [name for name in names if name not in failures], failures)
        write_comparison(settings, comparison)
    stages.report(job, may_evaluate=any(row.name == settings.train.model for row in comparison.effects))
    return comparison


def _choose(models: str | Sequence[str] | None) -> list[str]:
    if models is None:
        return list(NAMES)
    given = models.split(",") if isinstance(models, str) else models
    names = list(dict.fromkeys(name.strip().lower() for name in given if name.strip()))
    for name in names or [""]:
        if name not in NAMES:
            raise InputError(f"There is no model named {name!r}. {suggest(name, NAMES)}")
    return names
