"""Recognises a log file by its content, under whatever name a rotation has given it."""

import hashlib
import os
from typing import Annotated, BinaryIO, TypeAlias

import msgspec

SPAN_BYTES = 1024

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class Span(msgspec.Struct, frozen=True):
    """The digest of some bytes of a file, and their offset."""

    start: Count
    size: Annotated[int, msgspec.Meta(ge=0, le=SPAN_BYTES)]
    digest: str

    @classmethod
    def of(cls, start: int, data: bytes) -> "Span":
        return cls(start, len(data), hashlib.blake2b(data, digest_size=16).hexdigest())

    def is_in(self, file: BinaryIO) -> bool:
        file.seek(self.start)
        return Span.of(self.start, file.read(self.size)) == self


class Mark(msgspec.Struct, frozen=True):
    """What has been seen of a file: its first bytes, the last ones that were read, its inode and when it was written.

    An inode alone proves nothing, since a truncated file keeps it and a new file may be given it again.
    """

    head: Span
    tail: Span
    inode: int
    modified_ns: int

    @classmethod
    def of_start(cls, file: BinaryIO) -> "Mark":
        file.seek(0)
        start = Span.of(0, file.read(SPAN_BYTES))
        status = os.fstat(file.fileno())
        return cls(start, start, status.st_ino, status.st_mtime_ns)

    @property
    def size(self) -> int:
        """Returns how many of the file's bytes have been seen."""
        return self.tail.start + self.tail.size

    def is_in(self, file: BinaryIO) -> bool:
        """Returns whether a file has the content that was seen."""
        return self.head.is_in(file) and self.tail.is_in(file)


class Marker:
    """Makes the mark of a file from its chunks, as it is read from its start."""

    def __init__(self) -> None:
        self.offset = 0
        self._head_start = 0
        self._head = b""
        self._tail = b""

    def add(self, chunk: bytes) -> None:
        self.offset += len(chunk)
        self._tail = (self._tail + chunk[-SPAN_BYTES:])[-SPAN_BYTES:]
        if not self._head:
            chunk = chunk.lstrip(b"\0")  # Every log that was truncated under its writer begins with the same padding.
            self._head_start = self.offset - len(chunk)
        self._head += chunk[: SPAN_BYTES - len(self._head)]

    def mark(self, status: os.stat_result) -> Mark:
        tail = Span.of(self.offset - len(self._tail), self._tail)
        head = Span.of(self._head_start, self._head) if self._head else tail
        return Mark(head, tail, status.st_ino, status.st_mtime_ns)
