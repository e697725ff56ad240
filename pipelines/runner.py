"""Choosing a Beam runner from command-line flags. The default needs no download and opens no port."""

import argparse
import contextlib
import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from causcf_core.errors import InputError, suggest

if TYPE_CHECKING:
    import apache_beam as beam

_MOST_THREADS = 8  # each holds a bucket in memory, and Python's lock limits what more would add
# DirectRunner would first try to download Prism. FnApiRunner is its engine without that step.
_LOCAL = ("direct", "fnapi", "switchingdirect")
# These take further options from their job server, so their flags cannot be checked here.
_PORTABLE = ("flink", "spark", "portable", "prism")
_RUNNERS = ("DirectRunner", "DataflowRunner", "FlinkRunner", "SparkRunner", "PortableRunner", "PrismRunner")


def _choices(beam_flags: Sequence[str]) -> argparse.Namespace:
    """The flags that decide where the work runs, read without importing Beam."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--runner", default="DirectRunner")
    parser.add_argument("--direct_running_mode", default="in_memory")
    parser.add_argument("--direct_num_workers", type=int, default=0)
    try:
        choices = parser.parse_known_args(beam_flags)[0]
    except argparse.ArgumentError as error:
        raise InputError(f"Beam flags: {error}") from None
    choices.family = _family(choices.runner)
    if choices.family not in (*_LOCAL, *map(_family, _RUNNERS)):
        raise InputError(f"--runner={choices.runner} is not supported. {suggest(choices.runner, _RUNNERS)}")
    if choices.direct_num_workers < 0:
        raise InputError("--direct_num_workers must be positive, or 0 to use every core.")
    return choices


def _family(runner: str) -> str:
    return runner.rpartition(".")[2].lower().removesuffix("runner")


def opens_ports(beam_flags: Sequence[str]) -> bool:
    """Whether the flags ask for a local mode that listens on every interface."""
    choices = _choices(beam_flags)
    return choices.family in _LOCAL and choices.direct_running_mode != "in_memory"


def local_workers(beam_flags: Sequence[str]) -> int:
    return _choices(beam_flags).direct_num_workers or min(_MOST_THREADS, os.cpu_count() or 1)


def make_pipeline(beam_flags: Sequence[str]) -> "beam.Pipeline":
    """An empty pipeline on the runner that the flags name."""
    family = _choices(beam_flags).family

    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    if family not in _PORTABLE:
        _refuse_unknown_flags(beam_flags)
    if family in _LOCAL:
        local = [f"--direct_num_workers={local_workers(beam_flags)}", "--runner=DirectRunner"]
        return beam.Pipeline(FnApiRunner(), PipelineOptions([*beam_flags, *local]))
    try:
        return beam.Pipeline(options=PipelineOptions(list(beam_flags)))
    except (ImportError, ValueError) as error:
        raise InputError(f"Beam flags: {error}") from None


def _refuse_unknown_flags(beam_flags: Sequence[str]) -> None:
    """Beam itself would only log a mistyped flag, and run without it."""
    from apache_beam.options import pipeline_options

    parser = pipeline_options._BeamArgumentParser(
        add_help=False, allow_abbrev=False, conflict_handler="resolve"
    )
    for options in pipeline_options.PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            unknown = parser.parse_known_args(beam_flags)[1]
    except SystemExit:
        raise InputError(f"Beam flags: {complaint.getvalue().rpartition('error: ')[2].strip()}") from None
    if unknown:
        offer = suggest(unknown[0].partition("=")[0], parser._option_string_actions)
        raise InputError(f"Beam has no flag {unknown[0]!r}. {offer if offer.endswith('?') else ''}".strip())
