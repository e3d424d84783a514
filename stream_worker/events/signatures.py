"""Tells images and videos from text, without importing a decoder."""

import re
from pathlib import PurePath

IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n|RIFF....WEBP", re.DOTALL)
IMAGE_AS_TEXT = re.compile(r"/9j/|iVBORw0KGg|UklGR|data:image/")
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif"}

_VIDEO = re.compile(
    rb"\0...(ftyp|moov|mdat|wide|free)|\x1aE\xdf\xa3|RIFF....AVI |FLV\x01|OggS\0|\0\0\x01[\xba\xb3]|0&\xb2u\x8ef"
    rb"|YUV4MPEG2 |GIF8[79]a|G@[\0\x11].{185}G.{187}G",
    re.DOTALL,
)
_VIDEO_SUFFIXES = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|3gp|ogv|gif|y4m|mjpe?g|h26[45]|hevc)")
_LIVE = re.compile(r"(rtsps?|rtmps?|https?|srt|udp|tcp)://|/dev/(video\d|v4l/)", re.IGNORECASE)


def is_live(path: str) -> bool:
    """Returns whether the path is a network stream's URL or a camera's device."""
    return bool(_LIVE.match(path))


def is_video(path: str, start: bytes) -> bool:
    suffix = PurePath(path.lower()).suffix
    return suffix not in IMAGE_SUFFIXES and bool(_VIDEO.match(start) or _VIDEO_SUFFIXES.fullmatch(suffix))


def is_image(path: str, start: bytes) -> bool:
    return bool(IMAGE.match(start)) or PurePath(path.lower()).suffix in IMAGE_SUFFIXES
