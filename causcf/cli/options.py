"""Arguments and options that several commands take."""

from typing import Annotated

import typer

from trainer.models import MODELS

Job = Annotated[str, typer.Argument(help="The job file.")]
Model = Annotated[str | None, typer.Option(help=f"One of {', '.join(MODELS)}. Default: the job file's.")]
Workers = Annotated[int | None, typer.Option(help="Train on a local cluster with this many workers.")]
Servers = Annotated[int | None, typer.Option(help="Parameter servers of the local cluster.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard an unfinished run instead of resuming it.")]
OpenPorts = Annotated[
    bool, typer.Option("--open-ports", help="Go ahead where no private network namespace can hide the ports.")
]
