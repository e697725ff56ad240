"""The command line: a thin layer over the Python API. Importing it loads neither TensorFlow nor Beam."""

import inspect
import os
import signal
import sys
from typing import Annotated, Any

import typer

import causcf
from causcf.datasets.feed.settings import Feed
from causcf_core import roles
from causcf_core.errors import exit_code

app = typer.Typer(
    help="Measure what recommendations cause, and rank by it, without an A/B test.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Job = Annotated[str, typer.Argument(help="The job file.")]
Model = Annotated[str | None, typer.Option(help="causcf or causcf-paper. Default: the job file's.")]
Workers = Annotated[int | None, typer.Option(help="Train on a local cluster with this many workers.")]
Servers = Annotated[int | None, typer.Option(help="Parameter servers of the local cluster.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard an unfinished run instead of resuming it.")]
OpenPorts = Annotated[
    bool, typer.Option("--open-ports", help="Go ahead where no private network namespace can hide the ports.")
]


@app.command()
def demo(
    data: Annotated[str, typer.Option(help="feed (simulated) or completejourney (real).")] = "feed",
    out: Annotated[str | None, typer.Option(help="Where to write. Default: causcf-demo/DATA.")] = None,
) -> None:
    """Write example logs and run the whole job on a local cluster."""
    print(causcf.demo(data, out))


@app.command()
def run(
    job: Job,
    workers: Workers = None,
    ps: Servers = None,
    restart: Restart = False,
    open_ports: OpenPorts = False,
) -> None:
    """Prepare, train and evaluate, skipping what is up to date."""
    print(causcf.run(job, workers, ps, restart, open_ports).summary)


@app.command(context_settings={"allow_extra_args": True}, options_metavar="[OPTIONS] [-- BEAM_FLAGS]")
def prepare(job: Job, context: typer.Context, open_ports: OpenPorts = False) -> None:
    """Join the logs into TFRecords. Flags after -- go to Apache Beam."""
    causcf.prepare(job, context.args, open_ports)


@app.command()
def rdd(job: Job) -> None:
    """Measure the feed's effect by regression discontinuity."""
    print(causcf.rdd(job).summary)


@app.command()
def train(
    job: Job,
    model: Model = None,
    workers: Workers = None,
    ps: Servers = None,
    restart: Restart = False,
    open_ports: OpenPorts = False,
) -> None:
    """Train a model and export it. With TF_CONFIG set, play that role."""
    print(causcf.train(job, model, workers, ps, restart, open_ports))


@app.command()
def evaluate(
    job: Job,
    model: Model = None,
    by: Annotated[list[str] | None, typer.Option(help="A column to give effects by. Default: all.")] = None,
) -> None:
    """Write the metrics and the report."""
    print(causcf.evaluate(job, model, by).summary)


@app.command()
def score(
    job: Job,
    out: Annotated[str, typer.Option(help="The .parquet or .csv file to write.")],
    pairs: Annotated[str | None, typer.Option(help="A table of user_id and item_id to score.")] = None,
    top: Annotated[int | None, typer.Option(help="Give each user's best N items by effect.")] = None,
    candidates: Annotated[
        str | None, typer.Option(help="With --top: a table of item_id, or of user_id and item_id.")
    ] = None,
    model: Model = None,
) -> None:
    """Write the effects of given pairs, or each user's top N."""
    causcf.score(job, pairs, top, candidates, model, out)


def simulate(folder: str, **settings: Any) -> None:
    """Write a simulated feed's logs, job file and true effects."""
    print(causcf.simulate(folder, **settings))


def _simulate_signature() -> inspect.Signature:
    """One option for each of the simulator's settings."""
    kind = inspect.Parameter.KEYWORD_ONLY
    folder = inspect.Parameter(
        "folder", kind, annotation=Annotated[str, typer.Argument(help="Where to write.")]
    )
    options = [
        inspect.Parameter(
            name,
            kind,
            default=typer.Option(field.default, help=field.description),
            annotation=field.annotation,
        )
        for name, field in Feed.model_fields.items()
    ]
    return inspect.Signature([folder, *options])


simulate.__signature__ = _simulate_signature()  # type: ignore[attr-defined]
app.command()(simulate)


def main() -> None:
    # Ending by exception lets each stage remove its partial files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        code = exit_code(lambda: app(prog_name="causcf"))
    except SystemExit as finished:
        code = int(finished.code or 0)
    (roles.leave if os.environ.get("TF_CONFIG") else sys.exit)(code)
