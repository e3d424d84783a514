"""Reads an image file, or a folder of them, as records."""

import io
import logging
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

from riparian.schemas.decision import Failure, FrameFacts
from riparian.schemas.errors import EventError, RiparianError
from riparian.stream_worker.events.images import MAX_FRAME_BYTES, RECORD_FORMATS, frame_bytes, read_pixels
from riparian.stream_worker.events.record import Record, frame_record
from riparian.stream_worker.events.signatures import IMAGE, IMAGE_SUFFIXES

log = logging.getLogger(__name__)

_FORMATS = (*RECORD_FORMATS, "BMP", "TIFF", "AVIF")
_MAX_FILE_BYTES = 512 << 20


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Returns a sort key that compares digits as numbers, so that frame2 comes before frame10."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def folder_records(folder: Path, fps: Fraction | None) -> Iterator[Record]:
    """Returns a record for each image, in the order of their names. `fps` is the rate at which they were taken."""
    try:
        entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_natural_order)
    except OSError as error:
        raise RiparianError(f"{folder}: {error.strerror}") from None
    images = [path for path in entries if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()]
    if not images:
        raise RiparianError(f"{folder}: the folder has no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    if left_out := sorted({*entries} - {*images}):
        log.warning("%s: left out what is no image: %s and %d more", folder, left_out[0].name, len(left_out) - 1)
    return (_file_record(number, path, fps) for number, path in enumerate(images))


def _file_record(number: int, path: Path, fps: Fraction | None) -> Record:
    def read(size: int) -> bytes:
        with path.open("rb") as file:
            return file.read(size)

    name = path.name.encode(errors="backslashreplace").decode()
    return image_record(number, read, FrameFacts(file=name, seconds=float(number / fps) if fps else None))


def image_record(number: int, read: Callable[[int], bytes], facts: FrameFacts) -> Record:
    """Returns an image file as a record. `read(size)` gives at most `size` of the file's bytes.

    A JPEG, PNG or WebP file that fits a record is kept as it is. Any other is decoded and encoded again.
    """
    try:
        data = read(_MAX_FILE_BYTES + 1)
        if not data:
            raise EventError("empty", "the image is empty")
        if len(data) > _MAX_FILE_BYTES:
            raise EventError("too_large", f"the image's file is larger than {_MAX_FILE_BYTES >> 20} MiB")
        if len(data) > MAX_FRAME_BYTES or not IMAGE.match(data):
            data = frame_bytes(read_pixels(io.BytesIO(data), _FORMATS))
    except OSError as error:
        return frame_record(number, facts, Failure("invalid_image", f"it can't be read ({error.strerror})"))
    except EventError as error:
        return frame_record(number, facts, Failure(error.code, error.message))
    return frame_record(number, facts, data)
