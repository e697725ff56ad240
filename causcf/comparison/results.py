"""What `comparison.json` holds. Null means not estimable. Effects are in the units of `terms.outcome`."""

import contextlib
from typing import TYPE_CHECKING

import pydantic

from causcf.comparison.tables import as_frame, as_text, effect_table, ranking_table
from causcf.evaluation import outputs
from causcf.evaluation.metrics import Export, TopN
from causcf.evaluation.rdd_result import Figures
from causcf.evaluation.terms import Terms
from causcf_core import exports, files
from causcf_core.errors import InputError
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import Job
from causcf_core.statistics.jackknife import Estimate

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


class Average(Figures, frozen=True):
    """On the training days or the held-out days."""

    effect: Estimate | None
    error: Estimate | None = None  # less the discontinuity's: Equation 15, with its sign
    error_at_margin: Estimate | None = None  # the same, on the discontinuity's own slots


class EffectRow(Figures, frozen=True):
    """A row of Table 4."""

    name: str
    within_sample: Average
    out_of_sample: Average


class RankingRow(Figures, frozen=True):
    """A row of Table 5, on the held-out days."""

    name: str
    top_n: tuple[TopN, ...]
    behind_reference: Estimate | None = None  # SNIPS uplift at 10, less the reference's, on the same users
    top_third: Estimate | None = None  # the discontinuity among the third of pairs that it ranks highest


class Training(Figures, frozen=True):
    export: Export
    epochs: int
    best_epoch: int
    seconds: float  # in training steps
    caveat: str | None = None


class Comparison(Figures, frozen=True):
    format_version: int = FORMAT_VERSION
    records_fingerprint: str
    terms: Terms
    has_positions: bool
    verdict: str | None  # the discontinuity's, if it has an estimate
    reference: str | None  # the model that the others' rankings are set against
    effects: tuple[EffectRow, ...]
    rankings: tuple[RankingRow, ...]
    training: tuple[Training, ...]
    failures: dict[str, str]

    @property
    def summary(self) -> str:
        """Both tables, as text."""
        return as_text(self)

    def frames(self) -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """Tables 4 and 5 by model, with `value`, `error`, `low` and `high` under each column."""
        return as_frame(effect_table(self)), as_frame(ranking_table(self))


def _path(job: Job) -> str:
    return files.join(job.output, "comparison.json")


def write_comparison(job: Job, comparison: Comparison) -> None:
    files.write_atomic(_path(job), comparison.model_dump_json(indent=1))


def current_comparison(job: Job) -> Comparison | None:
    """The last one, unless a later causcf wrote it, or the records or any of its models have changed."""
    with contextlib.suppress(OSError, pydantic.ValidationError, InputError):
        comparison = Comparison.model_validate_json(files.read_bytes(_path(job)))
        if comparison.format_version > FORMAT_VERSION:
            return None
        compared = [training.export for training in comparison.training]
        latest = [outputs.identify(exports.latest_export(job, export.model)) for export in compared]
        if compared == latest and comparison.records_fingerprint == read_manifest(job.records).fingerprint:
            return comparison
    return None
