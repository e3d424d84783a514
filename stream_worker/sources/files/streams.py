"""Reads the bytes of a file or a pipe, and unzips them if they are gzip."""

import io
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from riparian.schemas.errors import RiparianError

CHUNK_BYTES = 1 << 20
FOLLOW_SECONDS = 0.05
_GZIP_SIGNATURE = b"\x1f\x8b"
_GZIP_WBITS = 31  # This tells zlib to expect a gzip header and trailer.


class DamagedStream(Exception):
    """The rest of the input can't be read."""


class Bytes(io.RawIOBase):
    """A stream of bytes whose `start` can be examined before it is read.

    A damaged stream ends early, and `damage` then says why. All that came before is still good. `may_wait` is true for
    a pipe or a followed file, where a read can block.
    """

    def __init__(self, chunks: Iterator[bytes], may_wait: bool, is_unzipped: bool = False) -> None:
        self.may_wait = may_wait
        self.is_unzipped = is_unzipped
        self._chunks = filter(None, chunks)
        self.damage: DamagedStream | None = None
        self._has_ended = False
        self.start = self._read_start()
        self._rest = memoryview(self.start)

    def _read_start(self) -> bytes:
        """Returns the first megabyte or so. A stream that may wait gives what has arrived once it has a whole line."""
        start = b""
        while len(start) < CHUNK_BYTES:
            if self.may_wait and (b"\n" in start.lstrip() or start.startswith(_GZIP_SIGNATURE)):
                break
            chunk = self._next_chunk()
            if not chunk:
                self._has_ended = True
                break
            start += chunk
        return start

    def first_lines(self, is_wide: bool) -> list[bytes]:
        """Returns the lines of `start`, without a last one that may end within a character. UTF-16 gives only one."""
        if is_wide:
            end = self.start.find(b"\n")
            unit = 4 if b"\0\0\0" in self.start[:8] else 2
            return [self.start if end < 0 else self.start[: end // unit * unit + unit]]
        lines = self.start.splitlines(keepends=True)
        return [line for line in lines if self._has_ended or line.endswith((b"\n", b"\r"))]

    def _next_chunk(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except DamagedStream as damage:
            self.damage = damage
            return b""

    def chunks(self) -> Iterator[bytes]:
        """Yields all that is left, as it arrives."""
        while chunk := bytes(self._rest) or self._next_chunk():
            self._rest = memoryview(b"")
            yield chunk

    def filtered(self, change: Callable[[Iterator[bytes]], Iterator[bytes]]) -> "Bytes":
        """Returns the stream that `change` makes of this one's chunks. It is damaged where this one is."""

        def changed_chunks() -> Iterator[bytes]:
            yield from change(self.chunks())
            if self.damage is not None:
                raise self.damage

        return Bytes(changed_chunks(), self.may_wait, self.is_unzipped)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(self._next_chunk())
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


def open_bytes(path: str, follow: bool = False) -> Bytes:
    """Opens a file, or standard input for "-". With `follow`, a named pipe waits at its end for another writer."""
    try:
        file = io.FileIO(0 if path == "-" else path, closefd=path != "-")
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None
    return unzipped(Bytes(_read(file, follow and path != "-"), may_wait=follow or not file.seekable()))


def unzipped(raw: Bytes) -> Bytes:
    """Returns a stream's unzipped bytes if it is gzip, or else the stream itself."""
    if raw.start[:2] != _GZIP_SIGNATURE:
        return raw
    return Bytes(_unzip(raw.chunks()), raw.may_wait, is_unzipped=True)


def _read(file: io.FileIO, is_endless: bool) -> Iterator[bytes]:
    try:
        while (chunk := file.read(CHUNK_BYTES)) or is_endless:
            if chunk:
                yield chunk
            else:
                time.sleep(FOLLOW_SECONDS)
    except OSError as error:
        raise DamagedStream(error.strerror) from None
    finally:
        file.close()


def _unzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the unzipped bytes of one gzip member after another.

    Unlike the gzip module, this yields all that precedes a cut, and never waits for more than a pipe has.
    """
    member = zlib.decompressobj(wbits=_GZIP_WBITS)
    for data in chunks:
        while data:
            if member.eof:
                data = data.lstrip(b"\0")  # NULs may pad the end of a member.
                if not data:
                    break
                member = zlib.decompressobj(wbits=_GZIP_WBITS)
            try:
                yield member.decompress(data, CHUNK_BYTES)
            except zlib.error as error:
                raise DamagedStream(f"the gzip data is damaged ({error})") from None
            data = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        yield member.flush()
        raise DamagedStream("the gzip data is cut off")
