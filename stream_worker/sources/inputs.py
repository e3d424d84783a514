"""Reads a command's INPUT as records, by choosing the source that fits it."""

import io
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from riparian.schemas.decision import FrameFacts
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events import signatures
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.following import FollowedFile
from riparian.stream_worker.sources.files.reader import text_records
from riparian.stream_worker.sources.files.streams import open_bytes
from riparian.stream_worker.sources.plugins import source_records


def read_records(
    path: str, mapping: Input, follow: bool = False, fps: Fraction | None = None, fact_fields: Sequence[str] = ()
) -> Iterator[Record]:
    """Returns the records of a file, a pipe, a folder of images, a video, a live stream or a plugin's source.

    Raises RiparianError at once if the input as a whole can't be read. A later fault becomes a record with a failure.
    A table must have a column for each of `fact_fields`, as for each field that `mapping` names.
    """
    # Decoders are imported only where they are needed, because FFmpeg takes a while to load.
    name = "standard input" if path == "-" else path
    if signatures.is_live(path):
        from riparian.stream_worker.sources.media.live import live_records

        return live_records(path, fps)
    if (records := source_records(path)) is not None:
        if follow or fps is not None:
            raise RiparianError(f"{name}: --follow and --fps are not for a plugin's source")
        return records
    if os.path.isdir(path):
        from riparian.stream_worker.sources.media.folder import folder_records

        _refuse_to_follow(name, follow)
        return folder_records(Path(path), fps)
    is_followed_file = follow and is_file(path)
    stream = open_bytes(path, follow and not is_followed_file)
    if signatures.is_video(path, stream.start):
        from riparian.stream_worker.sources.media.video import video_records

        _refuse_to_follow(name, follow)
        # Most containers need to seek, which the stream can't.
        is_plain_file = os.path.isfile(path) and not stream.is_unzipped
        return video_records(io.FileIO(path) if is_plain_file else stream, name, fps)
    if signatures.is_image(path, stream.start):
        from riparian.stream_worker.sources.media.folder import image_record

        _refuse_to_follow(name, follow)
        return iter([image_record(0, io.BufferedReader(stream).read, FrameFacts())])
    if fps is not None:
        raise RiparianError(f"{name}: --fps is for a video or a folder of images, and this is text")
    if is_followed_file:
        return FollowedFile(path, mapping, fact_fields=fact_fields).records()
    return text_records(stream, name, mapping, fact_fields)


def is_file(path: str) -> bool:
    """Returns whether a path names a regular file, which can be read again, unlike a pipe."""
    return path != "-" and os.path.isfile(path)


def _refuse_to_follow(name: str, follow: bool) -> None:
    if follow:
        raise RiparianError(f"{name}: --follow is for text files")


def with_key(records: Iterable[Record], key: str | None) -> Iterator[Record]:
    """Yields the records, giving `key` to each one that has none."""
    for record in records:
        if not record.key:
            record.key = key
        yield record


def paced(records: Iterable[Record], speed: float = 1) -> Iterator[Record]:
    """Yields each frame when it is due, as if its video were playing."""
    began = time.monotonic()
    for record in records:
        if record.frame is None or record.frame.seconds is None:
            raise RiparianError("--realtime needs a recording, a video, or a folder of images and --fps")
        time.sleep(max(0, began + record.frame.seconds / speed - time.monotonic()))
        yield record
