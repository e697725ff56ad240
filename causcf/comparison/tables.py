"""The two tables, laid out once for the terminal, the report and pandas."""

import dataclasses
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from causcf.evaluation import wording
from causcf_core.statistics.jackknife import Estimate

if TYPE_CHECKING:
    import pandas as pd

    from causcf.comparison.results import Comparison, RankingRow

_LINE = 100


class Column(NamedTuple):
    heading: str
    detail: str
    cells: list[Estimate | None]
    spell: Callable[..., str]  # a number, and whether it is signed

    def text(self, row: int) -> tuple[str, str]:
        """The value and the reach of its 95% interval."""
        if not (cell := self.cells[row]):
            return wording.MISSING, ""
        return self.spell(cell.value), f"±{self.spell(cell.high - cell.value, False)}"


class Table(NamedTuple):
    title: str
    names: list[str]
    columns: list[Column]
    note: str


def effect_table(comparison: "Comparison") -> Table:
    rows, terms = comparison.effects, comparison.terms
    measures = {"Average effect": "effect"}
    note = f"{terms.why_no_discontinuity} Every row rests on ignorability."
    if comparison.has_positions:
        measures |= {"Error": "error", "Error at the margin": "error_at_margin"}
        note = (
            "The error is against the discontinuity: Equation 15, with its sign. At the margin, it is "
            "taken on the discontinuity's own slots. `causcf` learns from the same jump, so judge it on "
            "the held-out days."
        )
    if comparison.has_positions and comparison.verdict != "trusted":
        note += f" The discontinuity is {comparison.verdict or 'not estimable'} here: see `causcf rdd`."
    if terms.weighted:
        note += " The models' rows are averages over the whole catalogue."
    if caveat := next((run.caveat for run in comparison.training if run.caveat), None):
        note += f" Warning: {caveat}"
    note = f"Both tables set {terms.contrast}. {note}"
    columns = [
        Column(heading, days, [getattr(getattr(row, period), field) for row in rows], terms.number)
        for heading, field in measures.items()
        for days, period in {"training days": "within_sample", "held-out days": "out_of_sample"}.items()
    ]
    return Table(
        f"Table 4: the average effect, in {terms.words.unit}", [row.name for row in rows], columns, note
    )


def ranking_table(comparison: "Comparison") -> Table:
    rows, terms = comparison.rankings, comparison.terms

    def at(count: int, field: str, row: "RankingRow") -> Estimate | None:
        return next((getattr(top, field) for top in row.top_n if top.n == count), None)

    columns = [
        Column(heading, f"top {count}", [at(count, field, row) for row in rows], terms.number)
        for heading, field in {"Uplift": "uplift", "SNIPS uplift": "uplift_snips"}.items()
        for count in (10, 30, 50)
    ]
    precision = [at(10, "precision", row) for row in rows]
    columns.append(
        Column("Precision, %", "top 10", precision, lambda share, _=None: wording.points(share, False))
    )
    if len(rows) > 1:
        gaps = [row.behind_reference for row in rows]
        columns.append(Column("SNIPS, top 10", f"less {comparison.reference}'s", gaps, terms.number))
    note = "Both uplifts include what would have sold anyway, so they favour models that predict purchases."
    if comparison.has_positions:
        columns.append(Column("Measured effect", "top third", [row.top_third for row in rows], terms.number))
        note += (
            " The last column does not: it is the discontinuity among the pairs that a model ranks highest."
        )
    if rows and not rows[0].top_n:
        note = "No day is held out. Set `test_from` in the job to a time before the last sessions."
    title = f"Table 5: each user's top items on the held-out days, in {terms.words.unit}"
    return Table(title, [row.name for row in rows], columns, note)


def tables(comparison: "Comparison") -> list[Table]:
    return [table for table in (effect_table(comparison), ranking_table(comparison)) if table.names]


def as_text(comparison: "Comparison") -> str:
    parts = []
    for table in tables(comparison):
        width = max(map(len, table.names))
        lines = [name.ljust(width) for name in ("", "", *table.names)]
        for column in table.columns:
            cells = [
                column.heading,
                column.detail,
                *(" ".join(column.text(row)) for row in range(len(table.names))),
            ]
            width = max(map(len, cells))
            lines = [f"{line}  {cell.strip():>{width}}" for line, cell in zip(lines, cells, strict=True)]
        parts.append("\n".join([table.title, *lines, textwrap.fill(table.note, _LINE)]))
    parts.append(
        "± spans a 95% interval, which allows for which users came, and not for the luck of training."
    )
    return "\n\n".join(parts + [f"{name} failed: {reason}" for name, reason in comparison.failures.items()])


def as_frame(table: Table) -> "pd.DataFrame":
    import pandas as pd

    fields = [field.name for field in dataclasses.fields(Estimate)]
    return pd.DataFrame(
        {
            (f"{column.heading}, {column.detail}", field): [
                cell and getattr(cell, field) for cell in column.cells
            ]
            for column in table.columns
            for field in fields
        },
        pd.Index(table.names, name="model"),
        dtype=float,
    )
