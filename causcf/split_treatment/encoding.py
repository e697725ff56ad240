"""Covariates as one centred matrix with nothing missing, which every learner takes."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.split_treatment.inputs import Inputs, Wanted
from causcf.split_treatment.models.base import Stored
from causcf.split_treatment.people import People, study_hints
from causcf_core.errors import InputError
from causcf_core.features import conform, describe
from causcf_core.records.manifest import Features, NumberFeature
from causcf_core.tables.columns import is_among
from causcf_core.tables.values import is_text, single, to_mask, to_numbers

MOST_COLUMNS = 1500
_MOST_LEVELS = 250
_LEAST_IN_LEVEL = 5
_BLOCK_CELLS = 4_000_000

Form = Literal["number", "log", "missing", "level"]


class Term(Stored, frozen=True):
    """One column of the matrix."""

    covariate: str
    form: Form
    level: str = ""
    centre: float = 0
    scale: float = 1
    low: float = 0  # values beyond those that the study saw count as its extremes
    high: float = 1

    @property
    def label(self) -> str:
        return self.covariate + {"level": f" = {self.level}", "missing": " is missing"}.get(self.form, "")


def _raw(cells: pa.Array, form: Form, level: str = "") -> np.ndarray:
    if form == "missing":
        return to_mask(cells.is_null()).astype(np.float32)
    if form != "level":
        numbers = cells.to_numpy(zero_copy_only=False)
        return np.sign(numbers) * np.log1p(np.abs(numbers)) if form == "log" else numbers
    if not pa.types.is_list(cells.type):
        return to_mask(pc.equal(cells, level)).astype(np.float32)
    found = np.zeros(len(cells), np.float32)
    found[pc.list_parent_indices(cells).filter(pc.equal(cells.flatten(), level)).to_numpy()] = 1
    return found


class Encoder(Stored, frozen=True):
    features: Features
    terms: tuple[Term, ...]

    def conformed(self, people: People) -> pa.Table:
        with study_hints():
            return conform(people.covariates, self.features)

    def encode(self, table: pa.Table) -> np.ndarray:
        cells = {name: single(table[name]) for name in table.column_names}
        x = np.empty((len(self.terms), len(table)), np.float32)
        for row, term in zip(x, self.terms, strict=True):
            values = _raw(cells[term.covariate], term.form, term.level).astype(np.float64)
            row[:] = np.nan_to_num((values.clip(term.low, term.high) - term.centre) / term.scale, copy=False)
        return np.ascontiguousarray(x.T)

    def blocks(self, rows: int) -> Iterator[slice]:
        size = min(_BLOCK_CELLS // len(self.terms), 65_536)
        return (slice(start, start + size) for start in range(0, rows, size))


@dataclass(frozen=True)
class FeatureSet:
    name: str
    columns: tuple[int, ...]  # static ones, then each sequence's steps in order
    sequences: int = 0
    steps: int = 0


def plan_encoding(
    inputs: Inputs, categorical: Collection[str], warn: Callable[[str], None]
) -> tuple[Encoder, pa.Table]:
    """The encoder, and the logs' covariates in the types that it takes."""
    logs = inputs.logs
    typed = {
        name: cells if is_among(name, categorical) else _rescued(single(cells))
        for name, cells in zip(logs.covariates.column_names, logs.covariates.columns, strict=True)
    }
    with study_hints():
        features = describe(pa.table(typed), logs.untyped, warn)
        table = conform(logs.covariates, features, warn)
    stepwise = {
        column for wanted in inputs.sets.values() for sequence in wanted.sequences for column in sequence
    }
    if text := stepwise - {number.name for number in features.numbers}:
        raise InputError(f"{logs.source}: a sequence holds numbers, but its column {min(text)!r} holds text.")

    terms: list[Term] = []
    for number in features.numbers:
        terms += _number_terms(number, single(table[number.name]), number.name in stepwise)
    for name in (feature.name for feature in (*features.categories, *features.lists)):
        terms += _level_terms(name, single(table[name]), warn)
    if len(terms) > MOST_COLUMNS:
        raise InputError(
            f"{logs.source}: the covariates make {len(terms):,} columns, with one for each level "
            "of a category. "
            f"The limit is {MOST_COLUMNS:,}. Use fewer covariates, or coarser categories."
        )
    varying = {term.covariate for term in terms if term.high > term.low}
    for name, wanted in inputs.sets.items():
        if not wanted.columns & varying:
            raise InputError(
                f"{logs.source}: no covariate of the set {name!r} varies, so people cannot be told apart."
            )
    return Encoder(features=features, terms=tuple(terms)), table


def _rescued(cells: pa.Array) -> pa.Array:
    """Text that is mostly numbers, as numbers, if as a category it would be lost and confound the study."""
    if not is_text(cells.type):
        return cells
    tokens = cells.drop_null()[:50_000]
    if to_numbers(tokens).null_count > len(tokens) / 2 or sum(_levels(tokens).values()) >= 0.9 * len(tokens):
        return cells
    are_codes = pc.any(pc.match_substring_regex(tokens, r"^(0\d|\d{16,}$)")).as_py()
    return cells if are_codes else to_numbers(cells)


def _measured(name: str, cells: pa.Array, form: Form) -> Term:
    values = _raw(cells, form)
    known = values[~np.isnan(values)].astype(np.float64)
    if not len(known):
        return Term(covariate=name, form=form, high=0)
    low, high = known.min(), known.max()
    # Two-valued columns stay two apart, so that a rare one does not become a huge number.
    scale = (high - low) / 2 if ((known == low) | (known == high)).all() else known.std()
    return Term(covariate=name, form=form, centre=known.mean(), scale=scale or 1, low=low, high=high)


def _number_terms(number: NumberFeature, cells: pa.Array, is_step: bool) -> list[Term]:
    if is_step:
        return [_measured(number.name, cells, "log")]
    # A skewed column enters on both scales, since either may be the one that acts linearly.
    forms: list[Form] = ["log", "number"] if number.log and len(number.levels) != 2 else ["number"]
    if cells.null_count:
        forms.append("missing")
    return [term for form in forms if (term := _measured(number.name, cells, form)).high > term.low]


def _levels(tokens: pa.Array) -> dict[str, int]:
    """The values that are common enough for a column of their own, and their counts."""
    counted = pa.Table.from_struct_array(pc.value_counts(tokens)).sort_by(
        [("counts", "descending"), ("values", "ascending")]
    )
    return {
        row["values"]: row["counts"]
        for row in counted[:_MOST_LEVELS].to_pylist()
        if row["counts"] >= _LEAST_IN_LEVEL
    }


def _level_terms(name: str, cells: pa.Array, warn: Callable[[str], None]) -> list[Term]:
    is_list = pa.types.is_list(cells.type)
    tokens = cells.flatten() if is_list else cells.drop_null()
    levels = _levels(tokens)
    if (rare := len(tokens) - sum(levels.values())) > 0.1 * len(tokens):
        warn(
            f"Covariate {name!r}: {rare / len(tokens):.0%} of its values are too rare to tell "
            "apart, and count as one level."
        )
    if not is_list and len(levels) <= 2 and sum(levels.values()) == len(cells):
        levels.popitem()  # the other says it all
    terms = [
        Term(covariate=name, form="level", level=level, centre=count / len(cells), scale=0.5)
        for level, count in levels.items()
    ]
    return terms + ([_measured(name, cells, "missing")] if 0 < cells.null_count < len(cells) else [])


def feature_set(name: str, wanted: Wanted, encoder: Encoder) -> FeatureSet:
    ordered = [*wanted.static, *(column for sequence in wanted.sequences for column in sequence)]
    places: dict[str, list[int]] = {}
    for place, term in enumerate(encoder.terms):
        places.setdefault(term.covariate, []).append(place)
    columns = tuple(place for covariate in ordered for place in places.get(covariate, []))
    return FeatureSet(
        name, columns, len(wanted.sequences), len(wanted.sequences[0]) if wanted.sequences else 0
    )
