"""Fills a report's template. Every value is escaped, so names from the logs stay text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import jinja2
from markupsafe import Markup, escape

from causcf.evaluation import wording


@dataclass(frozen=True)
class Scale:
    """Places values along a table cell. It always includes zero."""

    low: float
    high: float

    @classmethod
    def covering(cls, values: Iterable[float | None]) -> Self:
        known = [0.0, *(value for value in values if value is not None)]
        return cls(min(known), max(known))

    def at(self, value: float) -> float:
        """In per cent of the cell's width."""
        share = (value - self.low) / (self.high - self.low or 1)
        return round(100 * min(max(share, 0), 1), 1)


def prose(text: str) -> Markup:
    """For our own sentences, which put settings in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render(template: str, number: Callable[..., str] = wording.points, **values: Any) -> str:
    """`number` is the `points` filter, for a page whose effects are in other units."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("causcf.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        points=number,
        percent=wording.percent,
        duration=wording.duration,
        decimal=wording.decimal,
        commas="{:,}".format,
        prose=prose,
    )
    environment.globals.update(scale=Scale.covering, missing=wording.MISSING)
    return environment.get_template(template).render(values)
