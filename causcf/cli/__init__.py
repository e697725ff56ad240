"""The command line: a thin layer over the Python API. Importing it loads neither TensorFlow nor Beam."""

import os
import signal
import sys

import typer

from causcf.cli import cluster, examples, importing, serve, split, stages
from causcf_core.errors import exit_code, leave

app = typer.Typer(
    help="Measure what recommendations cause, and rank by it, without an A/B test.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in examples, importing, stages, serve, cluster, split:
    app.add_typer(group.commands)


def main() -> None:
    # Ending by exception lets each stage remove its partial files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        code = exit_code(lambda: app(prog_name="causcf"))
    except SystemExit as finished:
        code = int(finished.code or 0)
    (leave if os.environ.get("TF_CONFIG") else sys.exit)(code)
