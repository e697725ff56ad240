"""Where `evaluate` writes, and whether what lies there is up to date. Quick to import."""

import hashlib
import posixpath

import pydantic

from causcf.evaluation.metrics import FORMAT_VERSION, Export, Metrics
from causcf_core import exports, files
from causcf_core.errors import InputError
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import Job


def metrics_path(job: Job) -> str:
    return files.join(job.output, "metrics.json")


def report_path(job: Job) -> str:
    return files.join(job.output, "report.html")


def read_metrics(job: Job) -> Metrics:
    try:
        return Metrics.model_validate_json(files.read_bytes(metrics_path(job)))
    except (OSError, pydantic.ValidationError):
        raise InputError(f"{metrics_path(job)} is missing or damaged. Run `causcf evaluate`.") from None


def identify(export: str) -> Export:
    card = exports.read_card(export)
    digest = hashlib.sha256(card.model_dump_json().encode()).hexdigest()
    return Export(model=card.model, version=int(posixpath.basename(export)), digest=digest)


def is_current(job: Job) -> bool:
    """Whether the outputs are all there, and describe the present records and the model's latest export."""
    try:
        metrics = read_metrics(job)
        return (
            metrics.format_version == FORMAT_VERSION
            and metrics.records_fingerprint == read_manifest(job.records).fingerprint
            and metrics.export == identify(exports.latest_export(job, job.train.model))
            and all(map(files.exists, (report_path(job), files.join(job.output, "rdd.json"))))
        )
    except InputError:
        return False
