"""The study file: its keys, defaults and checks."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from causcf_core import files
from causcf_core.sections import Duration, Location, Section, Time

MOST_STEPS = 366
ALL = "all"

Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], Field(min_length=1)]
Window = Annotated[
    Duration,
    Field(gt=timedelta(0), le=timedelta(days=3660)),
    PlainSerializer(lambda length: f"{length.total_seconds():f}s"),
]
LearnerName = Literal[
    "iptw-linear",
    "iptw-poisson",
    "iptw-boosted",
    "iptw-forest",
    "iptw-cnn",
    "outcome-linear",
    "outcome-smooth",
    "outcome-link",
    "outcome-index",
    "dr-smooth",
    "dr-forest",
    "r-linear",
    "r-smooth",
    "r-boosted",
    "unadjusted",
]


def _as_sets(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('write a list of names, such as ["age", "plan"], or a table of such lists')
    return {ALL: value} if isinstance(value, list | tuple) else value


class Events(Section, frozen=True):
    """Says that `logs` has one row an event. The windows follow one another, so they cannot overlap."""

    time: Name = "timestamp"
    name: Name = "event"
    value: Name | None = None
    start: Time  # of the proxy's window
    before: Window
    during: Window
    after: Window
    step: Window = timedelta(days=1)
    measure: Literal["active", "count", "sum", "any"] = "active"
    sequences: bool = True
    people: Location | None = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.before % self.step or self.before // self.step > MOST_STEPS:
            raise ValueError(f"before must be a whole number of steps, and at most {MOST_STEPS} of them")
        if self.measure == "sum" and not self.value:
            raise ValueError('measure = "sum" adds up a column, so `value` must name it')
        return self


class Experiment(Section, frozen=True):
    path: Location
    assignment: Name
    events: Location | None = None  # default: `logs`
    start: Time | None = None  # default: that of [events]


class Refutation(Section, frozen=True):
    placebos: Annotated[int, Field(ge=1, le=100, strict=True)] = 3
    strengths: Annotated[
        tuple[Annotated[float, Field(gt=0, le=10)], ...], Field(min_length=1, max_length=20)
    ] = (0.25, 0.5, 1.0)


class Study(Section, frozen=True):
    output: Location = Field("out", validate_default=True)
    logs: Location
    id: Name
    proxy: Name
    outcome: Name
    covariates: Annotated[dict[Name, Names], BeforeValidator(_as_sets), Field(min_length=1, max_length=12)]
    sequences: dict[Name, Annotated[tuple[Name, ...], Field(min_length=2, max_length=MOST_STEPS)]] = Field(
        default_factory=dict
    )
    events: Events | None = None
    experiment: Experiment | None = None
    refutation: Refutation = Refutation()
    learners: Annotated[tuple[LearnerName, ...], Field(min_length=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**30, strict=True)] = 0
    categorical: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.id in ("effect", "rank"):
            raise ValueError(f"the ranking has its own column {self.id!r}. Rename the id column")
        if set(self.learners or ()) == {"unadjusted"}:
            raise ValueError("`unadjusted` ignores confounding and is never selected. Add another learner")
        if len({len(columns) for columns in self.sequences.values()}) > 1:
            raise ValueError("sequences must all have the same number of columns")
        if self.events and self.sequences:
            raise ValueError("sequences are built from the events, so [sequences] must be left out")
        if not self.events and self.experiment and (self.experiment.events or self.experiment.start):
            raise ValueError("experiment.events and experiment.start need an [events] section")
        return self

    @property
    def names(self) -> list[str]:
        """The covariates of every feature set."""
        return list(dict.fromkeys(name for names in self.covariates.values() for name in names))

    def path_of(self, name: str) -> str:
        return files.join(self.output, name)
