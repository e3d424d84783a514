"""Decodes image files into pixels, and encodes pixels for a record."""

import base64
import contextlib
import io
import math
import warnings
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from riparian.kernels.resize import Pixels, shrink
from riparian.schemas.errors import EventError
from riparian.schemas.input import Crop
from riparian.schemas.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE

RECORD_FORMATS = ("JPEG", "PNG", "WEBP")
MAX_FRAME_BYTES = 950_000  # With its headers, this fits Kafka's default limit of 1 MB.
_MOST_PIXELS = 1920 * 1080
_MOST_LOSSLESS_PIXELS = 640 * 480  # At this size even a PNG of noise fits.
_JPEG_QUALITY = 95
_LONGEST_JPEG_SIDE = 65_500  # libjpeg's limit

# Pillow warns of large images, but `check_size` has a lower limit. It also warns of damaged EXIF data, which is no
# reason to refuse an image or to print anything.
warnings.filterwarnings("ignore", module=r"PIL\.")


def check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS or max(width, height) > MAX_IMAGE_SIDE:
        limits = f"{MAX_IMAGE_PIXELS // 10**6} megapixels and {MAX_IMAGE_SIDE:,} a side"
        raise EventError("too_large", f"the image has {width:,} by {height:,} pixels. The limits are {limits}.")


def read_pixels(file: BinaryIO, formats: Sequence[str] = RECORD_FORMATS) -> Pixels:
    """Returns an image's RGB pixels as a viewer shows them: upright, and on white where they are transparent.

    Colour profiles are ignored. Raises EventError if the image is damaged or too large.
    """
    try:
        image = Image.open(file, formats=list(formats))
        check_size(*image.size)
        image.load()
        with contextlib.suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        return _rgb(image)
    except EventError:
        raise
    except Image.DecompressionBombError:
        raise EventError("too_large", f"the image has more than {MAX_IMAGE_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise EventError("invalid_image", f"the image is damaged, or none of {', '.join(formats)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error.
        raise EventError("invalid_image", f"the image is damaged or cut off ({error})") from None


def cropped(pixels: Pixels, crop: Crop | None) -> Pixels:
    """Returns the part of a frame that a task judges, which has at least one pixel."""
    if crop is None:
        return pixels
    left, top, width, height = crop
    return np.ascontiguousarray(pixels[_span(top, height, pixels.shape[0]), _span(left, width, pixels.shape[1])])


def _span(start: float, share: float, size: int) -> slice:
    first = min(size - 1, round(start * size))
    return slice(first, max(first + 1, round((start + share) * size)))


def _rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # This is 16-bit grey, which Pillow would clip and not scale.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def frame_bytes(pixels: Pixels) -> bytes:
    """Returns a frame as a record holds it: in its own proportions, and in at most MAX_FRAME_BYTES.

    A small frame is a lossless PNG. A larger one is a JPEG, with half as many pixels each time that it doesn't fit.
    """
    most_pixels = _MOST_PIXELS
    while True:
        image = Image.fromarray(_within(pixels, most_pixels))
        file = io.BytesIO()
        # The size of a PNG decides nothing, because it depends on the build of zlib.
        if image.width * image.height <= _MOST_LOSSLESS_PIXELS:
            image.save(file, "PNG", compress_level=1)
            return file.getvalue()
        if max(image.size) <= _LONGEST_JPEG_SIDE:
            image.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
            if file.tell() <= MAX_FRAME_BYTES:
                return file.getvalue()
        most_pixels = image.width * image.height // 2


def _within(pixels: Pixels, most_pixels: int) -> Pixels:
    """Returns the image with at most so many pixels, in the same proportions."""
    height, width, _ = pixels.shape
    return shrink(pixels, math.isqrt(most_pixels * height // width), math.isqrt(most_pixels * width // height))


def small_jpeg(image: bytes, side: int, crop: Crop | None = None) -> bytes:
    """Returns an image at most `side` pixels wide and high. It is encoded anew, so it has none of a user's bytes."""
    picture = Image.fromarray(cropped(read_pixels(io.BytesIO(image)), crop))
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def thumbnail(image: bytes, side: int = 240, crop: Crop | None = None) -> str | None:
    """Returns a small picture for a page, as a data URL, or None if the image can't be read."""
    try:
        return "data:image/jpeg;base64," + base64.b64encode(small_jpeg(image, side, crop)).decode()
    except EventError:
        return None
