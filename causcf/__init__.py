"""Measure what recommendations cause, and rank by it. Each verb takes a job file's path, like its command."""

from causcf.cluster import cancel, logs, status, submit
from causcf.comparison import compare
from causcf.examples import demo, simulate
from causcf.importing import import_xing
from causcf.scoring import score
from causcf.serving import serve
from causcf.split_treatment import rank_people, split
from causcf.stages import evaluate, prepare, rdd, run, train
from causcf_core.errors import InputError, RunError

__all__ = [
    "InputError",
    "RunError",
    "cancel",
    "compare",
    "demo",
    "evaluate",
    "import_xing",
    "logs",
    "prepare",
    "rank_people",
    "rdd",
    "run",
    "score",
    "serve",
    "simulate",
    "split",
    "status",
    "submit",
    "train",
]
