"""Reads the bytes of one file of a followed log, until a rotation replaces that file."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from riparian.stream_worker.sources.files.marks import Mark, Marker
from riparian.stream_worker.sources.files.rotation import READ_ERRORS, Rotation
from riparian.stream_worker.sources.files.streams import CHUNK_BYTES, FOLLOW_SECONDS, DamagedStream

log = logging.getLogger(__name__)


def wait_for_writer() -> None:
    time.sleep(FOLLOW_SECONDS)


class GrowingFile:
    """One file of a log. `mark` covers all that has been read, and `successor` is set once the log has moved on.

    Without an open `file`, it is looked for by its mark.
    """

    def __init__(self, rotation: Rotation, name: str, mark: Mark, file: BinaryIO | None = None) -> None:
        self._rotation = rotation
        self._name = name
        self.mark = mark
        self.successor: GrowingFile | None = None
        self._marker = Marker()
        self._use(file or self._find())

    def chunks(self) -> Iterator[bytes]:
        """Yields the file from its start, and waits at its end until it has a successor."""
        try:
            while True:
                if chunk := self._read():
                    yield chunk
                elif self.successor is not None:
                    return
                elif not self._find_successor():  # After it is found, this file gets a last read.
                    wait_for_writer()
        except READ_ERRORS as error:
            reason = getattr(error, "strerror", None) or str(error)
            if self._file is not None and not self._may_be_truncated:
                with contextlib.suppress(*READ_ERRORS):  # A damaged archive doesn't stop the log.
                    while not self._find_successor():
                        wait_for_writer()
            raise DamagedStream(reason) from None
        finally:
            if self._file is not None:
                self._file.close()

    def _use(self, file: BinaryIO | None) -> None:
        self._file = file
        self._may_be_truncated = file is not None and self._rotation.is_current(file)

    def _read(self) -> bytes:
        while self._file is not None:
            self._file.seek(self._marker.offset)
            chunk = self._file.read(CHUNK_BYTES)
            status = os.fstat(self._file.fileno())
            # The check comes after the read, so that no byte written after a truncation passes for an old one.
            if self._may_be_truncated and self._was_truncated(self._file, bool(chunk)):
                self._file.close()
                self._use(self._find())
                continue
            self._marker.add(chunk)
            if chunk and self._marker.offset >= self.mark.size:
                self.mark = self._marker.mark(status)
            return chunk
        return b""

    def _was_truncated(self, file: BinaryIO, has_grown: bool) -> bool:
        return not self.mark.is_in(file) or (has_grown and self._rotation.has_newer_copy(self.mark, file))

    def _find(self) -> BinaryIO | None:
        while True:
            try:
                file = self._rotation.open_marked(self.mark)
                break
            except FileNotFoundError:  # A rotation is under way.
                wait_for_writer()
        if file is None and self.mark.size > 0:
            log.warning(
                "%s was truncated or replaced, and no file beside it has its old content. "
                "Any old lines that hadn't been sent are lost.",
                self._name,
            )
        return file

    def _find_successor(self) -> bool:
        if self._file is not None and self._rotation.is_current(self._file):
            return False
        try:
            file = self._rotation.open_next(self.mark, self._file)
        except FileNotFoundError:  # A rotation is under way.
            return False
        if file is not None:
            self.successor = GrowingFile(self._rotation, self._name, Mark.of_start(file), file)
        return file is not None
