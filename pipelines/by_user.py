"""A Beam map over buckets of users, for work that needs each user's rows of several tables together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from causcf_core import files
from causcf_core.tables.formats import BATCH_CELLS
from pipelines.graph import group_slices
from pipelines.spill import Buckets, Slice, coalesce, gather

Read = Callable[[], Iterable[pa.Table]]  # some rows of a table, which has a `user_id` column
Work = Callable[[int, Mapping[str, pa.Table]], None]  # a bucket's number, and its rows of each table with any


def map_buckets(
    pipeline: beam.Pipeline, tables: Mapping[str, Sequence[Read]], work: Work, buckets: Buckets
) -> None:
    """Runs the pipeline. A runner may repeat a bucket's `work`."""
    done = buckets.workspace.scratch("done")
    reads = [(table, read) for table, parts in tables.items() for read in parts]
    slices = (
        pipeline
        | "Plan" >> beam.Create(list(enumerate(reads)), reshuffle=False)
        | "Spread reads" >> beam.GroupByKey()
        | "Scatter" >> beam.FlatMap(_scatter, buckets)
    )
    _ = (
        group_slices("user", slices, buckets)
        | "Work" >> beam.Map(_work, work, buckets)
        | "Count" >> beam.CombineGlobally(sum)
        | "Finish" >> beam.Map(lambda _: files.write_atomic(done, ""))
    )
    buckets.workspace.execute(pipeline, done)


def _scatter(task: tuple[int, Iterable[Any]], buckets: Buckets) -> Iterator[tuple[int, Slice]]:
    number, ((table, read),) = task
    with buckets.workspace.task():
        names = enumerate(coalesce(read(), BATCH_CELLS))
        found = [buckets.scatter(rows, table, "user_id", f"{number:06}-{at:04}") for at, rows in names]
    return (keyed for slices in found for keyed in slices)


def _work(group: tuple[int, Iterable[Slice]], work: Work, buckets: Buckets) -> int:
    bucket, slices = group[0], list(group[1])
    with buckets.workspace.task():
        work(bucket, {table: gather(slices, table) for table in {piece.table for piece in slices}})
    return 1
