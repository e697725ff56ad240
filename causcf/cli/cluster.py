"""The commands that run a job on Kubernetes."""

import typer

commands = typer.Typer()
