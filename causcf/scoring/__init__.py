"""`causcf score`: effects for given pairs, or each user's best items."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from causcf.stages import JobFile, open_job, run_privately
from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.settings import Job

if TYPE_CHECKING:
    import pandas as pd

    from causcf.scoring.request import Rows


def score(
    job: JobFile,
    pairs: "Rows | None" = None,
    top: int | None = None,
    candidates: "Rows | None" = None,
    model: str | None = None,
    out: str | os.PathLike[str] | None = None,
    beam_flags: Sequence[str] | None = None,
    open_ports: bool = False,
) -> "pd.DataFrame | None":
    """Effects for `pairs`, in their order, or for each user's `top` items among `candidates` (default: all).

    `pairs` and `candidates` are DataFrames or files. With `out`, the scores stream to that Parquet or CSV
    file and nothing is returned. With `beam_flags`, even an empty list, Apache Beam computes `top` and `out`
    becomes a folder of such files.
    """
    settings = open_job(job, model)
    import pyarrow as pa

    from causcf.scoring import output, request

    request.check(pairs, top, candidates)
    if out is not None:
        request.refuse_to_overwrite_input(os.fspath(out), settings, pairs, candidates)
    if beam_flags is not None:
        if top is None or out is None:
            raise InputError("Scoring on Beam needs --top and --out. It cannot keep the order of --pairs.")
        _score_on_beam(job, settings, top, candidates, os.fspath(out).rstrip("/"), beam_flags, open_ports)
        return None
    batches = request.answer_top(settings, top, candidates) if top else request.answer_pairs(settings, pairs)
    if out is None:
        return pa.concat_tables(batches).to_pandas()
    output.write_scores(os.fspath(out), batches)
    return None


def _score_on_beam(
    job: JobFile,
    settings: Job,
    top: int,
    candidates: "Rows | None",
    out: str,
    beam_flags: Sequence[str],
    open_ports: bool,
) -> None:
    from causcf.scoring.on_beam import rank_on_beam
    from pipelines.runner import opens_ports

    if open_ports or not opens_ports(beam_flags):
        rank_on_beam(settings, top, candidates, out, beam_flags)
        return
    options = [f"--top={top}", f"--out={out}", f"--model={settings.train.model}", "--beam"]
    if isinstance(candidates, str | os.PathLike):
        options.append(f"--candidates={os.fspath(candidates)}")
    elif candidates is not None:
        raise InputError("With --direct_running_mode, give the candidates as a file.")
    run_privately("score", job, options, beam_flags, out if not files.is_local(out) else settings.output)
