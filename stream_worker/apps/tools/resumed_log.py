"""Joins a followed log to the file that keeps its position."""

import logging
from collections.abc import Iterator, Sequence

from riparian.schemas.task import Input
from riparian.stream_worker.apps.tools.position_file import PositionFile
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.following import FollowedFile

log = logging.getLogger(__name__)


class ResumedLog:
    """A log that is followed from its saved position, or from its start if it has none."""

    def __init__(
        self,
        path: str,
        mapping: Input,
        positions: PositionFile,
        from_beginning: bool = False,
        fact_fields: Sequence[str] = (),
    ) -> None:
        self._positions = positions
        saved = None if from_beginning else positions.load()
        self._file = FollowedFile(path, mapping, saved, fact_fields)
        # Saving at once lets a restart find this file even if it is rotated before anything is acknowledged.
        positions.save(self._file.start)
        if saved is not None:
            log.info("%s: going on after line %d, as %s says", path, saved.lines_before + saved.line, positions.path)

    def records(self) -> Iterator[Record]:
        return self._file.records()

    def save_after(self, record: Record) -> None:
        """Moves the position past a record, which must have been delivered along with all before it."""
        self._positions.save(self._file.position_after(record))
