"""A report's tables, as plain cells, for a terminal or a page."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MOST_OPTIONS = 10


class ReportTable(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    lists_events: bool = False  # Its last column then has each event's text, which a narrow page puts below the rest.


class Verdict(NamedTuple):
    """What a command concludes. It exits with 1 if there are faults, and its page says the same."""

    summary: str
    faults: Sequence[str]


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def confusion_table(title: str, sides: tuple[str, str], counts: Mapping[str, Mapping[str, int]]) -> ReportTable:
    """Returns how often each option met each other. With many options, it lists only the commonest mix-ups."""
    options = list(dict.fromkeys([*counts, *(option for row in counts.values() for option in row)]))
    if len(options) <= _MOST_OPTIONS:
        rows = [[one, *(str(counts.get(one, {}).get(other) or ".") for other in options)] for one in options]
        return ReportTable(title, [" \\ ".join(sides), *options], rows)
    mixed = [
        (count, one, other) for one, row in counts.items() for other, count in row.items() if count and one != other
    ]
    commonest = sorted(mixed, key=lambda cell: -cell[0])[:_MOST_OPTIONS]
    return ReportTable(title, [*sides, "events"], [[one, other, str(count)] for count, one, other in commonest])
