"""Byte streams: a file, a pipe or a growing log, unzipped if need be, whose start can be looked at first."""

import contextlib
import io
import os
import time
import zlib
from collections.abc import Iterator
from typing import Any

from riparian.schemas.errors import RiparianError

_CHUNK = 1 << 20
_FOLLOW_SECONDS = 0.05


class DamagedStream(Exception):
    """The rest of the input can't be read."""


def open_bytes(path: str, follow: bool = False) -> tuple[bytes, io.BufferedReader]:
    """The input's start, and all of the input. From a pipe the start is what has arrived once there is a whole line."""
    try:
        file = io.FileIO(0 if path == "-" else path, closefd=path != "-")
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None
    may_wait = follow or not file.seekable()
    start, chunks = _peek(_read(file, path if follow and path != "-" else None), may_wait)
    if start.startswith(b"\x1f\x8b"):
        start, chunks = _peek(_unzip(chunks), may_wait)
    return start, io.BufferedReader(_ChunkReader(chunks))


def _peek(chunks: Iterator[bytes], may_wait: bool) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    damage = None
    try:
        for chunk in chunks:
            start += chunk
            if len(start) >= _CHUNK or (may_wait and b"\n" in start.lstrip()):
                break
    except DamagedStream as error:
        damage = error

    def again() -> Iterator[bytes]:
        yield start
        if damage is not None:
            raise damage
        yield from chunks

    return start, again()


def _read(file: io.FileIO, followed: str | None) -> Iterator[bytes]:
    try:
        while (chunk := file.read(_CHUNK)) or followed is not None:
            if chunk:
                yield chunk
            elif followed is not None and _was_rotated(file, followed):
                yield file.readall()
                file.close()
                file = io.FileIO(followed)
            else:
                time.sleep(_FOLLOW_SECONDS)
    except OSError as error:
        raise DamagedStream(error.strerror) from None
    finally:
        file.close()


def _was_rotated(file: io.FileIO, path: str) -> bool:
    with contextlib.suppress(OSError):  # between the rename and the new file there is none
        now = os.stat(path)
        return now.st_ino != os.fstat(file.fileno()).st_ino or now.st_size < file.tell()
    return False


def _unzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike the gzip module, this gives up all that precedes a cut, and never waits for more than a pipe has."""
    member = zlib.decompressobj(wbits=31)
    for data in chunks:
        while data := data.lstrip(b"\0") if member.eof else data:
            if member.eof:
                member = zlib.decompressobj(wbits=31)
            try:
                yield member.decompress(data, _CHUNK)
            except zlib.error as error:
                raise DamagedStream(f"the gzip data is damaged ({error})") from None
            data = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        yield member.flush()
        raise DamagedStream("the gzip data is cut off")


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
