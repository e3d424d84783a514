"""Joins the pieces into which a container runtime cuts a long line, at 16 KiB."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from riparian.schemas.decision import Failure, Source
from riparian.stream_worker.events.container import CRI_LINE
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.text import Line, RecordBuffer

# A cut may fall within a character. This encoding passes every byte through, so that the pieces are joined first.
BYTES_AS_TEXT = "latin-1"
_BOM = codecs.BOM_UTF8.decode(BYTES_AS_TEXT)


class _Piece(NamedTuple):
    stream: str
    text: str
    is_last: bool
    frame: str | dict[str, Any]  # what stands around the text: the start of a CRI line, or Docker's object


@dataclass
class _OpenLine:
    first_line: int
    frame: str | dict[str, Any]
    pieces: RecordBuffer = field(default_factory=RecordBuffer)

    def record(self) -> Record:
        """Returns the whole line, as its runtime would have written it in one piece."""
        if isinstance(self.frame, str):
            value = (self.frame + self.pieces.text).encode(BYTES_AS_TEXT)
        else:
            value = msgspec.json.encode(self.frame | {"log": self.pieces.text})
        return _record(value, self.first_line, self.pieces.failure)


def container_records(lines: Iterator[Line]) -> Iterator[Record]:
    """Yields a record for each line that a container wrote, unless it is blank. stdout and stderr may interleave."""
    open_lines: dict[str, _OpenLine] = {}
    last_line = 0
    last_whole_line = 0  # No line was open after this one, so a restart may begin there.

    def settled(record: Record) -> Record:
        record.resume_after = last_whole_line if open_lines else last_line
        return record

    for line in lines:
        if not open_lines:
            last_whole_line = line.number - 1
        last_line = line.number
        text = line.text.removeprefix(_BOM)
        piece = _piece_of(text)
        if piece is None:
            if text.strip() or line.failure:  # It gets its error when it is decoded.
                yield settled(_record(text.encode(BYTES_AS_TEXT), line.number, line.failure))
            continue
        whole = open_lines.setdefault(piece.stream, _OpenLine(line.number, piece.frame))
        whole.pieces.add(piece.text)
        if piece.is_last:
            del open_lines[piece.stream]
            if whole.pieces.text.strip() or whole.pieces.failure:
                yield settled(whole.record())
    for stream in list(open_lines):
        yield settled(open_lines.pop(stream).record())


def _piece_of(text: str) -> _Piece | None:
    if found := CRI_LINE.fullmatch(text):
        return _Piece(found["stream"], found["log"] or "", found["tag"] == "F", f"{found['time']} {found['stream']} F ")
    try:
        fields = msgspec.json.decode(text.encode(BYTES_AS_TEXT), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    log, stream = fields.get("log"), fields.get("stream")
    if not isinstance(log, str) or stream not in ("stdout", "stderr"):
        return None
    return _Piece(stream, log, log.endswith("\n"), fields)


def _record(value: bytes, line: int, failure: Failure | None) -> Record:
    return Record(value=value, source=Source(line=line), id=str(line), failure=failure)
