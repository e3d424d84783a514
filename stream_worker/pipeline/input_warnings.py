"""Warnings about records that can be judged, though probably not as their user means. Each is given once.

They name fields and places, and show no value but a number that has two readings.
"""

import logging
from typing import Any

from riparian.schemas.event import PICKED, Event
from riparian.schemas.limits import MAX_CARRIED_BYTES
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.fields import column_name, listed
from riparian.stream_worker.events.labels import label_fields
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import DAY_NUMBERS_ADVICE, PLAUSIBLE_MS
from riparian.stream_worker.state.facts.fact_rule import Facts

log = logging.getLogger(__name__)

_WRAPPER_LEVELS = 2  # as in a search engine's hits.hits


def durations_of(task: Task) -> list[str]:
    """Names what goes by the events' times in a task."""
    durations = ["`expire`"] if task.window and task.window.expire else []
    for name, trigger in (task.triggers or {}).items():
        durations += [f"`{key}` of the trigger {name}" for key in trigger.durations]
    if any(fact.needs_time for fact in (task.facts or {}).values()):
        durations.append("[facts]")
    return durations


class InputWarnings:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._questions = {column_name(name) for name in task.questions}
        self._durations = durations_of(task)
        self._carried = [] if task.output is None else task.output.carry or []
        self._given: set[str] = set()

    def check_fields(self, record: Record, content: Any, mapping: Input) -> None:
        """Warns if the default mapping hides some of a record from the model, or takes many events for one."""
        if not isinstance(content, dict) or mapping.state is not None:
            return
        self._check_hidden_as_labels(record, content, mapping)
        if "state" not in content:
            self._check_wrapper(record, content)

    def check_key_and_time(self, record: Record, event: Event, time_ms: int | None) -> None:
        """Warns if an event lacks the key or the time that its window and its triggers go by."""
        mapping = self._task.input
        if event.key is None and mapping.key:
            sharing = "share one window" if self._task.window else "count as one key"
            self._warn("key", record, f"has no {listed(mapping.key_paths)}; events without a key {sharing}")
        if not self._durations:
            return
        duration = " and ".join(self._durations)
        field = f'"{mapping.time or "time"}"'
        if time_ms is None and event.time is not None:
            advice = "Write times in ISO 8601, or set [input] time_format, and timezone if they name a zone."
            self._warn("time", record, f"has a {field} that can't be read, so {duration} can't count it. {advice}")
        elif time_ms is None:
            advice = "Name the field under [input] time."
            self._warn(
                "time", record, f"has no {field}, and {duration} does nothing for events without a time. {advice}"
            )
        elif event.time is None and mapping.time:
            self._warn("time", record, f"has no {field}, so {duration} goes by the time of its message or frame")
        elif mapping.time_format is None and event.time is not None and time_ms not in PLAUSIBLE_MS:
            self._warn(
                "implausible time",
                record,
                f"has a {field} before 1990 or after 2099. A number is read as seconds, so {duration} misreads a "
                f"spreadsheet's day numbers. {DAY_NUMBERS_ADVICE}",
            )

    def warn_of_number(self, record: Record, warning: str) -> None:
        self._warn("two readings", record, warning)

    def check_facts(self, record: Record, facts: Facts) -> None:
        """Warns of each fact whose field can't be read, and of events that aren't in the order of their times."""
        for name in facts.unreadable:
            fact = (self._task.facts or {})[name]
            needs = (
                [] if fact.field is None else [f'{"a number" if fact.reads_number else "a value"} in "{fact.field}"']
            )
            if fact.needs_time:
                needs.append("a time")
            message = f"gets null for the fact {name}, which needs {' and '.join(needs)}"
            if fact.field is not None and fact.reads_number:
                message += ". Check the field's name, and write a number without a unit, as in 1200.5 or $1,200.50"
            self._warn(f"fact {name}", record, message)
        if facts.is_late:
            advice = "Facts look back in time, so sort an export oldest first."
            self._warn("late", record, f"is earlier than the event before it under the same key. {advice}")

    def warn_of_html(self, record: Record) -> None:
        self._warn("html", record, 'is HTML, and the model reads its markup. For its text, set [input] mask = "mail".')

    def warn_of_unused_history(self, record: Record) -> None:
        kept = "The histories are kept as they are, and won't count such events if the facts come back."
        self._warn("history", record, f"has a key with a history, and the task now has no facts that need one. {kept}")

    def check_carried(self, record: Record, found: dict[str, Any], carried: dict[str, Any]) -> None:
        """Warns if a field to be carried is missing, or too large."""
        if len(found) < len(self._carried) and "no carry" not in self._given:
            names = listed([path for path in self._carried if path not in found])
            self._warn("no carry", record, f"has no {names} to carry")
        if len(carried) < len(found):
            names = listed([path for path in found if path not in carried])
            self._warn(
                "carry",
                record,
                f"has too much to carry, so {names} is left out. The limit is {MAX_CARRIED_BYTES >> 10} KiB.",
            )

    def _check_hidden_as_labels(self, record: Record, content: dict[str, Any], mapping: Input) -> None:
        for field in label_fields(content, mapping):
            value = content[field]
            if field == "labels" and isinstance(value, dict):
                paths = [f"labels.{name}" for name in value]
            else:
                paths = [field] if value else []
            strangers = [
                path
                for path in paths
                if column_name(path.removeprefix("labels.")) not in self._questions
                and path not in (PICKED, mapping.id, *mapping.key_paths, mapping.time, *mapping.labels.values())
            ]
            if strangers:
                self._warn(
                    "labels",
                    record,
                    f"has {listed(strangers)}, which names no question. Labels are hidden from the model: to judge "
                    "this field too, list it under [input] state.",
                )

    def _check_wrapper(self, record: Record, content: dict[str, Any]) -> None:
        if "wrapper" not in self._given and (found := _list_of_objects(content, _WRAPPER_LEVELS)):
            path, length = found
            self._warn(
                "wrapper",
                record,
                f"is judged as one event, though {listed([path])} is a list of {length} objects. "
                "If those are the events, name the list under [input] each.",
            )

    def _warn(self, kind: str, record: Record, message: str) -> None:
        if kind not in self._given:
            self._given.add(kind)
            log.warning("%s %s", record.location, message)


def _list_of_objects(content: dict[str, Any], levels: int) -> tuple[str, int] | None:
    """Returns the path and the length of the first list of several objects."""
    for name, value in content.items():
        if isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value):
            return name, len(value)
        if isinstance(value, dict) and levels > 1 and (inner := _list_of_objects(value, levels - 1)):
            return f"{name}.{inner[0]}", inner[1]
    return None
