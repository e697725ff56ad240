"""`causcf prepare`: from raw logs to records."""

from collections.abc import Sequence

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.progress import say
from causcf_core.records.manifest import Manifest
from causcf_core.settings import Job
from causcf_core.tables import fingerprint
from pipelines.plan import Sizes, count_buckets, level_column, open_logs, plan_reading
from pipelines.runner import local_workers, make_pipeline
from pipelines.workspace import Workspace

_MOST_WARNINGS = 10


def prepare(job: Job, beam_flags: Sequence[str] = (), sizes: Sizes | None = None) -> Manifest:
    """Replaces `job.records` if it succeeds, and leaves them as they were if it does not."""
    sizes = sizes or Sizes()
    inputs = fingerprint(job.logs)
    sources = open_logs(job.logs)
    pipeline = make_pipeline(beam_flags)

    # These import Beam, which a job with a missing file or column should not have to wait for.
    from pipelines.context import Context
    from pipelines.graph import join_logs
    from pipelines.spill import Buckets
    from pipelines.writing import RESULT, Result

    workspace = Workspace.under(job.output, job.records)
    context = Context(
        logs=job.logs,
        sizes=sizes,
        workspace=workspace,
        buckets=Buckets(
            workspace,
            sizes.buckets or count_buckets(job.logs, sources, local_workers(beam_flags)),
            sizes.fan_out,
        ),
        fingerprint=inputs,
        level=level_column(job.logs, sources),
        features={name: source.features for name, source in sources.items()},
        untyped=frozenset(name for source in sources.values() for name in source.untyped),
    )
    join_logs(pipeline, plan_reading(sources, sizes.task_cells), context)

    workspace.begin()
    try:
        try:
            workspace.execute(pipeline, workspace.scratch(RESULT))
        except InputError:
            workspace.publish_rejected()
            raise
        result = Result.model_validate_json(files.read_bytes(workspace.scratch(RESULT)))
        workspace.publish(result.manifest)
    finally:
        workspace.clean_up()
    for warning in result.warnings[:_MOST_WARNINGS]:
        say(warning)
    return result.manifest
