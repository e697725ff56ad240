"""The commands that run a job on Kubernetes."""

import dataclasses
import json
from typing import Annotated

import typer

from causcf import cluster
from causcf.cli.options import Job, Model, Restart

commands = typer.Typer()


@commands.command()
def submit(
    job: Job,
    model: Model = None,
    stage: Annotated[str, typer.Option(help="train, or in one pod: prepare, rdd or evaluate.")] = "train",
    restart: Restart = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifests. Needs no cluster.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the end, and fail if the job does.")] = False,
) -> None:
    """Train on Kubernetes, through kubectl."""
    print(cluster.submit(job, model, stage, restart, dry_run, wait).rstrip("\n"))


@commands.command()
def status(job: Job, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show how a submitted job stands, and what holds it up."""
    found = cluster.status(job)
    print(json.dumps(dataclasses.asdict(found)) if as_json else found.summary)


@commands.command()
def logs(
    job: Job,
    role: Annotated[str | None, typer.Option(help="worker or ps. Default: the chief, or the stage.")] = None,
    index: Annotated[int, typer.Option(help="Which task of that role.")] = 0,
    previous: Annotated[bool, typer.Option("--previous", help="The attempt before the latest.")] = False,
    tail: Annotated[int | None, typer.Option(help="Only the last N lines.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the pod ends.")] = False,
) -> None:
    """Print the output of a submitted job."""
    print(cluster.logs(job, role, index, previous, tail, follow), end="")


@commands.command()
def cancel(job: Job) -> None:
    """Stop a submitted job and remove it from the cluster. Its checkpoint stays."""
    cluster.cancel(job)
