"""Refuses the records that a task could judge, but only by guessing what its user means."""

from typing import Any

from riparian.schemas.errors import ErrorCode, EventError, RiparianError
from riparian.schemas.event import PICKED, Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.fields import column_name, is_empty, listed, outer_names
from riparian.stream_worker.events.names import opened_key
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import DAY_NUMBERS_ADVICE
from riparian.stream_worker.pipeline.input_warnings import durations_of

_EVENT_FIELDS = frozenset([*Event.__struct_fields__, PICKED])


class UnfitTable(RiparianError):
    """Every row of a table would be refused for the same reason, so the command stops at the first."""


class Refusals:
    def __init__(self, task: Task) -> None:
        mapping = task.input
        paths = [mapping.id, *mapping.key_paths, mapping.time, mapping.image, *mapping.labels.values()]
        paths += [*task.fact_fields, *(() if task.output is None else task.output.carry or ())]
        self._read = outer_names(path for path in paths if path)
        self._keeps_state = task.keeps_state
        self._has_durations = bool(durations_of(task))
        self._names_key = bool(mapping.key_paths)
        self._reads_text = mapping.reads_text
        self._key_fields = listed(mapping.key_paths or ["key"])
        self._needs_key = task.facts_look_back and not (task.history is not None and task.history.one_key)

    def check(self, record: Record, event: Event, content: Any, mapping: Input) -> None:
        """Raises EventError for an event that was decoded from this content, or UnfitTable for its whole table."""
        has_fields = isinstance(content, dict)
        if has_fields and mapping.state is None and "state" in content and not record.has_accepted_fields:
            self._check_unread_fields(record, content)
        if event.key is None and self._needs_key and (self._names_key or (has_fields and not self._reads_text)):
            message = (
                f"has no {self._key_fields}, and facts over all such events together would mix their owners. Name the "
                "field of the account or device as [input] key. If the stream is one key, set [history] one_key = true."
            )
            is_whole_table = record.is_row and not self._names_key and "key" not in content
            raise _refusal(record, "missing_field", message, is_whole_table)
        if record.has_day_numbers and self._has_durations:
            raise UnfitTable(
                f"{record.location}: the table's times, such as {event.time}, may be a spreadsheet's day numbers or "
                f"seconds. {DAY_NUMBERS_ADVICE}"
            )
        if self._keeps_state and record.is_partitioned and record.key != event.key:
            self._check_message_key(opened_key(record.key), event)

    def _check_message_key(self, key: str | None, event: Event) -> None:
        # Any other Kafka key may be one that several keys share, such as their tenant, which keeps each of them whole.
        if key in (None, event.id) and key != event.key:
            fault = "has no Kafka key" if key is None else "has the event's id as its Kafka key"
            raise EventError(
                "unkeyed_message",
                f"the message {fault}, so the other events of its key may be in other partitions, and this task's "
                f"state would hold only a part of them. Have the producer key each message by {self._key_fields}, as "
                "`riparian send --task` does, or use a topic with one partition.",
            )

    def _check_unread_fields(self, record: Record, content: dict[str, Any]) -> None:
        """Refuses a record whose "state" may be a province or a status, and not the text to judge."""
        read = self._read | outer_names(record.routed_by) if record.routed_by else self._read
        unread = [
            name
            for name, value in content.items()
            if name not in _EVENT_FIELDS and not name.startswith("labels.") and column_name(name) not in read
            if record.is_row or not is_empty(value)
        ]
        if unread:
            message = (
                f'has "state", and also {listed(unread)}, which nothing would read. Under [input], list the fields to '
                'judge, or set state = "state" to judge only that one. Name a column of labels labels.QUESTION.'
            )
            raise _refusal(record, "unread_fields", message, record.is_row)


def _refusal(record: Record, code: ErrorCode, message: str, is_whole_table: bool) -> Exception:
    if is_whole_table:
        return UnfitTable(f"{record.location}: the table {message}")
    return EventError(code, f"the record {message}")
