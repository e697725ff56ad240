"""The Beam graph that wires the steps of the join together."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from pipelines import labels, reading
from pipelines.catalog import build_catalog, merge_ids
from pipelines.checks import choose_test_from
from pipelines.context import Context
from pipelines.plan import ReadTask
from pipelines.sessions import assemble_sessions
from pipelines.spill import GroupByBucket
from pipelines.tally import Fold
from pipelines.writing import fix_layout, write_result, write_shards


def join_logs(pipeline: beam.Pipeline, tasks: Sequence[ReadTask], context: Context) -> None:
    """Each step's main output is its `Tally`, and the next step waits for the verdict on their sum."""

    def each(step: Callable[..., Iterator[Any]], outputs: Sequence[str], *sides: Any) -> beam.PTransform:
        return step.__name__ >> beam.FlatMap(_run_each, step, context, *sides).with_outputs(
            *outputs, main="tally"
        )

    def once(step: Callable[..., Any], *sides: Any) -> beam.PTransform:
        return step.__name__ >> beam.Map(_run_once, step, context, *sides)

    numbered = pipeline | "Plan" >> beam.Create(list(enumerate(tasks)), reshuffle=False)
    read = _spread("tasks", numbered) | each(reading.read_logs, reading.OUTPUTS)
    served = AsSingleton(read.served | "Merge served items" >> beam.CombineGlobally(Fold(merge_ids)))
    built = _total("read", read.tally) | once(build_catalog, served, AsIter(read.item_files))
    catalog = AsSingleton(built)

    by_session = read.by_session | "Group by session" >> GroupByBucket(context.buckets)
    assembled = by_session | each(assemble_sessions, ["by_user"], catalog)
    so_far = _total("sessions", assembled.tally, built | beam.Map(operator.attrgetter("tally")))
    test_from = AsSingleton(so_far | once(choose_test_from))

    by_user = (
        (read.by_user, assembled.by_user) | beam.Flatten() | "Group by user" >> GroupByBucket(context.buckets)
    )
    labelled = by_user | each(labels.label_sessions, labels.OUTPUTS, catalog, test_from)
    arms, sample = (AsSingleton(_total(name, labelled[name])) for name in ("arms", "sample"))
    layout = AsSingleton(
        _total("pairs", labelled.tally, so_far) | once(fix_layout, catalog, test_from, arms, sample)
    )

    written = _spread("buckets", labelled.labelled) | each(write_shards, ["shards"], layout)
    _ = _total("written", written.tally) | once(write_result, layout, test_from, AsIter(written.shards))


def _spread(name: str, numbered: beam.PCollection) -> beam.PCollection:
    """Like `Reshuffle`, whose random keys would leave one of a few workers with most of the tasks."""
    grouped = numbered | f"Spread {name}" >> beam.GroupByKey()
    return grouped | f"Take {name}" >> beam.FlatMap(operator.itemgetter(1))


def _total(name: str, *parts: beam.PCollection) -> beam.PCollection:
    merged = parts[0] if len(parts) == 1 else parts | f"Collect {name}" >> beam.Flatten()
    return merged | f"Add {name}" >> beam.CombineGlobally(Fold(operator.add))


def _run_each(element: Any, step: Callable[..., Iterator[Any]], context: Context, *sides: Any) -> list[Any]:
    with context.workspace.task():
        return list(step(element, context, *sides))


def _run_once(element: Any, step: Callable[..., Any], context: Context, *sides: Any) -> Any:
    with context.workspace.task():
        return step(element, context, *sides)
