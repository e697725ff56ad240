"""`causcf import-xing`."""

from typing import Annotated

import typer

from causcf import importing

commands = typer.Typer()


@commands.command()
def import_xing(
    source: Annotated[str, typer.Argument(help="The folder with interactions.csv, users.csv and items.csv.")],
    folder: Annotated[str, typer.Argument(help="Where to write.")],
    min_users: Annotated[int, typer.Option(help="Keep items that this many users interacted with.")] = 10,
    min_days: Annotated[int, typer.Option(help="Keep users who were active on this many days.")] = 10,
) -> None:
    """Turn the Xing files of the RecSys Challenge 2017 into logs and a job file."""
    print(importing.import_xing(source, folder, min_users, min_days))
