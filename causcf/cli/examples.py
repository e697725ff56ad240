"""The commands that write example logs."""

import inspect
from typing import Annotated, Any

import typer

import causcf
from causcf.datasets.feed.settings import Feed

commands = typer.Typer()


@commands.command()
def demo(
    data: Annotated[
        str, typer.Option(help="feed (simulated), completejourney (real) or split (Split-Treatment).")
    ] = "feed",
    out: Annotated[str | None, typer.Option(help="Where to write. Default: causcf-demo/DATA.")] = None,
) -> None:
    """Write example logs and run the whole job on a local cluster, or the whole study."""
    print(causcf.demo(data, out))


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
commands.command()(simulate)
