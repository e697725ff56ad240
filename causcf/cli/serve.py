"""`causcf serve`."""

import typer

commands = typer.Typer()
