"""`causcf score`: effects for given pairs, or each user's best items."""

import os
from typing import TYPE_CHECKING

from causcf.stages import JobFile, open_job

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
) -> "pd.DataFrame | None":
    """Effects for `pairs`, in their order, or for each user's `top` items among `candidates` (default: all).

    `pairs` and `candidates` are DataFrames or files. With `out`, the scores stream to that Parquet or CSV
    file and nothing is returned.
    """
    import pyarrow as pa

    from causcf.scoring import output, request

    settings = open_job(job, model)
    batches = request.answer(settings, pairs, top, candidates)
    if out is None:
        return pa.concat_tables(batches).to_pandas()
    request.refuse_to_overwrite_input(os.fspath(out), settings, pairs, candidates)
    output.write_scores(os.fspath(out), batches)
    return None
