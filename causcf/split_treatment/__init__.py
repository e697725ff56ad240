"""Split-Treatment: who would gain from an intervention that has not been launched. Quick to import."""

import os
from datetime import datetime
from typing import TYPE_CHECKING

from causcf.split_treatment.study import Study
from causcf_core import files, locks, progress
from causcf_core.errors import InputError
from causcf_core.sections import load

if TYPE_CHECKING:
    import pandas as pd

    from causcf.scoring.request import Rows
    from causcf.split_treatment.result import Result

__all__ = ["rank_people", "split"]

StudyFile = str | os.PathLike[str]
RANKING, MODEL, REPORT, RESULT = "ranking.parquet", "model.json", "report.html", "result.json"


def split(study: StudyFile) -> "Result":
    """Runs a study, writes its ranking, model, report and `result.json`, and returns that file's content."""
    settings = load(Study, study)
    from causcf.split_treatment.inputs import read_inputs

    for name in RANKING, MODEL, REPORT, RESULT:
        _spare_inputs(settings.path_of(name), settings)
    if files.exists(settings.path_of("metrics.json")):
        raise InputError(
            f"{settings.output} holds a feed's report, which the study's would replace. Set another output."
        )
    inputs = read_inputs(settings)

    with locks.hold(settings.output, "study"):
        from causcf.report.split import split_report
        from causcf.scoring.output import write_scores
        from causcf.split_treatment.analysis import analyse
        from causcf.split_treatment.crossfit import single_threaded_libraries

        with single_threaded_libraries():
            findings = analyse(settings, inputs)
        report = split_report(findings.result)
        # `result.json` goes first and comes back last, so that it never stands beside another run's files.
        for name in RESULT, RANKING, MODEL:
            files.remove(settings.path_of(name))
        if findings.model and findings.ranking is not None:
            write_scores(settings.path_of(RANKING), iter([findings.ranking]))
            files.write_atomic(settings.path_of(MODEL), findings.model.model_dump_json())
        files.write_atomic(settings.path_of(REPORT), report)
        files.write_atomic(settings.path_of(RESULT), findings.result.model_dump_json(indent=1))
    progress.say(f"Wrote {settings.path_of(REPORT)}")
    return findings.result


def rank_people(
    study: StudyFile,
    people: "Rows",
    out: str | os.PathLike[str] | None = None,
    events: "Rows | None" = None,
    start: datetime | str | None = None,
) -> "pd.DataFrame | None":
    """Ranks `people`, a DataFrame or file with the id and covariates, by the model that the study saved.

    A study of events builds their covariates from `events` (default: its logs) in the window that ends at
    `start`. With `out`, the ranking goes to that Parquet or CSV file and nothing is returned.
    """
    settings = load(Study, study)
    from causcf.scoring.output import write_scores
    from causcf.split_treatment.new_people import rank

    if out is None:
        return rank(settings, settings.path_of(MODEL), people, events, start).to_pandas()
    given = (os.fspath(rows) for rows in (people, events) if isinstance(rows, str | os.PathLike))
    _spare_inputs(os.fspath(out), settings, settings.path_of(RANKING), *given)
    write_scores(os.fspath(out), iter([rank(settings, settings.path_of(MODEL), people, events, start)]))
    return None


def _spare_inputs(path: str, study: Study, *others: str) -> None:
    from causcf_core.tables.paths import would_disturb

    tables = [study.logs, *others, study.events.people if study.events else None]
    tables += [study.experiment.path, study.experiment.events] if study.experiment else []
    for table in filter(None, tables):
        if would_disturb(path, table):
            raise InputError(f"{path} would overwrite or become part of {table}. Write somewhere else.")
