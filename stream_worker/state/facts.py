"""Computes a task's facts from an event and its key's history.

Sums are rounded once, from their exact value, and the rest is comparisons and single divisions. So a fact has the same
bits on every machine. Nothing is carried from one event's facts to the next, so a wrong event spoils none for good.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import fsum, isnan
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riparian.schemas.errors import EventError
from riparian.schemas.facts import Fact, FactValues
from riparian.schemas.limits import RECENT_EVENTS
from riparian.schemas.task import Task
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.names import refuse_rounded
from riparian.stream_worker.events.numbers import has_two_readings, read_number, two_readings
from riparian.stream_worker.state.history import NAMES_OF, NUMBERS_OF, TIMES, KeyHistory

_SMALLEST = 1e-100  # Above this, no ratio can overflow.
_SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": fsum,
    "mean": lambda numbers: fsum(numbers) / len(numbers),
    "min": min,
    "max": max,
}


class Facts(NamedTuple):
    """The facts of one event."""

    values: FactValues
    cut_short: list[str]  # those that needed more than the history holds
    unreadable: list[str]  # those that are null because the event lacks their field or its time
    is_late: bool = False  # the event before it has a later time
    reads_older_names: bool = False  # an `is_new` rests on events that the history has forgotten


class _Plan(NamedTuple):
    """One fact, with what can be worked out before any event."""

    name: str
    op: str
    column: str  # that holds its field
    within_ms: float | None
    needs_time: bool


def read_name(value: object) -> str | None:
    """Returns a field as the text by which it is compared with others, or None."""
    if value is None or isinstance(value, dict | list):
        return None
    return " ".join(scalar_text(value).split()) or None


def column_of(fact: Fact) -> str:
    if fact.field is None:
        return TIMES
    return (NUMBERS_OF if fact.reads_number else NAMES_OF) + fact.field


class FactRule:
    """Computes one task's facts."""

    def __init__(self, task: Task) -> None:
        self.paths = list(dict.fromkeys(task.fact_fields))
        self._is_sized = task.history is not None and task.history.size is not None
        facts = task.facts or {}
        self._plans = [
            _Plan(name, fact.op, column_of(fact), fact.within_ms, fact.needs_time) for name, fact in facts.items()
        ]
        self._decimal = task.input.decimal
        read_decimal = partial(read_number, decimal=self._decimal)
        self._readers: dict[str, tuple[str, Callable[[object], object]]] = {
            column_of(fact): (fact.field, read_decimal if fact.reads_number else read_name)
            for fact in facts.values()
            if fact.field is not None
        }

    def check(self, fields: Mapping[str, Any]) -> str | None:
        """Raises EventError for a text that has no one meaning. Returns a warning if one has a likeliest meaning."""
        warning = None
        for column, (field, _) in self._readers.items():
            if not isinstance(text := fields.get(field), str):
                continue
            if column.startswith(NAMES_OF):
                refuse_rounded(text, field)
            elif self._decimal is None and has_two_readings(text):
                if (number := read_number(text)) is None:
                    raise EventError("invalid_field", two_readings(text, field))
                warning = f"is read with the number {number:g}, though {two_readings(text, field)}"
        return warning

    def facts(self, fields: Mapping[str, Any], time_ms: int | None, history: KeyHistory | None) -> Facts:
        """Returns the facts of an event, which is the newest of `history`. Only `value` needs no history."""
        view = None if history is None else _View(history, self._is_sized)
        facts = Facts({}, [], [], view is not None and view.is_late)
        own: dict[str, Any] = {column: read(fields.get(field)) for column, (field, read) in self._readers.items()}
        own[TIMES] = time_ms
        for plan in self._plans:
            if (plan.needs_time and time_ms is None) or (plan.column != TIMES and own[plan.column] is None):
                facts.values[plan.name] = None
                facts.unreadable.append(plan.name)
            elif plan.op == "value":
                facts.values[plan.name] = own[plan.column]
            else:
                assert view is not None
                facts.values[plan.name] = value = view.value_of(plan)
                if view.is_cut_short(plan, value):
                    facts.cut_short.append(plan.name)
        return facts._replace(reads_older_names=True) if view is not None and view.has_read_older_names else facts


class _View:
    """Reads a history whose newest event is the one being judged. That event has all that the facts asked for need."""

    def __init__(self, history: KeyHistory, is_sized: bool) -> None:
        """If the task has `[history] size`, its facts mean those last events, and no earlier ones."""
        self._history = history
        self._is_sized = is_sized
        self._times = history.numbers(TIMES)
        self._now = self._times.item(-1)
        self._rows_within: dict[float, NDArray[np.bool_]] = {}
        self._numbers: dict[tuple[str, float | None], list[float]] = {}
        self.has_read_older_names = False
        self.is_late = len(self._times) > 1 and self._now < self._times.item(-2)

    def value_of(self, plan: _Plan) -> bool | int | float | None:
        history = self._history
        if plan.op in _SUMMARIES:
            return _SUMMARIES[plan.op](self._numbers_within(plan.column, plan.within_ms))
        if plan.op == "count":
            return len(self._within(self._times, plan.within_ms))
        if plan.op == "distinct":
            return len(set(self._within(history.cells(plan.column), plan.within_ms).tolist()) - {0})
        if plan.op == "since_last":
            return self._since_last()
        if plan.op == "is_new":
            return self._is_new(plan.column)
        return self._ratio_to_median(plan.column)

    def is_cut_short(self, plan: _Plan, value: object) -> bool:
        """Returns whether something that was forgotten could have changed a fact's value."""
        history = self._history
        if plan.op == "is_new" and not self._is_sized:
            is_whole = history.older_names[plan.column].is_whole and plan.column not in history.unread_until
            self.has_read_older_names |= value is not False and not is_whole
            return value is not False and not is_whole
        if plan.column in history.unread_until and value is not False and self._lacks_unread_rows(plan):
            return True
        if plan.within_ms is not None:
            return history.forgotten_ms is not None and history.forgotten_ms >= self._now - plan.within_ms
        if self._is_sized or plan.op in ("since_last", "ratio_to_median"):
            return False
        return history.taken > history.rows.length

    def _lacks_unread_rows(self, plan: _Plan) -> bool:
        """Returns whether a fact covers events from before its field was read."""
        covered = self._within(np.arange(len(self._times)), plan.within_ms)
        if plan.op == "ratio_to_median" and not self._is_sized:
            covered = covered[-RECENT_EVENTS:]
        return bool(covered[0] < self._history.unread_rows(plan.column))

    def _within(self, cells: NDArray[Any], within_ms: float | None) -> NDArray[Any]:
        """Returns the cells of the newest event, and of those that are at most `within_ms` before it and not after."""
        if within_ms is None:
            return cells
        if within_ms not in self._rows_within:
            self._rows_within[within_ms] = (self._times >= self._now - within_ms) & (self._times <= self._now)
        return cells[self._rows_within[within_ms]]

    def _numbers_within(self, column: str, within_ms: float | None) -> list[float]:
        if (column, within_ms) not in self._numbers:
            self._numbers[column, within_ms] = _present(self._within(self._history.numbers(column), within_ms).tolist())
        return self._numbers[column, within_ms]

    def _since_last(self) -> float | None:
        earlier = self._times[:-1]
        before = earlier[earlier <= self._now]
        return (self._now - before.item(before.argmax())) / 1000 if len(before) else None

    def _is_new(self, column: str) -> bool | None:
        names = self._history.cells(column)
        own, earlier = names[-1], names[:-1]
        if own in earlier:
            return False
        older = earlier[:0] if self._is_sized else self._history.older_names[column].rows.column(0)
        if own in older:
            self.has_read_older_names = True
            return False
        return True if earlier.any() or len(older) else None

    def _ratio_to_median(self, column: str) -> float | None:
        numbers = self._history.numbers(column)
        *earlier, own = (numbers if self._is_sized else numbers[-RECENT_EVENTS:]).tolist()
        earlier = _present(earlier)
        usual = median(earlier) if earlier else 0.0
        return float(own / usual) if abs(usual) >= _SMALLEST else None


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
