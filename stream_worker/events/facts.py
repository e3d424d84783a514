"""Computes a task's facts from an event and its key's history.

Sums are rounded once, from their exact value, and the rest is comparisons and single divisions. So a fact has the same
bits on every machine. Nothing is carried from one event's facts to the next, so a wrong event spoils none for good.
"""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import fsum, isnan
from statistics import median
from typing import Any, NamedTuple, TypeVar

from riparian.engine.scoring.fingerprint import history_basis
from riparian.schemas.durations import duration_ms
from riparian.schemas.facts import Fact, FactValues, History
from riparian.schemas.task import Task
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.history import IDS, TIMES, KeyHistory, name_cell, number_cell

log = logging.getLogger(__name__)

_Cell = TypeVar("_Cell")

_DECIMAL = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_LONGEST_NUMBER = 100  # in characters
_LARGEST = 1e100  # Within these two, no sum or ratio can overflow.
_SMALLEST = 1e-100
_SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": fsum,
    "mean": lambda numbers: fsum(numbers) / len(numbers),
    "min": min,
    "max": max,
}


class Facts(NamedTuple):
    """The facts of one event."""

    values: FactValues
    cut_short: list[str]  # those whose `within` reaches past the history
    unreadable: list[str]  # those that are null because the event lacks their field or its time
    is_late: bool = False  # the event before it has a later time


class _Plan(NamedTuple):
    """One fact, with what can be worked out before any event."""

    name: str
    op: str
    column: str  # that holds its field
    within_ms: float | None
    needs_time: bool


def read_number(value: object) -> float | None:
    """Returns a field as a number, or None. Text such as "1,200" is refused, since its meaning varies by country."""
    if isinstance(value, str):
        if len(value) > _LONGEST_NUMBER or not _DECIMAL.fullmatch(value):
            return None
        value = float(value)
    if isinstance(value, int | float) and abs(value) <= _LARGEST:
        return float(value)
    return None


def read_name(value: object) -> str | None:
    """Returns a field as the text by which it is compared with others, or None."""
    if value is None or isinstance(value, dict | list):
        return None
    return scalar_text(value).strip() or None


def _column(fact: Fact) -> str:
    if fact.field is None:
        return TIMES
    return f"numbers of {fact.field}" if fact.reads_number else f"names of {fact.field}"


def _within_ms(fact: Fact) -> float | None:
    return None if fact.within is None else duration_ms(fact.within, "within")


class FactRule:
    """How one task keeps histories and computes facts."""

    def __init__(self, task: Task) -> None:
        facts = task.facts or {}
        history = task.history or History()
        self.size = history.size or 100
        self.dedupe = bool(history.dedupe)
        self.max_keys = task.max_keys
        self.keeps_history = task.keeps_history
        self.paths = list(dict.fromkeys(fact.field for fact in facts.values() if fact.field is not None))
        self._plans = [
            _Plan(name, fact.op, _column(fact), _within_ms(fact), fact.needs_time) for name, fact in facts.items()
        ]
        self._number_paths = {_column(fact): fact.field for fact in facts.values() if fact.field and fact.reads_number}
        self._name_paths = {_column(f): f.field for f in facts.values() if f.field and not f.reads_number}
        columns = [_column(fact) for fact in facts.values() if fact.op != "value" and fact.field is not None]
        columns.append(TIMES)  # It is kept even if nothing needs it yet, because it also counts the events.
        if self.dedupe:
            columns.append(IDS)
        self._empty = KeyHistory(history_basis(task), 0, None, dict.fromkeys(columns, b""))
        self._told: set[str] = set()

    def continued(self, stored: KeyHistory | None) -> KeyHistory:
        """Returns a key's history with every column that these facts need, or an empty one if it can't go on."""
        if stored is None:
            return self._empty
        if stored.basis != self._empty.basis:
            self._tell_once("each key's history begins again, because [input] has another key or time")
            return self._empty
        if stored.columns.keys() >= self._empty.columns.keys():
            return stored
        columns = dict(stored.columns)
        for column in self._empty.columns.keys() - columns.keys():
            self._tell_once(f"the histories lack the {column} of their earlier events, which count as missing")
            missing = number_cell(None) if column in self._number_paths else name_cell(None)
            columns[column] = missing * len(stored.numbers(TIMES))
        return stored._replace(columns=columns)

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            log.warning("%s", message)

    def is_duplicate(self, history: KeyHistory, event_id: str | None) -> bool:
        return self.dedupe and history.has(IDS, name_cell(event_id))

    def add(
        self, earlier: KeyHistory, fields: dict[str, Any], time_ms: int | None, event_id: str | None
    ) -> tuple[KeyHistory, Facts]:
        """Returns the history with one more event, and that event's facts."""
        own: dict[str, Any] = {TIMES: time_ms}  # by column
        cells = {TIMES: number_cell(time_ms)}
        for column, path in self._number_paths.items():
            own[column] = read_number(fields.get(path))
            cells[column] = number_cell(own[column])
        for column, path in self._name_paths.items():
            own[column] = read_name(fields.get(path))
            cells[column] = name_cell(own[column])
        if self.dedupe:
            cells[IDS] = name_cell(event_id)
        history = earlier.with_event({column: cells[column] for column in self._empty.columns}, self.size)

        view = _View(history)
        facts = Facts({}, [], [], view.is_late)
        for plan in self._plans:
            name, op, column, within_ms, needs_time = plan
            if (needs_time and time_ms is None) or (column != TIMES and own[column] is None):
                facts.values[name] = None
                facts.unreadable.append(name)
            elif op == "value":
                facts.values[name] = own[column]
            else:
                facts.values[name] = view.value_of(plan)
                if within_ms is not None and view.has_forgotten_within(within_ms):
                    facts.cut_short.append(name)
        return history, facts


class _View:
    """Reads a history whose newest event is the one being judged. That event has all that the facts asked for need."""

    def __init__(self, history: KeyHistory) -> None:
        self._history = history
        self._numbers: dict[str, list[float]] = {}
        self._times = history.numbers(TIMES)
        self._is_in_order = not isnan(sum(self._times)) and self._times == sorted(self._times)
        self.is_late = len(self._times) > 1 and self._times[-1] < self._times[-2]

    def value_of(self, plan: _Plan) -> bool | int | float | None:
        _, op, column, within_ms, _ = plan
        if op in _SUMMARIES:
            return _SUMMARIES[op](_present(self._within(self._column(column), within_ms)))
        if op == "count":
            return len(self._within(self._times, within_ms))
        if op == "distinct":
            return len(set(self._within(self._history.names(column), within_ms)) - {0})
        if op == "since_last":
            return self._since_last()
        if op == "is_new":
            *earlier, own = self._history.names(column)
            return own not in earlier if any(earlier) else None
        return self._ratio_to_median(column)

    def has_forgotten_within(self, within_ms: float) -> bool:
        forgotten_ms = self._history.forgotten_ms
        return forgotten_ms is not None and forgotten_ms >= self._times[-1] - within_ms

    def _column(self, column: str) -> list[float]:
        if column not in self._numbers:
            self._numbers[column] = self._history.numbers(column)
        return self._numbers[column]

    def _within(self, cells: list[_Cell], within_ms: float | None) -> list[_Cell]:
        """Returns the cells of the newest event, and of those that are at most `within_ms` before it and not after."""
        if within_ms is None:
            return cells
        now = self._times[-1]
        since = now - within_ms
        if self._is_in_order:
            return cells[bisect_left(self._times, since) :]
        return [cell for cell, time in zip(cells, self._times, strict=True) if since <= time <= now]

    def _since_last(self) -> float | None:
        now = self._times[-1]
        before = self._times[-2:-1] if self._is_in_order else [time for time in self._times[:-1] if time <= now]
        return (now - max(before)) / 1000 if before else None

    def _ratio_to_median(self, column: str) -> float | None:
        numbers = self._column(column)
        earlier = _present(numbers[:-1])
        usual = median(earlier) if earlier else 0.0
        return numbers[-1] / usual if abs(usual) >= _SMALLEST else None


def _present(numbers: list[float]) -> list[float]:
    if isnan(sum(numbers)):
        return [number for number in numbers if not isnan(number)]
    return numbers


def in_words(values: FactValues) -> str:
    """Returns facts as a language model is shown them."""
    return "; ".join(f"{name}: {_worded(value)}" for name, value in values.items())


def _worded(value: bool | int | float | None) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if abs(value) < 1:
        return f"{value:.3g}"
    return f"{value:.2f}".rstrip("0").removesuffix(".")
