"""Ranks people whom the study never saw, by its saved model."""

import os
from datetime import datetime

import numpy as np
import pyarrow as pa
import pydantic

from causcf.scoring.request import Rows
from causcf.split_treatment import events, saved
from causcf.split_treatment.crossfit import NEW, single_threaded_libraries
from causcf.split_treatment.people import Table, read_people, spelling_of, study_hints
from causcf.split_treatment.study import Study
from causcf_core import progress
from causcf_core.errors import InputError
from causcf_core.sections import Time, explain
from causcf_core.tables import from_frame


def rank(
    study: Study, model_path: str, rows: Rows, log_rows: "Rows | None", start: datetime | str | None
) -> pa.Table:
    model, spelling = saved.read_model(model_path), spelling_of(study)
    with study_hints():
        if model.recipe:
            log = events.read_log(
                study.logs if log_rows is None else _location(log_rows),
                model.id,
                model.recipe.windows,
                spelling,
            )
            people = events.roster(log, model.recipe, _as_time(start), _location(rows), model.id, spelling)
        elif log_rows is None and start is None:
            people = read_people(_location(rows), "people", model.id, model.encoder.features.names, spelling)
        else:
            raise InputError(
                "`events` and `start` are for a study of events, and this model is of one row a person."
            )
    for warning in people.warnings:
        progress.say(warning)
    with single_threaded_libraries():
        effects = saved.predict(
            model.effect, model.encoder, model.encoder.conformed(people), np.full(len(people.ids), NEW)
        )
    return saved.ranking(model.id, people.ids, people.id_type, effects[:, 0])


def _location(rows: Rows) -> Table:
    if isinstance(rows, str | os.PathLike):
        return os.fspath(rows)
    return rows if isinstance(rows, pa.Table) else from_frame(rows)


def _as_time(start: datetime | str | None) -> datetime:
    if start is None:
        raise InputError(
            "This model is of events, so give `start`: the time at which the covariates' window ends."
        )
    try:
        return pydantic.TypeAdapter(Time).validate_python(start)
    except pydantic.ValidationError as error:
        raise InputError(explain(error, "start")) from None
