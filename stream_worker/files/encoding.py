"""Tells a file's encoding from its start."""

import codecs
import logging
import re

from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_NOT_TEXT = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or a zip archive. Save it as CSV, or unpack it",
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....(WEBP|AVI )|\0...ftyp|\x1a\x45\xdf\xa3": "an image or a video, not text",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, but not with gzip. Unpack it into a pipe, and read -",
    rb"Obj\x01": "an Avro container. Put avro: before its name",
    rb"%PDF-|PAR1\x15|SQLite format 3\0": "a binary file. Export it as JSON Lines or CSV",
}
# Bytes that Windows-1252 lacks, NUL, a stray UTF-16 mark, and longer runs of accents than Western text has.
_NOT_WINDOWS = re.compile(rb"[\0\x81\x8d\x8f\x90\x9d]|\xff\xfe|\xfe\xff|[\xc0-\xff]{5}|\xff\xff")


def choose_encoding(start: bytes, given: str | None, name: str) -> str:
    if given is None:
        if (encoding := _detect(start, name)) == "cp1252":
            log.warning("%s: not UTF-8, so it is read as Windows-1252", name)
        return encoding
    encoding = codecs.lookup(given).name
    if encoding in ("utf-16", "utf-32"):  # these leave the byte order open
        return f"{encoding}-be" if _detect(start, name) == f"{encoding}-be" else f"{encoding}-le"
    return encoding


def _detect(start: bytes, name: str) -> str:
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    for signature, what in _NOT_TEXT.items():
        if re.match(signature, start, re.DOTALL):
            raise RiparianError(f"{name}: this is {what}.")
    even, odd = start[0:4096:2], start[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > max(1, len(high) // 8) and low.count(0) * 8 < high.count(0):
            return encoding
    # Lines vote, so that one damaged line in a UTF-8 file doesn't change how its neighbours are read.
    lead = 0
    for line in start.splitlines():
        if not line.isascii():
            try:
                codecs.utf_8_decode(line, "strict", not start.endswith(line))  # the start may end within a character
                lead += 1
            except UnicodeDecodeError:
                lead -= not _NOT_WINDOWS.search(line)
    return "utf-8" if lead >= 0 else "cp1252"
