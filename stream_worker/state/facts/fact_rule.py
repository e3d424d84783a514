"""Computes a task's facts from an event and its key's history.

Sums are rounded once, from their exact value, and the rest is comparisons and single divisions. So a fact has the same
bits on every machine. There are no running totals, so a wrong event stops mattering once no fact covers it.
The arithmetic is in kernels/tabular.
"""

import re
from collections.abc import Sequence
from math import inf, nan

import msgspec
import numpy as np

from riparian.kernels.tabular._native import FactProgram
from riparian.schemas.errors import EventError
from riparian.schemas.facts import Fact, FactValues
from riparian.schemas.limits import MAX_HISTORY, RECENT_EVENTS
from riparian.schemas.task import Task
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.names import refuse_rounded
from riparian.stream_worker.events.numbers import has_two_readings, read_number, two_readings
from riparian.stream_worker.state.facts.history import KINDS, NAMES_OF, NUMBERS_OF, TIMES, Cells, KeyHistory, name_cell

# Most amounts in a table look like this. Such a text has one reading under either decimal mark, which `float` gives.
_AMOUNT = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]{1,2})?")


class Facts(msgspec.Struct, gc=False):
    """The facts of one event."""

    values: FactValues
    cut_short: list[str]  # those that needed more than the history holds
    unreadable: list[str]  # those that are null because the event lacks their field or its time
    is_late: bool = False  # The event before it has a later time.
    reads_older_names: bool = False  # An `is_new` depends on events that the history has forgotten.


class _Plan(msgspec.Struct, frozen=True):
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
        return KINDS if fact.reads_kind else TIMES
    return (NUMBERS_OF if fact.reads_number else NAMES_OF) + fact.field


class FactRule:
    """Computes one task's facts."""

    def __init__(self, task: Task) -> None:
        self.paths = list(dict.fromkeys(task.fact_fields))
        self.reads_kind = any(fact.reads_kind for fact in (task.facts or {}).values())
        self._decimal = task.input.decimal
        # With `[history] size`, a fact is about those last events only, so it never misses an earlier one.
        self._is_sized = task.history is not None and task.history.size is not None
        facts = task.facts or {}
        plans = [_Plan(name, fact.op, column_of(fact), fact.within_ms, fact.needs_time) for name, fact in facts.items()]
        median_rows = MAX_HISTORY if self._is_sized else RECENT_EVENTS
        self._program = FactProgram(tuple(map(msgspec.structs.astuple, plans)), TIMES, median_rows)
        fields = {column_of(fact): (fact.field, fact.reads_number) for fact in facts.values() if fact.field is not None}
        self._fields = [(column, self.paths.index(path), is_number) for column, (path, is_number) in fields.items()]

        looking_back = [plan for plan in plans if plan.op != "value"]
        self._with_older_names = [] if self._is_sized else [plan for plan in plans if plan.op == "is_new"]
        self._from_table_alone = [plan for plan in looking_back if plan not in self._with_older_names]
        self._longest_ms = max((plan.within_ms for plan in plans if plan.within_ms is not None), default=-inf)
        self._covers_all_events = not self._is_sized and any(fact.covers_all_events for fact in facts.values())

    def read(self, values: Sequence[object], time_ms: int | None) -> tuple[Cells, str | None]:
        """Returns an event's cells, from the value of each of `paths`, and then from its kind if it `reads_kind`.

        A field that the event lacks is None.
        Raises EventError for a text that is ambiguous. If one reading is far likelier, it returns a warning instead.
        """
        cells: Cells = {TIMES: nan if time_ms is None else float(time_ms)}
        if self.reads_kind:
            cells[KINDS] = name_cell(read_name(values[-1]))
        warning = None
        for column, index, is_number in self._fields:
            value = values[index]
            if is_number and isinstance(value, str) and _AMOUNT.fullmatch(value):
                cells[column] = float(value)
            elif is_number:
                number = read_number(value, self._decimal)
                cells[column] = nan if number is None else number
                if self._decimal is None and has_two_readings(value):
                    warning = _warning_of_two_readings(str(value), number, self.paths[index])
            else:
                if isinstance(value, str):
                    refuse_rounded(value, self.paths[index])
                cells[column] = name_cell(read_name(value))
        return cells, warning

    def facts_alone(self, values: Sequence[object]) -> Facts:
        """Returns the facts of a task that has only `value` facts. It takes an ambiguous number as unreadable."""
        cells: Cells = {}
        for column, index, _ in self._fields:
            number = read_number(values[index], self._decimal)
            cells[column] = nan if number is None else number
        return self.facts(cells, None)

    def facts(self, cells: Cells, history: KeyHistory | None) -> Facts:
        """Returns the facts of an event, which is the newest of `history`. Only `value` needs no history."""
        if history is None:
            values, unreadable, _ = self._program.run(cells, None, None)
            return Facts(values, [], unreadable)
        values, unreadable, is_late = self._program.run(cells, history.table, history.columns)
        facts = Facts(values, [], unreadable, is_late)
        for plan in self._with_older_names:
            if values[plan.name] is not False and plan.name not in unreadable:
                _look_in_older_names(plan, history, facts)
        if history.unread_until or (history.taken > len(history.table) and self._may_cover_forgotten_events(history)):
            self._name_those_cut_short(history, facts)
        return facts

    def _may_cover_forgotten_events(self, history: KeyHistory) -> bool:
        return self._covers_all_events or _reaches_forgotten_events(history, self._longest_ms)

    def _name_those_cut_short(self, history: KeyHistory, facts: Facts) -> None:
        names = set(facts.cut_short)
        for plan in self._from_table_alone:
            if plan.name not in facts.unreadable and self._is_cut_short(plan, history, facts.values[plan.name]):
                names.add(plan.name)
        facts.cut_short = [name for name in facts.values if name in names]

    def _is_cut_short(self, plan: _Plan, history: KeyHistory, value: object) -> bool:
        """Returns whether something that was forgotten, or never read, could have changed a fact's value."""
        if value is not False and history.unread_rows(plan.column) and self._covers_unread_rows(plan, history):
            return True
        if plan.within_ms is not None:
            return _reaches_forgotten_events(history, plan.within_ms)
        if self._is_sized or plan.op in ("since_last", "ratio_to_median"):
            return False
        return history.taken > len(history.table)

    def _covers_unread_rows(self, plan: _Plan, history: KeyHistory) -> bool:
        """Returns whether a fact covers events from before the task read its field."""
        unread_rows = history.unread_rows(plan.column)
        if plan.within_ms is not None:
            times = history.numbers(TIMES)
            unread = times[:unread_rows]
            return bool(np.any((unread >= times[-1] - plan.within_ms) & (unread <= times[-1])))
        if plan.op == "ratio_to_median" and not self._is_sized:
            return len(history.table) - RECENT_EVENTS < unread_rows
        return True


def _warning_of_two_readings(text: str, number: float | None, path: str) -> str:
    """Raises EventError if neither reading is likelier, in which case there is no `number`."""
    if number is None:
        raise EventError("invalid_field", two_readings(text, path))
    return f"is read with the number {number:g}, though {two_readings(text, path)}"


def _reaches_forgotten_events(history: KeyHistory, within_ms: float) -> bool:
    if history.forgotten_ms is None:
        return False
    table = history.table
    return history.forgotten_ms >= table.number(len(table) - 1, history.columns[TIMES]) - within_ms


def _look_in_older_names(plan: _Plan, history: KeyHistory, facts: Facts) -> None:
    """Completes an `is_new` whose name none of the history's earlier rows has."""
    older = history.older_names[plan.column]
    own = history.table.cell(len(history.table) - 1, history.columns[plan.column])
    if older.table.find(0, own) is not None:
        facts.values[plan.name] = False
        facts.reads_older_names = True
        return
    if len(older.table):
        facts.values[plan.name] = True
    if not older.is_whole or plan.column in history.unread_until:
        facts.cut_short.append(plan.name)
        facts.reads_older_names = True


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
