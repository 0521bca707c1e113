"""The cells of a page's tables."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_WITH_INTERVAL = re.compile(r"([-+]?[\d.]+) \((.+)\)")


class Cell(NamedTuple):
    text: str
    details: Sequence[str] = ()
    """Small lines under it, which keep its column narrow."""
    style: str = ""
    """Its classes: `words` for what is no number, and `good` or `bad`."""
    share: float | None = None
    """A percentage to draw as a bar behind it."""


def as_cell(value: object) -> Cell:
    """Lay out a number, a text, or a figure with its interval in brackets."""
    if isinstance(value, Cell):
        return value
    if value is None:
        return Cell("-")
    if isinstance(value, int):
        return Cell(f"{value:,}")
    if isinstance(value, float):
        return Cell(f"{value:.2f}")
    figure = _WITH_INTERVAL.fullmatch(str(value))
    return Cell(figure[1], [figure[2]]) if figure else Cell(str(value))


def words(text: str, judgement: str = "") -> Cell:
    """Make a cell of text, which is aligned left and may wrap."""
    return Cell(text, style=f"words {judgement}".strip())


def estimated(mean: float, interval: Sequence[float] | None, *more: str, spec: str = ".1f") -> Cell:
    """Make a cell of a figure over its interval, if it has one."""
    ends = [f"{interval[0]:{spec}} to {interval[1]:{spec}}"] if interval else []
    return Cell(f"{mean:{spec}}", [*ends, *more])
