"""`causcf split`."""

import typer

commands = typer.Typer()
