"""Reads an image that a record holds in a field, as base64 or a data URL."""

import binascii
import contextlib
import re

from riparian.engine.scoring.prompt import TEXT_ONLY
from riparian.schemas.errors import EventError
from riparian.schemas.task import Input
from riparian.stream_worker.events.signatures import IMAGE, IMAGE_AS_TEXT

NO_IMAGE = "the image is no JPEG, PNG or WebP file in base64. A URL or a path is never opened."
_IF_A_FIELD = ' If "image" is an ordinary field, set [input] state.'


def image_in_field(text: object, mapping: Input, sees_images: bool) -> bytes | None:
    """Returns the image in the value of a record's image field, or None if that is empty or ordinary data."""
    if text is None or text == "":
        return None
    looks_like_one = isinstance(text, str) and IMAGE_AS_TEXT.match(text)
    if mapping.state is not None and mapping.image is None and not (sees_images and looks_like_one):
        return None  # The field is ordinary data, such as the name of a container's image.
    advice = _IF_A_FIELD if mapping.image is None and not looks_like_one else ""
    if not sees_images:
        raise EventError("image_unsupported", TEXT_ONLY + advice)
    if isinstance(text, str) and (data := image_of_text(text)):
        return data
    raise EventError("invalid_image", NO_IMAGE + advice)


def image_of_text(text: str) -> bytes | None:
    """Returns the image file in a base64 text or a data URL, or None if it holds none."""
    packed = "".join(re.sub(r"\Adata:[^,]*,", "", text).split()).replace("-", "+").replace("_", "/")
    with contextlib.suppress(ValueError):
        if IMAGE.match(data := binascii.a2b_base64(packed + "==")):
            return data
    return None
