"""The main job's stages. Each imports Beam or TensorFlow only once its input has been checked."""

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from causcf_core import exports, locks, progress, roles
from causcf_core.errors import InputError, raise_for_code
from causcf_core.records.manifest import Manifest, read_manifest, read_whole_manifest
from causcf_core.settings import Job, load_job
from causcf_core.training_state import claim
from trainer.models import check_name, yields_effect

if TYPE_CHECKING:
    from causcf.evaluation.metrics import Metrics
    from causcf.evaluation.rdd_result import Discontinuity

JobFile = str | os.PathLike[str]


def open_job(job: JobFile, model: str | None = None) -> Job:
    settings = load_job(job).with_model(model)
    check_name(settings.train.model)
    return settings


def run_privately(
    verb: str, job: JobFile, options: Sequence[str], beam_flags: Sequence[str], output: str
) -> None:
    """Runs a command whose Beam workers listen on every interface, where nothing else can reach them."""
    from deploy import namespace

    namespace.require("Omit --direct_running_mode", output)
    command = namespace.python("causcf", verb, os.fspath(job), *options, "--open-ports", "--", *beam_flags)
    raise_for_code(namespace.run(command), f"`{verb}` failed; see above.")


def prepare(job: JobFile, beam_flags: Sequence[str] = (), open_ports: bool = False) -> Manifest:
    """Joins the logs into TFRecords with Apache Beam, and returns their manifest."""
    settings = open_job(job)
    from pipelines.prepare import prepare
    from pipelines.runner import opens_ports

    if opens_ports(beam_flags) and not open_ports:
        run_privately("prepare", job, [], beam_flags, settings.output)
        return read_manifest(settings.records)

    progress.say("Joining the logs.")
    with locks.hold(settings.output, "records"):
        manifest = prepare(settings, beam_flags)
    counts = manifest.counts
    progress.say(
        f"Prepared {counts.sessions:,} sessions: {counts.pairs:,} pairs, "
        f"{counts.treated:,} treated, {counts.purchased:,} purchased."
    )
    return manifest


def rdd(job: JobFile) -> "Discontinuity":
    """Measures the feed's effect by regression discontinuity, writes `rdd.json` and returns its content."""
    settings = open_job(job)
    from causcf.evaluation.rdd import rdd

    with locks.hold(settings.output, "records", shared=True):
        return rdd(settings)


def train(
    job: JobFile,
    model: str | None = None,
    workers: int | None = None,
    ps: int | None = None,
    restart: bool = False,
    open_ports: bool = False,
) -> str:
    """Trains a model and returns the folder of its export.

    With `TF_CONFIG` set, this process plays that role. With `workers` or `ps` it starts a local cluster.
    Otherwise it trains alone. An unfinished run resumes, unless `restart` discards it.
    """
    settings = open_job(job, model)
    local_cluster = workers is not None or ps is not None
    if roles.read_placement():
        if local_cluster:
            raise InputError(
                "TF_CONFIG makes this process one role of a cluster, so omit --workers and --ps."
            )
        from trainer.task import play_role

        return play_role(settings, restart)

    if not local_cluster:
        with claim(settings, restart):
            return _train_alone(settings)

    from deploy.local import train_locally

    workers, ps = (1 if count is None else count for count in (workers, ps))
    train_locally(os.fspath(job), settings, workers, ps, restart, open_ports)
    return exports.latest_export(settings, settings.train.model)


def _train_alone(job: Job) -> str:
    try:
        from trainer import chief, executors
    except ImportError as error:
        if "Keras 3" not in str(error):
            raise
        raise InputError(
            "This process already uses Keras 3. Start another, and import causcf first."
        ) from None
    return chief.train(job, executors.InProcess())


def evaluate(job: JobFile, model: str | None = None, by: Sequence[str] | None = None) -> "Metrics":
    """Writes `rdd.json`, `metrics.json` and `report.html`, with effects by the columns `by`, or all."""
    settings = open_job(job, model)
    from causcf.evaluation.evaluate import evaluate
    from causcf.evaluation.outputs import report_path

    with locks.hold(settings.output, "records", shared=True):
        metrics = evaluate(settings, by)
    progress.say(f"The report is {report_path(settings)}")
    return metrics


def run(
    job: JobFile,
    workers: int | None = None,
    ps: int | None = None,
    restart: bool = False,
    open_ports: bool = False,
) -> "Metrics":
    """`prepare`, `train` and `evaluate`, less any stage whose inputs and settings have not changed."""
    settings = open_job(job)
    if not yields_effect(name := settings.train.model):
        raise InputError(f"{name} yields no effect to evaluate. Use `causcf train`, or `causcf compare`.")
    prepare_if_changed(job)
    train_if_changed(job, None, workers, ps, restart, open_ports)

    from causcf.evaluation import outputs

    if not outputs.is_current(settings):
        return evaluate(job)
    progress.say(f"The report is up to date: {outputs.report_path(settings)}")
    return outputs.read_metrics(settings)


def prepare_if_changed(job: JobFile) -> None:
    if (placement := roles.read_placement()) and placement.task.type != "chief":
        raise InputError("TF_CONFIG makes this process a worker or a server, so run `causcf train`.")
    if _records_are_current(open_job(job)):
        progress.say("The records are up to date.")
    else:
        prepare(job)


def train_if_changed(
    job: JobFile, model: str | None, workers: int | None, ps: int | None, restart: bool, open_ports: bool
) -> None:
    if _export_is_current(open_job(job, model)) and not restart:
        progress.say(f"{model or 'The model'} is up to date.")
    else:
        train(job, model, workers, ps, restart, open_ports)


def _records_are_current(job: Job) -> bool:
    from causcf_core.tables import fingerprint

    with contextlib.suppress(InputError):
        return read_whole_manifest(job.records).fingerprint == fingerprint(job.logs)
    return False


def _export_is_current(job: Job) -> bool:
    with contextlib.suppress(InputError):
        card = exports.read_card(exports.latest_export(job, job.train.model))
        same_records = card.records_fingerprint == read_manifest(job.records).fingerprint
        return same_records and card.settings == job.train.model_dump(mode="json")
    return False
