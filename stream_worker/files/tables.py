"""CSV and TSV rows as records, each a JSON object of its cells."""

import csv
import json
from collections import deque
from collections.abc import Iterator

from riparian.schemas.decision import Failure, Source
from riparian.schemas.limits import MAX_RECORD_BYTES
from riparian.stream_worker.files.header import Header
from riparian.stream_worker.files.text import Line, Text
from riparian.stream_worker.record import Record

_MAX_ROW_LINES = 100_000


class _Rows:
    """Feeds lines to the csv module, and can take back all but the first line of a row that proves broken."""

    def __init__(self, lines: Iterator[Line], header: Header) -> None:
        self._lines = lines
        self._delimiter, self._width = header.delimiter, len(header.cells)
        self._again: deque[Line] = deque()
        self._taken: list[Line] = []

    def _next_line(self) -> Line | None:
        return self._again.popleft() if self._again else next(self._lines, None)

    def _row_text(self) -> Iterator[str]:
        size = 0
        while (line := self._taken[-1]).failure is None and size < MAX_RECORD_BYTES:
            yield line.text + "\n"
            size += len(line.text)
            if len(self._taken) == _MAX_ROW_LINES or (following := self._next_line()) is None:
                return
            self._taken.append(following)

    def __iter__(self) -> Iterator[tuple[Line, list[str] | None]]:
        """Each row's first line, and its cells if its quotes are in order."""
        while line := self._next_line():
            self._taken = [line]
            try:
                rows = csv.reader(self._row_text(), delimiter=self._delimiter, skipinitialspace=True, strict=True)
                cells = next(rows, None)
            except csv.Error:
                cells = None
            # Much TSV has no quoting at all. There a quote is text, and lines that are each a whole row are rows.
            is_tsv, tabs = self._delimiter == "\t", {taken.text.count("\t") for taken in self._taken}
            if cells is None or (is_tsv and len(self._taken) > 1 and tabs == {self._width - 1}):
                self._again.extendleft(reversed(self._taken[1:]))
                cells = line.text.split("\t") if is_tsv else None
            yield line, cells


def table_records(text: Text, header: Header) -> Iterator[Record]:
    columns, names = header.columns, [cell.strip() for cell in header.cells]
    lines = (line for line in text.lines() if line.number > header.last_line or line.failure)
    for line, cells in _Rows(lines, header):
        source = Source(line=line.number)
        if line.failure or cells is None:
            unclosed = Failure("invalid_row", 'a quote is left open, or text follows a closing quote. Write " as "".')
            yield text.record(line.text, source, line.failure or unclosed)
            continue
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells[: len(names)] == names:  # tables that were joined repeat their header
            continue
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            advice = f" Put a cell that holds {header.delimiter!r} in quotes." * (len(cells) > len(columns))
            message = f"the row has {len(cells)} cells, and the header has {len(columns)}.{advice}"
            yield text.record(line.text, source, Failure("invalid_row", message))
        else:
            yield text.record(json.dumps(dict(zip(columns, cells, strict=False)), ensure_ascii=False), source)
