"""The commands that take a job from logs to scores."""

from typing import Annotated

import typer

import causcf
from causcf.cli.options import Job, Model, OpenPorts, Restart, Servers, Workers

commands = typer.Typer()
beam_command = commands.command(
    context_settings={"allow_extra_args": True}, options_metavar="[OPTIONS] [-- BEAM_FLAGS]"
)


@commands.command()
def run(
    job: Job,
    workers: Workers = None,
    ps: Servers = None,
    restart: Restart = False,
    open_ports: OpenPorts = False,
) -> None:
    """Prepare, train and evaluate, skipping what is up to date."""
    print(causcf.run(job, workers, ps, restart, open_ports).summary)


@beam_command
def prepare(job: Job, context: typer.Context, open_ports: OpenPorts = False) -> None:
    """Join the logs into TFRecords. Flags after -- go to Apache Beam."""
    causcf.prepare(job, context.args, open_ports)


@commands.command()
def rdd(job: Job) -> None:
    """Measure the feed's effect by regression discontinuity."""
    print(causcf.rdd(job).summary)


@commands.command()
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


@commands.command()
def evaluate(
    job: Job,
    model: Model = None,
    by: Annotated[list[str] | None, typer.Option(help="A column to give effects by. Default: all.")] = None,
) -> None:
    """Write the metrics and the report."""
    print(causcf.evaluate(job, model, by).summary)


@commands.command()
def compare(
    job: Job,
    models: Annotated[str | None, typer.Option(help="Names, separated by commas. Default: all.")] = None,
    workers: Workers = None,
    ps: Servers = None,
    restart: Restart = False,
    open_ports: OpenPorts = False,
) -> None:
    """Train and evaluate several models, and print the paper's tables."""
    comparison = causcf.compare(job, models, workers, ps, restart, open_ports)
    print(comparison.summary)
    if comparison.failures:
        raise causcf.RunError(f"{', '.join(comparison.failures)} could not be trained; see above.")


@beam_command
def score(
    job: Job,
    context: typer.Context,
    out: Annotated[str, typer.Option(help="The .parquet or .csv file to write.")],
    pairs: Annotated[str | None, typer.Option(help="A table of user_id and item_id to score.")] = None,
    top: Annotated[int | None, typer.Option(help="Give each user's best N items by effect.")] = None,
    candidates: Annotated[
        str | None, typer.Option(help="With --top: a table of item_id, or of user_id and item_id.")
    ] = None,
    model: Model = None,
    beam: Annotated[
        bool, typer.Option("--beam", help="With --top: run on Apache Beam, and make --out a folder.")
    ] = False,
    open_ports: OpenPorts = False,
) -> None:
    """Write the effects of given pairs, or each user's top N."""
    if context.args and not beam:
        raise causcf.InputError(f"Unexpected argument {context.args[0]!r}. Flags for Beam need --beam.")
    causcf.score(job, pairs, top, candidates, model, out, context.args if beam else None, open_ports)
