"""`score --top --beam`: the same scoring, a bucket of users at a time, into a folder of part files."""

import dataclasses
import math
import posixpath
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from causcf.scoring.effects import JobScorer, Shelf
from causcf.scoring.output import suffix_of, write_scores
from causcf.scoring.request import Rows, open_rows
from causcf_core import files, progress
from causcf_core.errors import InputError
from causcf_core.features.history import read_days
from causcf_core.records.manifest import History
from causcf_core.records.shards import read_user_ids
from causcf_core.settings import Job
from causcf_core.tables import Source
from causcf_core.tables.source import empty_table
from pipelines.plan import Sizes, group_pieces
from pipelines.runner import local_workers, make_pipeline
from pipelines.scratch import Scratch
from pipelines.spill import Buckets

_SUCCESS = "_SUCCESS"
_OURS = re.compile(rf"part-\d+\.(csv|parquet)|{_SUCCESS}")
_USERS_PER_BUCKET = 100_000
_CANDIDATES_PER_BUCKET = 2_000_000
_SHARDS_PER_READ = 16

# Beam gives each thread its own copy of the work, and one loaded model serves them all.
_loaded: dict[str, tuple[JobScorer, Shelf | None]] = {}
_loading = threading.Lock()


def rank_on_beam(
    job: Job, count: int, candidates: "Rows | None", out: str, beam_flags: Sequence[str]
) -> None:
    suffix, out = suffix_of(out), files.resolve(out)
    _refuse_foreign_folder(out)
    listed = None if candidates is None else open_rows(job, candidates, "candidates")
    own = listed if listed and "user_id" in listed.names else None
    scorer, pipeline = JobScorer(job), make_pipeline(beam_flags)
    from pipelines.by_user import Read, map_buckets  # imports Beam

    users, shards = scorer.users, {} if own else scorer.shards()
    paths = list(shards)
    tables: dict[str, Sequence[Read]] = {
        "users": _reads(users.source, skip_unusable=True),
        "days": [partial(_read_days, path, users.history) for path in users.day_files if users.history],
        "visitors": [
            partial(_read_visitors, paths[start : start + _SHARDS_PER_READ])
            for start in range(0, len(paths), _SHARDS_PER_READ)
        ],
        "candidates": _reads(own),
    }
    people = max(_rows(users.source), sum(shard.users for shard in shards.values()))
    load, workers = (
        people / _USERS_PER_BUCKET + _rows(own) / _CANDIDATES_PER_BUCKET,
        local_workers(beam_flags),
    )

    # Beside the result, since files move only within a file system.
    folder, name = posixpath.split(out)
    scratch = Scratch(files.join(folder, f".{name}.spill"))
    work = _Ranking(scratch, scorer, count, None if own else listed, bool(own), suffix)
    scratch.begin()
    try:
        progress.say("Scoring on Beam.")
        map_buckets(
            pipeline, tables, work, Buckets(scratch, math.ceil(load / workers) * workers, Sizes.fan_out)
        )
        if not files.list_names(parts := scratch.scratch("parts")):
            raise empty_table(own.location if own else job.records, "candidates" if own else "users")
        files.write_atomic(files.join(parts, _SUCCESS), "")
        scratch.check_running()
        _refuse_foreign_folder(out)
        files.remove(out)
        files.move_folder(parts, out, last=_SUCCESS)
    finally:
        scratch.clean_up()
        _loaded.pop(scratch.run, None)


@dataclasses.dataclass(frozen=True)
class _Ranking:
    scratch: Scratch
    scorer: JobScorer
    count: int
    shared: Source | None  # the candidates of every user
    each_has_own: bool
    suffix: str

    def __call__(self, bucket: int, tables: Mapping[str, pa.Table]) -> None:
        with _loading:
            if self.scratch.run not in _loaded:
                shared = self.shared.read()["item_id"].combine_chunks() if self.shared else None
                shelf = None if self.each_has_own else self.scorer.shelf(shared)
                _loaded[self.scratch.run] = self.scorer, shelf
        scorer, shelf = _loaded[self.scratch.run]
        users = scorer.users.part(tables.get("users"), tables.get("days"))
        visitors = tables["visitors"]["user_id"].chunks if "visitors" in tables else []
        if shelf and (visitors or len(users.ids)):
            batches = scorer.top_of_shared(users, visitors, shelf, self.count)
        elif "candidates" in tables:
            batches = iter([scorer.top_of_own(users, tables["candidates"], self.count)])
        else:
            return
        write_scores(self.scratch.scratch("parts", f"part-{bucket:05}.{self.suffix}"), batches)


def _refuse_foreign_folder(out: str) -> None:
    """A folder is replaced whole, so it may hold only an earlier result."""
    entries = files.list_entries(out) if files.exists(out) and not files.info(out).is_file else []
    if foreign := [e.base_name for e in entries if not (e.is_file and _OURS.fullmatch(e.base_name))]:
        raise InputError(f"{out} holds {foreign[0]!r}, which would be lost. Choose another name for --out.")


def _rows(source: Source | None) -> int:
    return sum(piece.part.rows for piece in source.pieces) if source else 0


def _reads(source: Source | None, skip_unusable: bool = False) -> list[partial[Iterator[pa.Table]]]:
    groups = group_pieces(source, Sizes.task_cells) if source else []
    return [
        partial(dataclasses.replace(source, pieces=own).batches, skip_unusable) for own in groups if source
    ]


def _read_days(path: str, history: History) -> list[pa.Table]:
    return [read_days([path], history, latest=True)]


def _read_visitors(paths: list[str]) -> Iterator[pa.Table]:
    return (pa.table({"user_id": pc.unique(read_user_ids(path))}) for path in paths)
