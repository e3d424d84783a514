"""Reads a growing log as records, through its rotations and from where an earlier reading stopped."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from riparian.schemas.decision import Source
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.growing import GrowingFile
from riparian.stream_worker.sources.files.header import Header
from riparian.stream_worker.sources.files.marks import Count, Mark
from riparian.stream_worker.sources.files.reader import TextReader
from riparian.stream_worker.sources.files.rotation import Rotation
from riparian.stream_worker.sources.files.streams import Bytes, unzipped


class Position(msgspec.Struct, frozen=True, kw_only=True):
    """A position between two records of a log: after `line` of the marked file, or after `item` on that line.

    It counts lines and not bytes, so it holds in every encoding and format. Numbers go on from one file to the next,
    and `lines_before` and `items_before` count those of the earlier files. `header` is the last that they had.
    """

    mark: Mark
    line: Count = 0
    item: Count = 0
    lines_before: Count = 0
    items_before: Count = 0
    header: Header | None = None


@dataclass(frozen=True)
class _Part:
    """One file of the log, and the position at which its reading began."""

    file: GrowingFile
    start: Position


class FollowedFile:
    """A log that is read for ever. One thread may read its records while another asks for their positions."""

    def __init__(
        self, path: str, mapping: Input, start: Position | None = None, fact_fields: Sequence[str] = ()
    ) -> None:
        self._path = path
        self._mapping = mapping
        self._fact_fields = fact_fields
        self._rotation = Rotation(path)
        try:
            self.start = start or Position(mark=self._rotation.first_mark())
        except OSError as error:
            raise RiparianError(f"{path}: {error.strerror}") from None
        self._parts: deque[_Part] = deque()

    def records(self) -> Iterator[Record]:
        """Yields every record after `start`. It ends only if the log can't be read any more."""
        start = self.start
        file = GrowingFile(self._rotation, self._path, start.mark)
        while True:
            self._parts.append(_Part(file, start))
            stream = unzipped(Bytes(file.chunks(), may_wait=True))
            reader = TextReader(stream, self._path, self._mapping, start.header, self._fact_fields)
            last_item = start.item
            for record in reader.records(start.line, start.item):
                last_item = record.source.item or last_item
                if record.failure is not None and stream.damage is not None:
                    record.resume_after = (record.source.line or 1) - 1  # The line may be readable next time.
                yield _renumbered(record, start) if start.lines_before else record
            if file.successor is None:
                return
            file = file.successor
            start = Position(
                mark=file.mark,
                lines_before=start.lines_before + max(start.line, reader.text.line_count),
                items_before=start.items_before + last_item,
                header=reader.header or start.header,
            )

    def position_after(self, record: Record) -> Position:
        """Returns the position from which to go on once a record is dealt with. Ask in the records' order."""
        line = record.source.line or 0
        while len(self._parts) > 1 and line > self._parts[1].start.lines_before:
            self._parts.popleft()
        part = self._parts[0]
        start = part.start
        if record.resume_after is not None:
            line = record.resume_after
        item = record.source.item - start.items_before if record.source.item else 0
        return replace(start, mark=part.file.mark, line=line - start.lines_before, item=item)


def _renumbered(record: Record, start: Position) -> Record:
    """Returns a record with the numbers that it has in the whole log."""
    line = start.lines_before + (record.source.line or 0)
    item = start.items_before + record.source.item if record.source.item else None
    record.source = Source(line=line, item=item)
    record.id = str(item or line)
    if record.resume_after is not None:
        record.resume_after += start.lines_before
    return record
