"""The file of a recording, written and read as a stream.

The file is MAGIC, the version in two bytes, and then blocks. All numbers are big-endian. A block has:

- the length of its body, and the CRC-32 of that length, in four bytes each;
- its body, which is a zlib stream of one MessagePack array of entries;
- the SHA-256 of the previous block's checksum and this body.

So a reader detects a block that was changed, moved or left out, and can tell damage from an early end.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from types import TracebackType
from typing import BinaryIO

import msgspec

from riparian.schemas.decision import Decision
from riparian.schemas.errors import RiparianError
from riparian.schemas.recording import End, Entry, EventEntry, TaskEntry, stored_task
from riparian.schemas.task import Task

MAGIC = b"\x89RIPARIAN\r\n\x1a\n"
VERSION = 1

_BLOCK_BYTES = 256 << 10
_MOST_BYTES = 512 << 20
_HEAD = struct.Struct(">II")
_ENTRIES = msgspec.msgpack.Decoder(list[Entry])
_DECISIONS = msgspec.json.Decoder(Decision)


class Writer:
    """Writes a recording. After an exception it keeps the entries but writes no end, so the file reads as cut off."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._entries: list[msgspec.Raw] = []
        self._bytes = 0
        self._checksum = b""
        file.write(MAGIC + VERSION.to_bytes(2))

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.end()
        else:
            self.flush()

    def end(self) -> None:
        """Marks the recording as whole."""
        self.write(End())
        self.flush()

    def write(self, entry: Entry) -> None:
        self._entries.append(msgspec.Raw(encoded := msgspec.msgpack.encode(entry)))
        self._bytes += len(encoded)
        if self._bytes > _BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        """Writes the entries so far as a block, which then outlasts a crash of the process."""
        entries, self._entries = self._entries, []
        self._bytes = 0
        if entries:
            body = zlib.compress(msgspec.msgpack.encode(entries), 3)
            self._checksum = hashlib.sha256(self._checksum + body).digest()
            self._file.write(_HEAD.pack(len(body), zlib.crc32(len(body).to_bytes(4))) + body + self._checksum)
            self._file.flush()


def is_recording(path: str) -> bool:
    """Returns whether a file begins like a recording. A pipe never counts, since reading would consume its start."""
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


class Recording:
    """Reads a recording, anew for each iteration. Damage raises RiparianError, and an early end sets `is_cut_off`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_cut_off = False
        with self._open():
            pass

    def _open(self) -> BinaryIO:
        try:
            file = open(self.path, "rb")  # noqa: SIM115  (the caller closes it)
        except OSError as error:
            raise RiparianError(f"{self.path}: {error.strerror}") from None
        start = file.read(len(MAGIC) + 2)
        version = int.from_bytes(start[len(MAGIC) :])
        if start.startswith(MAGIC) and (version == VERSION or len(start) < len(MAGIC) + 2):
            return file
        file.close()
        if not start.startswith(MAGIC):
            raise RiparianError(f"{self.path} is no recording. `run --record` and `record` make them.")
        raise RiparianError(f"{self.path} is of format version {version}, and this release reads only {VERSION}")

    def damaged(self, how: str) -> RiparianError:
        return RiparianError(f"{self.path} is damaged: {how}")

    def __iter__(self) -> Iterator[TaskEntry | EventEntry]:
        with self._open() as file:
            for entries in self._blocks(file):
                for entry in entries:
                    if not isinstance(entry, End):
                        yield entry
                    elif file.read(1):
                        raise self.damaged("something follows its end")
                    else:
                        return
        self.is_cut_off = True

    def _blocks(self, file: BinaryIO) -> Iterator[list[Entry]]:
        checksum, at = b"", len(MAGIC) + 2
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            length, check = _HEAD.unpack(head)
            if check != zlib.crc32(head[:4]) or length > _MOST_BYTES:
                raise self.damaged(f"the block at byte {at:,} has a wrong length")
            body, stored = file.read(length), file.read(32)
            if len(stored) < 32:
                return
            if (checksum := hashlib.sha256(checksum + body).digest()) != stored:
                raise self.damaged(f"the block at byte {at:,} has a wrong checksum")
            try:
                entries = _ENTRIES.decode(zlib.decompressobj().decompress(body, _MOST_BYTES))
            except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise self.damaged(f"the block at byte {at:,} can't be read ({error})") from None
            yield entries
            at += _HEAD.size + length + 32

    def task(self, entry: TaskEntry) -> Task:
        try:
            return stored_task(entry)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.damaged(f"its task {entry.fingerprint} can't be read ({error})") from None

    def decisions(self, entry: EventEntry) -> list[Decision]:
        try:
            return list(map(_DECISIONS.decode, entry.decisions))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.damaged(f"the decision for {entry.source} can't be read ({error})") from None

    def first_task(self) -> Task | None:
        return next((self.task(entry) for entry in self if isinstance(entry, TaskEntry)), None)
