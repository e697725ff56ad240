"""The Beam graph that wires the steps of the join together.

A step runs once for each task or bucket. It fills in a `Tally`, and returns keyed names of spill files.
The tallies are added up and judged in one place, and the next step waits for that verdict.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from pipelines.catalog import build_catalog
from pipelines.context import Context
from pipelines.days import choose_test_days
from pipelines.labels import label_sessions
from pipelines.plan import ReadTask
from pipelines.reading import read_logs
from pipelines.sessions import assemble_sessions
from pipelines.spill import Buckets, Slice, portion_slices, scatter_again
from pipelines.tally import Tally
from pipelines.writing import fix_layout, write_result, write_shards

Step = Callable[..., Iterable[tuple[int, Any]] | None]


def join_logs(pipeline: beam.Pipeline, tasks: Sequence[ReadTask], context: Context) -> None:
    def run(step: Step, groups: beam.PCollection, *sides: AsSingleton) -> Any:
        work = beam.FlatMap(_run_step, step, context, *sides)
        return groups | step.__name__ >> work.with_outputs("tally", "by_session", main="onward")

    def judge(verdict: Callable[..., Any], done: Any, *sides: AsSingleton) -> AsSingleton:
        total = (
            done.tally | f"Add for {verdict.__name__}" >> beam.CombineGlobally(_AddUp()).without_defaults()
        )
        return AsSingleton(total | verdict.__name__ >> beam.Map(_run_verdict, verdict, context, *sides))

    # Numbered keys, since the random ones of `Reshuffle` can leave one of a few workers most of the tasks.
    planned = pipeline | "Plan" >> beam.Create(list(enumerate(tasks)), reshuffle=False)
    read = run(read_logs, planned | "Spread tasks" >> beam.GroupByKey())
    catalog = judge(build_catalog, read)

    assembled = run(assemble_sessions, group_slices("session", read.by_session, context.buckets), catalog)
    days = judge(choose_test_days, assembled, catalog)

    by_user = (read.onward, assembled.onward) | beam.Flatten()
    labelled = run(label_sessions, group_slices("user", by_user, context.buckets), catalog, days)
    layout = judge(fix_layout, labelled, catalog, days)

    written = run(write_shards, labelled.onward | "Spread buckets" >> beam.GroupByKey(), layout)
    judge(write_result, written, layout)


def group_slices(name: str, slices: beam.PCollection, buckets: Buckets) -> beam.PCollection:
    """From the output of `Buckets.scatter` to each bucket's number with its slices."""
    for stride in buckets.strides[1:]:
        label = f"by {name}, stride {stride}"
        slices = (
            slices
            | f"Group {label}" >> beam.GroupByKey()
            | f"Portion {label}" >> beam.FlatMapTuple(portion_slices)
            | f"Spread {label}" >> beam.Reshuffle()
            | f"Scatter {label}" >> beam.FlatMap(scatter_again, buckets, stride)
        )
    return slices | f"Group by {name}" >> beam.GroupByKey()


def _run_step(group: tuple[int, Iterable[Any]], step: Step, context: Context, *sides: Any) -> Iterator[Any]:
    tally = Tally()
    with context.workspace.task():
        outputs = list(step(group[0], list(group[1]), tally, context, *sides) or ())
    for key, value in outputs:
        by_session = isinstance(value, Slice) and value.key == "session_id"
        yield TaggedOutput("by_session", (key, value)) if by_session else (key, value)
    yield TaggedOutput("tally", tally)


def _run_verdict(total: Tally, verdict: Callable[..., Any], context: Context, *sides: Any) -> Any:
    with context.workspace.task():
        return verdict(total, context, *sides)


class _AddUp(beam.CombineFn):
    """`sum` as a combiner would hold many tallies before adding them."""

    def create_accumulator(self) -> Tally:
        return Tally()

    def add_input(self, total: Tally, tally: Tally) -> Tally:
        return total + tally

    def merge_accumulators(self, totals: Iterable[Tally]) -> Tally:
        return sum(totals, Tally())

    def extract_output(self, total: Tally) -> Tally:
        return total
