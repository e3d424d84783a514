"""Writes figures as Markdown tables, and puts them into the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(row, (headings, ["---"] * len(headings), *rows)))


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def replace_section(page: Path, name: str, text: str) -> None:
    """Puts the text between the section's two marker comments. A page without them gets the section at its end."""
    start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    old, new = page.read_text() if page.exists() else "", f"{start}\n{text}\n{end}"
    page.write_text(re.sub(f"{start}.*{end}", lambda _: new, old, flags=re.S) if start in old else f"{old}\n{new}\n")


def _spread(figures: Sequence[float]) -> str:
    if len(figures) == 1:
        return ""
    return f" ±{(max(figures) - min(figures)) / 2 / median(figures):.0%}"


def milliseconds(seconds: Sequence[float]) -> str:
    """Returns the median, with half of the range as a share of it."""
    if not seconds:
        return "far behind"
    middle = median(seconds)
    return f"{1000 * middle:,.{int(middle < 0.1)}f}{_spread(seconds)}"


def rate(rates: Sequence[float]) -> str:
    """Returns the median, with half of the range as a share of it."""
    middle = median(rates)
    return f"{middle:,.{int(middle < 100)}f}{_spread(rates)}"


def model_name(model: str) -> str:
    return Path(model).name.removesuffix("-Instruct")


def svg(width: int, height: int, shapes: Sequence[str]) -> str:
    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
