"""Decodes a file and cuts it into lines, in bounded memory."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain, count

import msgspec

from riparian.schemas.decision import Failure, Source
from riparian.schemas.limits import MAX_RECORD_BYTES
from riparian.stream_worker.events.payload import TOO_LARGE
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.streams import Bytes, DamagedStream

# Bytes that don't decode become a lone surrogate, which no valid text has, so only their own record fails.
_MARK_BAD_BYTES = "riparian.mark"
_BAD_BYTES = "\udcff"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTES, getattr(error, "end", 0)))

_PIECE_CHARACTERS = 1 << 16
_BLOCK_BYTES = 1 << 16


class Line(msgspec.Struct, frozen=True, gc=False):
    """A line of text without its line break, numbered from 1. It has a `failure` if it couldn't be read.

    A line that is too long has no `text`, and keeps only its `beginning`.
    """

    number: int
    text: str
    failure: Failure | None = None
    beginning: str = ""


def _line_break(start: str, is_table: bool) -> str:
    """Returns the character that ends a line in a text that begins with `start`."""
    # Progress bars put lone carriage returns in logs. So in a log they end lines only if there is no line feed.
    head = start.partition("\n")[0].rstrip("\r") if is_table else start.removesuffix("\r")
    if "\r" in head and "\n" not in head:
        return "\r"
    return "\n"


class Text:
    """A decoded stream. `sample` is its start, with each line break as a newline, for telling its format.

    `line_count` is the number of lines that have been read so far.
    """

    def __init__(self, stream: Bytes, encoding: str, is_table: bool) -> None:
        self._stream = stream
        self._encoding = encoding
        sample = stream.start.decode(encoding, "replace").lstrip("\ufeff")
        self._newline = _line_break(sample[:_PIECE_CHARACTERS], is_table)
        self.sample = sample.replace("\r\n", "\n").replace(self._newline, "\n")
        self.line_count = 0

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """Yields each piece of text, and whether it ends its line. Only a long line comes in several pieces.

        Raises DamagedStream after the last piece if the stream is damaged.
        """
        file = io.TextIOWrapper(io.BufferedReader(self._stream), self._encoding, _MARK_BAD_BYTES, self._newline)
        ends_line = True
        while piece := file.readline(_PIECE_CHARACTERS):
            if ends_line:
                self.line_count += 1
            ends_line = piece.endswith(self._newline)
            yield piece, ends_line
        if self._stream.damage is not None:
            raise self._stream.damage

    def lines(self) -> Iterator[Line]:
        """Yields every line. If the stream is damaged, the last one is empty and has a failure."""
        return chain.from_iterable(self.line_batches())

    def line_batches(self, after: int = 0) -> Iterator[list[Line]]:
        """Yields the lines whose number is above `after`, in lists of those that arrived together."""
        open_line = RecordBuffer()
        for block in self._blocks():
            *texts, rest = block.split(self._newline)
            if texts:
                first = self.line_count + 1
                self.line_count += len(texts)
                if self.line_count > after:
                    open_line.add(texts[0] + self._newline)
                    # Only a block's first line can be too long, since only it began in an earlier block.
                    others = texts[1:]
                    if "\r" in block or "\ufeff" in block:
                        others = [_trimmed(text) for text in others]
                    batch = [_line(first, open_line), *map(Line, count(first + 1), others)]
                    yield batch[max(0, after + 1 - first) :]
                open_line = RecordBuffer()
            open_line.add(rest)
        if self._stream.damage is not None:
            self.line_count += 1
            yield [Line(self.line_count, "", unreadable(self._stream.damage))]
        elif open_line.size:
            self.line_count += 1
            if self.line_count > after:
                yield [_line(self.line_count, open_line)]

    def _blocks(self) -> Iterator[str]:
        """Yields the text as it arrives, in blocks that may end anywhere."""
        decoder = codecs.getincrementaldecoder(self._encoding)(_MARK_BAD_BYTES)
        while data := self._stream.read(_BLOCK_BYTES):
            yield decoder.decode(data)
        yield decoder.decode(b"", final=True)

    def record(self, text: str, source: Source, failure: Failure | None = None) -> Record:
        """Returns a part of this text as a record, which has a failure if some of its bytes didn't decode."""
        try:
            value = text.encode()
        except UnicodeEncodeError:
            value = text.encode(errors="surrogatepass")
            if failure is None and (position := text.find(_BAD_BYTES)) >= 0:
                failure = Failure(
                    "invalid_text",
                    f"character {position + 1} is not valid {self._encoding}. "
                    "If the whole file is in another encoding, name it as [input] encoding in the task.",
                )
        return Record(value=value, source=source, id=str(source.item or source.line), failure=failure)


class RecordBuffer:
    """Collects the pieces of one record. Past the limit on a record's size, it only counts them."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self.size = 0

    def add(self, piece: str) -> None:
        self.size += len(piece)
        if self.failure is None:
            self._pieces.append(piece)

    @property
    def failure(self) -> Failure | None:
        return Failure("too_large", TOO_LARGE) if self.size > MAX_RECORD_BYTES + len("\ufeff\r\n") else None

    @property
    def text(self) -> str:
        return "" if self.failure else "".join(self._pieces)

    @property
    def beginning(self) -> str:
        return "".join(self._pieces[:2])  # The first piece may be of any length, even empty.


def unreadable(damage: DamagedStream) -> Failure:
    return Failure("invalid_text", f"{damage}, so nothing from here on can be read")


def _line(number: int, buffer: RecordBuffer) -> Line:
    if buffer.failure:
        return Line(number, "", buffer.failure, buffer.beginning.lstrip("\ufeff"))
    return Line(number, _trimmed(buffer.text))


def _trimmed(text: str) -> str:
    # Files that were joined have a byte order mark at each seam.
    return text.rstrip("\r\n").lstrip("\ufeff")
