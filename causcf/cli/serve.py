"""`causcf serve`."""

from typing import Annotated

import typer

from causcf import serving
from causcf.cli.options import Job, Model

commands = typer.Typer()


@commands.command()
def serve(
    job: Job,
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = serving.DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")
    ] = serving.DEFAULT_HOST,
    model: Model = None,
) -> None:
    """Serve the newest export with TensorFlow Serving's REST protocol."""
    serving.serve(job, port, host, model)
