"""Renders self-contained HTML pages, with no script. The templates escape all text."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from riparian.reports.tables import ReportTable, Verdict

COLOURS = ("#1864ab", "#e8590c", "#2b8a3e", "#9c36b5", "#c92a2a", "#0b7285")


class Picture(str):
    """Marks a cell as the data URL of an image of our own making."""


class Highlight(str):
    """Marks a cell as a word that should catch the eye."""


class ChartLine(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    colour: str
    is_dashed: bool = False
    has_dots: bool = False  # They are drawn only if the points are few.


class _Text(NamedTuple):
    words: str
    tag: str
    kind: str  # its CSS class


class _Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: Sequence[ChartLine]
    right: float  # where the x axis ends
    top: float  # where the y axis ends

    def pixels(self, line: ChartLine, left: int, top: int, width: int, height: int) -> list[tuple[float, float]]:
        """Returns where a line's points lie in a plot of this position and size."""
        return [
            (round(left + x / self.right * width, 1), round(top + (1 - y / self.top) * height, 1))
            for x, y in line.points
        ]


class _Block(NamedTuple):
    macro: str  # in templates/blocks.html
    content: _Text | Verdict | ReportTable | Mapping[str, str] | _Chart


class Page:
    """Collects texts, tables and charts. `str` renders them in the order that they were added."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._blocks: list[_Block] = []

    def __str__(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("riparian.reports"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["tick"] = _tick
        templates.tests["picture"] = lambda cell: isinstance(cell, Picture)
        templates.tests["mark"] = lambda cell: isinstance(cell, Highlight)
        return templates.get_template("page.html").render(title=self._title, page_blocks=self._blocks)

    def text(self, text: str, tag: str = "p", kind: str = "") -> None:
        self._blocks.append(_Block("text", _Text(text, tag, kind)))

    def verdict(self, verdict: Verdict) -> None:
        self._blocks.append(_Block("verdict", verdict))

    def terms(self, meanings: Mapping[str, str]) -> None:
        self._blocks.append(_Block("terms", meanings))

    def table(self, table: ReportTable) -> None:
        self._blocks.append(_Block("table", table))

    def chart(
        self, title: str, axes: tuple[str, str], lines: Sequence[ChartLine], top: float | None = 1, counts: bool = False
    ) -> None:
        """Adds a line chart whose axes begin at 0. Without a `top`, the highest point sets it.

        If the x axis `counts`, its ticks are whole numbers.
        """
        points = [point for line in lines for point in line.points]
        right = max((x for x, _ in points), default=0) or 1
        if top is None:
            top = max((y for _, y in points), default=0) or 1
        right = max(2, _round_end(right)) if counts else _round_end(right)
        self._blocks.append(_Block("chart", _Chart(title, *axes, lines, right, _round_end(top))))


def _round_end(value: float) -> float:
    """Returns where an axis ends that reaches this value. Its middle is a round number too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value * (1 - 1e-9))


def _tick(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
