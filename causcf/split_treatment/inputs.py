"""A study's people and feature sets, from whichever form its logs take."""

from dataclasses import dataclass, replace

from causcf.split_treatment import events, people
from causcf.split_treatment.people import People
from causcf.split_treatment.study import ALL, Study
from causcf_core.tables.columns import is_among


@dataclass(frozen=True)
class Wanted:
    """A feature set, by the names of its columns."""

    static: tuple[str, ...]
    sequences: tuple[tuple[str, ...], ...] = ()

    @property
    def columns(self) -> set[str]:
        return set(self.static).union(*self.sequences)


@dataclass(frozen=True)
class Inputs:
    logs: People
    experiment: People | None
    sets: dict[str, Wanted]  # one of them holds every covariate
    recipe: events.Recipe | None = None


def read_inputs(study: Study) -> Inputs:
    people.check_roles(study)
    with people.study_hints():
        inputs = _from_events(study) if study.events else _from_rows(study)
    people.check_logs(inputs.logs, study)
    if inputs.experiment:
        people.check_experiment(inputs.experiment, study)
    warnings = inputs.logs.warnings + _idle_settings(study)
    return replace(inputs, logs=replace(inputs.logs, warnings=warnings))


def _idle_settings(study: Study) -> tuple[str, ...]:
    """A misspelt name would leave its column to be read as a number, or as one category."""
    columns = people.columns_of(study)
    return tuple(
        f"`{setting}` names {name!r}, which is not a covariate."
        for setting in ("categorical", "lists")
        for name in getattr(study, setting)
        if not is_among(name, columns)
    )


def _named_sets(study: Study) -> dict[str, tuple[str, ...]]:
    """The study's sets, and their union if none is that: confounding is undone with everything known."""
    sets = {name: tuple(dict.fromkeys(names)) for name, names in study.covariates.items()}
    if all(len(names) < len(study.names) for names in sets.values()):
        sets[_unused(ALL, sets)] = tuple(study.names)
    return sets


def _unused(name: str, *taken: dict) -> str:
    while any(name in names for names in taken):
        name += "+"
    return name


def _from_rows(study: Study) -> Inputs:
    def read(location: str, table: str, **more: str) -> People:
        columns, spelling = people.columns_of(study), people.spelling_of(study)
        roles = {"treated": study.proxy, "outcome": study.outcome} | more
        return people.read_people(location, table, study.id, columns, spelling, **roles)

    logs, trial = read(study.logs, "logs"), study.experiment
    experiment = read(trial.path, "experiment", assigned=trial.assignment) if trial else None
    sets = {
        label: Wanted(
            tuple(name for name in names if name not in study.sequences),
            tuple(study.sequences[name] for name in names if name in study.sequences),
        )
        for label, names in _named_sets(study).items()
    }
    return Inputs(logs, experiment, sets)


def _from_events(study: Study) -> Inputs:
    assert study.events
    windows, spelling = study.events, people.spelling_of(study)
    log = events.read_log(study.logs, study.id, windows, spelling)
    recipe = events.plan(study, log)
    listed = events.roster(log, recipe, windows.start, windows.people, study.id, spelling)
    logs, experiment = events.follow_up(listed, log, study, windows.start), None
    if trial := study.experiment:
        log = events.read_log(trial.events, study.id, windows, spelling) if trial.events else log
        start = trial.start or windows.start
        listed = events.roster(log, recipe, start, trial.path, study.id, spelling, assigned=trial.assignment)
        experiment = events.follow_up(listed, log, study, start)

    sets: dict[str, Wanted] = {}
    for label, names in (named := _named_sets(study)).items():
        counted = [name for name in names if name in recipe.counted]
        static = tuple(
            column for name in names for column in (recipe.summaries(name) if name in counted else [name])
        )
        sets[label] = Wanted(static)
        if sequences := tuple(tuple(columns) for name in counted if (columns := recipe.sequence(name))):
            sets[_unused(f"{label}-seq", named, sets)] = Wanted(static, sequences)
    return Inputs(logs, experiment, sets, recipe)
