"""Groups a table's lines into rows, in time that is linear in their number."""

import csv
import enum
from collections import deque
from collections.abc import Iterator

from riparian.schemas.limits import MAX_RECORD_BYTES
from riparian.stream_worker.sources.files.text import Line

_MAX_ROW_LINES = 100_000


class _Quotes(enum.Enum):
    """How a row's quotes stand at the end of a line."""

    CLOSED = enum.auto()
    OPEN = enum.auto()
    BROKEN = enum.auto()


class RowReader:
    """Iterates over the rows of a table, whose quoted cells may span lines.

    If a row is malformed, only its first line fails, and the next row starts on the line after that.

    A row continues on another line only inside quotes. So the state of the quotes after that line doesn't depend on
    where the row began, and lines that were read ahead for one row needn't be parsed again for the next.
    """

    def __init__(self, lines: Iterator[Line], delimiter: str, width: int) -> None:
        self._lines = lines
        self._delimiter = delimiter
        self._width = width
        self._ahead: deque[Line] = deque()  # All of these lines but the last leave an open quote open.
        self._quotes_ahead = _Quotes.OPEN  # This is how the quotes stand after the last of them.
        self._size_ahead = 0
        self._partial_rows_ahead = 0

    def __iter__(self) -> Iterator[tuple[Line, list[str] | None]]:
        """Yields each row's first line, and its cells if its quotes are in order."""
        while line := self._next_line():
            cells = self._read_row(line)
            if cells is None and self._delimiter == "\t":
                cells = line.text.split("\t")  # Much TSV has no quoting at all, and there a quote is text.
            yield line, cells

    def _next_line(self) -> Line | None:
        if not self._ahead:
            return next(self._lines, None)
        line = self._ahead.popleft()
        self._size_ahead -= len(line.text)
        if not self._is_whole_tsv_row(line):
            self._partial_rows_ahead -= 1
        return line

    def _read_row(self, first: Line) -> list[str] | None:
        """Returns the cells of the row that begins at `first`, or None if it can't be read as a quoted row."""
        if first.failure:
            return None
        quotes, cells = self._parse([first.text])
        if quotes is not _Quotes.OPEN:
            return cells
        if not self._ahead:
            self._quotes_ahead = _Quotes.OPEN
        self._read_ahead(first)
        if self._quotes_ahead is not _Quotes.CLOSED:
            return None
        if self._is_whole_tsv_row(first) and self._partial_rows_ahead == 0:
            return None  # Each line is a whole row by itself, so the quotes are text.
        _, cells = self._parse([first.text, *(line.text for line in self._ahead)])
        if cells is not None:
            self._ahead.clear()
            self._size_ahead = self._partial_rows_ahead = 0
        return cells

    def _read_ahead(self, first: Line) -> None:
        """Reads on until the quote that `first` leaves open is closed or broken, or the row is too long."""
        while self._quotes_ahead is _Quotes.OPEN:
            if len(first.text) + self._size_ahead >= MAX_RECORD_BYTES or 1 + len(self._ahead) >= _MAX_ROW_LINES:
                return
            line = next(self._lines, None)
            if line is None:
                return
            self._ahead.append(line)
            self._size_ahead += len(line.text)
            if not self._is_whole_tsv_row(line):
                self._partial_rows_ahead += 1
            if line.failure:
                self._quotes_ahead = _Quotes.BROKEN
            else:
                self._quotes_ahead, _ = self._parse(['"' + line.text])  # The line begins inside the open quote.

    def _parse(self, texts: list[str]) -> tuple[_Quotes, list[str] | None]:
        """Returns how the quotes stand after these lines, and the cells if they are closed."""
        # The reader asks for the extra line only if a quote is still open.
        lines = [text + "\n" for text in texts] + ['"\n']
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return _Quotes.BROKEN, None
        if reader.line_num > len(texts):
            return _Quotes.OPEN, None
        return _Quotes.CLOSED, cells

    def _is_whole_tsv_row(self, line: Line) -> bool:
        return self._delimiter == "\t" and line.text.count("\t") == self._width - 1
