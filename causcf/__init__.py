"""Measure what recommendations cause, and rank by it. Each verb takes a job file's path, like its command."""

from causcf.cluster import cancel, logs, status, submit
from causcf.examples import demo, simulate
from causcf.scoring import score
from causcf.serving import serve
from causcf.stages import evaluate, prepare, rdd, run, train
from causcf_core.errors import InputError, RunError

__all__ = [
    "InputError",
    "RunError",
    "cancel",
    "demo",
    "evaluate",
    "logs",
    "prepare",
    "rdd",
    "run",
    "score",
    "serve",
    "simulate",
    "status",
    "submit",
    "train",
]
