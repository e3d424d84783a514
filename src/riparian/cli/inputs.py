"""Opens a command's INPUT as records."""

import os
from collections.abc import Iterator, Sequence
from fractions import Fraction

from riparian.replay.recording.entries import records_of
from riparian.replay.recording.file import Recording, is_recording
from riparian.schemas.new_files import STANDARD_INPUT
from riparian.schemas.task import Input
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.inputs import paced, read_records, with_key


def is_stream(path: str) -> bool:
    """Returns whether an INPUT may go on for ever and can't be read again, as a pipe or a camera."""
    source = STANDARD_INPUT if path == "-" else path
    return not (os.path.isfile(source) or os.path.isdir(source))


def open_input(
    path: str,
    mapping: Input,
    fps: Fraction | None,
    key: str | None,
    follow: bool = False,
    speed: float | None = None,
    fact_fields: Sequence[str] = (),
) -> Iterator[Record]:
    """Returns the records of a file, a stream or a recording. With a `speed`, each comes when it is due."""
    if is_recording(path):
        return with_key(records_of(Recording(path), speed), key)
    records = with_key(read_records(path, mapping, follow, fps, fact_fields), key)
    return records if speed is None else paced(records, speed)
