"""Finds a table's delimiter and header row, below whatever title it has."""

import csv
import difflib
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from riparian.schemas.errors import RiparianError
from riparian.schemas.input import fallbacks
from riparian.schemas.limits import MAX_RECORD_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.events.fields import column_name

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_EVENT_COLUMNS = {"id", "key", "time", "state"}
_SAMPLE_LINES = 100
_DATA = re.compile(r"^ *-?\d[\d.,:T-]*Z? *$|(\w+\W+){5}\w")  # This is a number, a time or a sentence.
# A table with one column may be plain lines of text, so its cells are taken for data more readily.
_DATA_IF_ALONE = re.compile(r"^ *-?\d|(\w+\W+){2}\w|[.?!] *$")

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class Header(NamedTuple):
    """A row that is, or may be, a table's header."""

    delimiter: str
    first_line: int
    last_line: int
    cells: list[str]  # Empty cells at the row's end are left out.
    has_delimiter: bool  # A delimiter counts even if only empty cells follow it.

    @property
    def columns(self) -> list[str]:
        return [column_name(cell) or f"column_{index}" for index, cell in enumerate(self.cells, 1)]

    @property
    def indexes(self) -> dict[str, int]:
        """Returns each column's index by its name. Of two columns with one name, the last counts."""
        return {column: index for index, column in enumerate(self.columns)}


def _candidate_rows(sample: str, delimiter: str) -> Iterator[Header]:
    """Yields the sample's first rows as `delimiter` cuts them, without the empty ones."""
    lines = sample.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    reader = csv.reader((line.replace("\r", " ") + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    first_line = 1
    for cells in reader:
        has_delimiter = len(cells) > 1
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield Header(delimiter, first_line, reader.line_num, cells, has_delimiter)
        first_line = reader.line_num + 1


def _columns_of(path: str, may_hold_json: bool = True) -> list[str]:
    """Returns the columns in which a path or one of its fallbacks may begin."""
    paths = [path, *fallbacks(path)]
    if may_hold_json:
        paths += [one.partition(".")[0] for one in fallbacks(path)]
    return [column_name(one) for one in paths]


def _mapped_columns(mapping: Input) -> list[str]:
    paths = [*mapping.state_paths, mapping.id, *mapping.key_paths, mapping.time, *mapping.labels.values()]
    return [column for path in paths if path for column in _columns_of(path, not path.startswith("labels."))]


def _is_read(column: str, columns: list[str], mapping: Input) -> bool:
    """Returns whether a task takes anything from a column of this name."""
    if mapping.decoder or (mapping.state is None and "state" not in columns):
        return True  # The whole row is read.
    parts = {"state": mapping.state, "id": mapping.id, "key": mapping.key, "time": mapping.time, "image": mapping.image}
    defaults = [part for part, path in parts.items() if path is None]
    named = [*_mapped_columns(mapping), column_name(mapping.image or "")]
    return column in defaults or column in named or column.startswith("labels.")


def named_header(sample: str, mapping: Input) -> Header | None:
    """Returns the first row with the most columns that the task, or the event format, has a name for."""
    mapped = set(_mapped_columns(mapping))
    # A column's own name may contain a bar, and must not then be split into fallbacks.
    barred = {column for column in mapped if "|" in column}
    best = None
    best_rank = (0, 0, 0, 0)
    for delimiter in _DELIMITERS:
        widest = 0
        for row in _candidate_rows(sample, delimiter):
            names = (mapped | _EVENT_COLUMNS) & {*row.columns}
            # A lone "key" or "state" below a row just as wide is data.
            is_plausible = names & mapped or len(names) > 1 or (names and len(row.cells) > widest)
            rank = (len(names & barred), len(names), -row.first_line, len(row.cells))
            if is_plausible and rank > best_rank:
                best = row
                best_rank = rank
            widest = max(widest, len(row.cells))
    return best


def _width(row: Header) -> int:
    """Returns the number of a row's cells, which is at least 2 if the row has a delimiter."""
    return max(len(row.cells), 2 if row.has_delimiter else 1)


def _shaped_header(sample: str) -> Header | None:
    """Returns the first row that is as wide as most rows are, under the delimiter that cuts rows most evenly."""
    best = None
    best_rank = (False, 0.0, 0)
    for delimiter in _DELIMITERS:
        rows = list(_candidate_rows(sample, delimiter))
        if not rows:
            continue
        rows_by_width = Counter(_width(row) for row in rows)
        count, usual_width = max((count, width) for width, count in rows_by_width.items())
        has_columns = usual_width > 1 and count > len(rows) / 3
        rank = (has_columns, count / len(rows), usual_width)
        if rank > best_rank:
            best = next((row for row in rows if len(row.cells) >= usual_width), rows[0])
            best_rank = rank
    return best


def find_header(sample: str, mapping: Input, name: str, fact_fields: Sequence[str] = ()) -> Header | None:
    """Returns a table's header, or None if it has no rows. Raises RiparianError if the header doesn't fit the task."""
    named = named_header(sample, mapping)
    header = named or _shaped_header(sample)
    if header is None:
        return None
    location = f"{name}: line {header.first_line}"
    _check_columns(header.columns, mapping, fact_fields, location, may_hold_json="{" in sample)
    if named is None:
        _refuse_data_as_header(header, location)
    if named is None or _has_text_above(header, sample):
        log.warning("%s is taken as the header, with the columns %.200s", location, ", ".join(header.columns))
    return header


def first_rows(sample: str, header: Header) -> list[dict[str, str]]:
    """Returns the sample's first rows below the header, by column."""
    rows = (row for row in _candidate_rows(sample, header.delimiter) if row.first_line > header.last_line)
    columns = header.columns
    return [dict(zip(columns, row.cells, strict=False)) for row in rows]


def _check_columns(
    columns: list[str], mapping: Input, fact_fields: Sequence[str], location: str, may_hold_json: bool
) -> None:
    """Raises RiparianError if a column that the task names is missing, or one that it reads is there twice."""
    required = [path for path in mapping.state_paths if not {path, *fallbacks(path)} & {*(mapping.optional or ())}]
    for path in (*required, mapping.id, *mapping.key_paths, mapping.time, *fact_fields):
        if path and not {*_columns_of(path, may_hold_json)} & {*columns}:
            nearest = difflib.get_close_matches(column_name(path), columns, n=1)
            advice = f'Did you mean "{nearest[0]}"?' if nearest else f"It has {columns!r:.200}."
            raise RiparianError(f'{location}: the header has no column "{path}", which the task names. {advice}')
    for column, count in Counter(columns).items():
        if count > 1 and (_is_read(column, columns, mapping) or column in map(column_name, fact_fields)):
            raise RiparianError(f"{location}: {count} columns are named {column!r}. Rename all but one.")


def _refuse_data_as_header(header: Header, location: str) -> None:
    data_pattern = _DATA if len(header.cells) > 1 else _DATA_IF_ALONE
    for cell in header.cells:
        if data_pattern.search(cell):
            advice = 'Add a header row, or set [input] format = "text" if each line is an event.'
            raise RiparianError(f"{location}: {cell!r:.60} looks like data, not a column's name. {advice}")


def _has_text_above(header: Header, sample: str) -> bool:
    lines_above = sample.split("\n")[: header.first_line - 1]
    return bool("".join(lines_above).strip(" \t,;|"))


def has_state(header: Header, mapping: Input) -> bool:
    """Returns whether the header has every column that an event's state is read from."""
    return all({*_columns_of(path)} & {*header.columns} for path in mapping.state_paths or ["state"])
