"""`causcf compare`: the CausCF paper's Tables 4 and 5, for any job."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from causcf import stages
from causcf_core import locks, progress, roles
from causcf_core.errors import InputError, RunError, suggest
from causcf_core.settings import Job
from trainer.models import MODELS

if TYPE_CHECKING:
    from causcf.comparison.results import Comparison

FORMULAS = ("statistic", "snips")  # which estimate only the average effect, and need no training
NAMES = (*FORMULAS, *reversed(MODELS))  # ours last, as in the paper


def compare(
    job: stages.JobFile,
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
    if roles.read_placement():
        raise InputError(
            "TF_CONFIG starts a cluster for one run. Train each model on it, then unset it to compare."
        )
    stages.prepare_if_changed(job)
    failures = {}
    for name in (name for name in names if name in MODELS):
        progress.say(f"Model: {name}")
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
    _report(job, settings, comparison)
    return comparison


def _report(job_file: stages.JobFile, job: Job, comparison: "Comparison") -> None:
    """The tables join the report of the job's own model, or else stand alone."""
    from causcf.evaluation import outputs
    from causcf.report.feed import write_report

    if any(row.name == job.train.model for row in comparison.effects) and not outputs.is_current(job):
        stages.evaluate(job_file)
        return
    metrics = None
    with contextlib.suppress(InputError):
        metrics = outputs.read_metrics(job)
    write_report(
        job, metrics if metrics and metrics.records_fingerprint == comparison.records_fingerprint else None
    )
    progress.say(f"The report is {outputs.report_path(job)}")


def _choose(models: str | Sequence[str] | None) -> list[str]:
    if models is None:
        return list(NAMES)
    given = models.split(",") if isinstance(models, str) else models
    names = list(dict.fromkeys(name.strip().lower() for name in given if name.strip()))
    for name in names or [""]:
        if name not in NAMES:
            raise InputError(f"There is no model named {name!r}. {suggest(name, NAMES)}")
    return names
