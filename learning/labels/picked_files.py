"""The files that `pick` and `label` write, and how they are read back as an INPUT.

Each event in them says why it was picked. Only those that were drawn at random are a fair sample of their stream.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from riparian.schemas.event import PICKED
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.fields import column_name
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.inputs import read_records

AT_RANDOM = "at random"
STATE_COLUMN = "state"

_START_BYTES = 1 << 16
_LONGEST_CELL = 32_000  # A spreadsheet's cell holds 32,767 characters.
# A spreadsheet would run such a cell as a formula, or turn it into a number, a date or a truth value.
_CHANGED_BY_SPREADSHEET = re.compile(r"""\s*[=+\-@'\[{"]|[\d\s.,:/%eE+-]+\Z|(true|false|null)\Z""", re.IGNORECASE)
_SAFE_NUMBER = re.compile(r"0|[1-9]\d{0,10}")


def is_unfair(reason: object) -> bool:
    """Returns whether an event with this mark was picked for what it is. One with no mark counts as a fair sample."""
    return bool(reason) and str(reason).strip().casefold() != AT_RANDOM


def cell_of(value: object) -> str:
    """Returns a value as a table's cell. An apostrophe comes before a text that a spreadsheet would change."""
    if not isinstance(value, str):
        return msgspec.json.encode(value).decode()[:_LONGEST_CELL]
    return ("'" + value if _CHANGED_BY_SPREADSHEET.match(value) else value)[:_LONGEST_CELL]


def id_cell(event_id: str) -> str:
    return event_id if _SAFE_NUMBER.fullmatch(event_id) else cell_of(event_id)


def value_of(cell: str) -> object:
    """Undoes `cell_of`."""
    if cell.startswith("'"):
        return cell[1:]
    if _CHANGED_BY_SPREADSHEET.match(cell):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(cell.lower() if cell.isalpha() else cell)
    return cell


def is_picked_file(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(_START_BYTES)
    return PICKED.encode() in start.replace(b"\0", b"")  # A spreadsheet may have saved it in UTF-16.


def is_table(path: str) -> bool:
    with open(path, "rb") as file:
        return not file.read(_START_BYTES).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def needs_its_input(task: Task, path: str) -> bool:
    """Returns whether the file lacks what the task reads: earlier events, facts or, in a table, the frames."""
    if task.looks_back or not is_table(path):
        return lines_need_input(task)
    first = next(_rows(path), None)
    return bool(task.facts) or (first is not None and "thumbnail" in first[1])


def lines_need_input(task: Task) -> bool:
    """Returns whether the lines that `label` writes lack what the task reads."""
    return task.looks_back or (bool(task.facts) and not reads_own_fields(task.input))


def reads_own_fields(mapping: Input) -> bool:
    """Returns whether a line of JSON with an event's own fields is read as the event's record was."""
    return mapping.format in ("auto", "json") and not (
        mapping.decoder or mapping.each or mapping.pattern or mapping.starts
    )


def mapping_of_lines(mapping: Input) -> Input:
    """Returns how the lines that `label` writes are read: with the record's own fields, or else as plain events."""
    if reads_own_fields(mapping):
        return replace(mapping, encoding=None, labels={})
    return Input(time_format=mapping.time_format, timezone=mapping.timezone)


def picked_records(path: str, task: Task) -> tuple[Iterator[Record], Input]:
    """Returns a picked file's events, and the [input] by which they are read."""
    if not is_table(path):
        mapping = mapping_of_lines(task.input)
        return read_records(path, replace(mapping, format="json")), mapping
    names = {column_name(name): name for name in task.input.state_paths}  # A header's letter case is lost.
    return (_as_event(record, row, names) for record, row in _rows(path)), Input()


def _rows(path: str) -> Iterator[tuple[Record, dict[str, str]]]:
    for record in read_records(path, Input(format="tsv" if path.lower().endswith(".tsv") else "csv")):
        yield record, {} if record.failure else msgspec.json.decode(record.value)


def _as_event(record: Record, row: dict[str, str], names: dict[str, str]) -> Record:
    if record.failure is not None:
        return record
    event: dict[str, Any] = {name: cell for name, cell in row.items() if name.startswith("labels.") or name == PICKED}
    event["id"] = row.get("id", "").removeprefix("'")
    fields = {
        name.partition(".")[2]: cell for name, cell in row.items() if name.startswith(f"{STATE_COLUMN}.") and cell
    }
    event["state"] = {names.get(name, name): value_of(cell) for name, cell in fields.items()} or value_of(
        row.get(STATE_COLUMN, "")
    )
    return replace(record, value=msgspec.json.encode(event))
