"""Makes up a record that a task can read, for the page to offer."""

import json
from datetime import UTC, datetime
from typing import Any

from riparian.schemas.decision import Source
from riparian.schemas.input import fallbacks
from riparian.schemas.task import Task
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.record import Record

_TIME = datetime(2026, 1, 5, 9, tzinfo=UTC)
_NUMBER = 42.5
_NUMERIC_NAMES = ("amount", "price", "total", "quantity")
# A pattern can't be run backwards, so it is offered the first of these common layouts that it matches.
_LOG_LINES = (
    "2026-01-05T09:00:00Z web-1 app[41]: {}",
    "Jan  5 09:00:00 web-1 app[41]: {}",
    "2026-01-05 09:00:00,000 INFO  [main] {}",
    "2026-01-05T09:00:00Z INFO {}",
    "2026-01-05 09:00:00 INFO {}",
    "INFO {}",
    "{}",
)


def sample_record(task: Task) -> str | None:
    """Returns None if the task's pattern takes none of the lines that are known here."""
    mapping = task.input
    option, about = next(iter(next(iter(task.questions.values())).options.items()))
    text = " ".join((about or option).split())
    if mapping.format == "container":
        return f"2026-01-05T09:00:00.000000000Z stdout F {text}" if mapping.pattern is None else None
    if mapping.pattern is not None:
        records = (Record(value=line.format(text).encode(), source=Source(), id="") for line in _LOG_LINES)
        return next((record.value.decode() for record in records if decode(record, mapping)[1] is None), None)
    if (
        mapping.reads_text
        or mapping.starts
        or not (mapping.named_paths or mapping.each or task.looks_back or task.facts)
    ):
        return text
    fields = _fields(task, text)
    if mapping.format in ("csv", "tsv"):
        delimiter = "," if mapping.format == "csv" else "\t"
        cells = ['"{}"'.format(str(value).replace('"', '""')) for value in fields.values()]
        return f"{delimiter.join(fields)}\n{delimiter.join(cells)}"
    record: Any = {}
    for path, value in fields.items():
        _put(record, path, value)
    for path in reversed(mapping.each.removesuffix("*").split("*") if mapping.each else []):
        record = _put({}, path.strip("."), [record]) if path.strip(".") else [record]
    return json.dumps(record, ensure_ascii=False)


def _fields(task: Task, text: str) -> dict[str, Any]:
    """Returns a value for each path that the task reads."""
    mapping = task.input
    values: dict[str, Any] = {mapping.id: "sample-1"} if mapping.id else {}
    values |= dict.fromkeys(mapping.key_paths or (["key"] if task.looks_back else []), "key-1")
    if mapping.time or any(fact.needs_time for fact in (task.facts or {}).values()):
        has_format = "%" in (mapping.time_format or "") and "%Z" not in (mapping.time_format or "")
        values[mapping.time or "time"] = _TIME.strftime(mapping.time_format or "") if has_format else _TIME.isoformat()
    for path in mapping.state_paths or ["state"]:
        values.setdefault(path, _NUMBER if path.endswith(_NUMERIC_NAMES) else text)
    for fact in (task.facts or {}).values():
        if fact.field is not None:
            values[fact.field] = _NUMBER if fact.reads_number else values.get(fact.field, "first")
    return {fallbacks(path)[0]: value for path, value in values.items()}


def _put(record: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    *outer, name = path.split(".")
    holder = record
    for step in outer:
        if not isinstance(holder.get(step), dict):
            holder[step] = {}
        holder = holder[step]
    holder[name] = value
    return record
