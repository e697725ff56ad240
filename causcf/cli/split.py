"""`causcf split`."""

from typing import Annotated

import typer

from causcf import split_treatment
from causcf_core.errors import InputError

commands = typer.Typer()


@commands.command()
def split(
    study: Annotated[str, typer.Argument(help="The study file.")],
    people: Annotated[
        str | None, typer.Option(help="Rank this table by the saved model, and fit nothing.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(help="With --people: the .parquet or .csv file to write.")
    ] = None,
    events: Annotated[
        str | None, typer.Option(help="With --people: their events. Default: the study's.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="With --people: when their covariates' window ends.")
    ] = None,
) -> None:
    """Rank who would gain from an intervention that has not been launched."""
    if people and out:
        split_treatment.rank_people(study, people, out, events, start)
    elif people or out or events or start:
        raise InputError(
            "To rank new people, give both --people and --out. To run the study, give no option."
        )
    else:
        print(split_treatment.split(study).summary)
