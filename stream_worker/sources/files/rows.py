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
        # Making a parser costs more than parsing a row, so there is one. It raises IndexError if it needs more lines.
        self._unparsed: list[str] = []  # The parser takes the last line first.
        self._parser = csv.reader(
            iter(self._unparsed.pop, None), delimiter=delimiter, skipinitialspace=True, strict=True
        )

    def __iter__(self) -> Iterator[tuple[Line, list[str] | None]]:
        """Yields each row's first line, and its cells if its quotes are in order."""
        while line := self._take_line_ahead() if self._ahead else next(self._lines, None):
            cells: list[str] | _Quotes | None = None
            if line.failure is None:
                cells = self._parse(line.text)
                if cells is _Quotes.OPEN:
                    cells = self._read_long_row(line)
            if type(cells) is list:
                yield line, cells
            else:
                # Much TSV has no quoting at all, and there a quote is text.
                yield line, line.text.split("\t") if self._delimiter == "\t" else None

    def _take_line_ahead(self) -> Line:
        line = self._ahead.popleft()
        self._size_ahead -= len(line.text)
        if not self._is_whole_tsv_row(line):
            self._partial_rows_ahead -= 1
        return line

    def _read_long_row(self, first: Line) -> list[str] | None:
        """Returns the cells of a row whose first line leaves a quote open, or None if it isn't a quoted row."""
        if not self._ahead:
            self._quotes_ahead = _Quotes.OPEN
        self._read_ahead(first)
        if self._quotes_ahead is not _Quotes.CLOSED:
            return None
        if self._is_whole_tsv_row(first) and self._partial_rows_ahead == 0:
            return None  # Each line is a whole row by itself, so the quotes are text.
        self._unparsed += [line.text + "\n" for line in reversed(self._ahead)]
        cells = self._parse(first.text)
        self._unparsed.clear()
        if not isinstance(cells, list):
            return None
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
                parsed = self._parse('"' + line.text)  # The line begins inside the open quote.
                self._quotes_ahead = _Quotes.CLOSED if isinstance(parsed, list) else parsed

    def _parse(self, text: str) -> list[str] | _Quotes:
        """Returns the cells of the row that begins with this line, or how its quotes stand if they aren't closed."""
        self._unparsed.append(text + "\n")
        try:
            return next(self._parser)
        except IndexError:
            return _Quotes.OPEN
        except csv.Error:
            return _Quotes.BROKEN

    def _is_whole_tsv_row(self, line: Line) -> bool:
        return self._delimiter == "\t" and line.text.count("\t") == self._width - 1
