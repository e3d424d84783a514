"""Removes NUL padding and schema registry frames from the starts of lines.

A log that is truncated under its writer begins with as many NULs as it had bytes. A topic that kcat has dumped has a
frame before each JSON value: a NUL, and the schema's id in four bytes. An id may hold a line break or bytes that are no
text, so both are removed before the file is decoded or cut into lines.
"""

import codecs
import json
import re
from collections.abc import Iterator

_FRAME_BYTES = 5
_MOST_HELD_BYTES = 1 << 20  # a longer line is judged by its start
_JSON_STARTS = (b"{", b"[", b'"')
_LINE_WITH_NULS = re.compile(rb'(?<=\n)\0+(?:.{1,4}(?=[{\["]))?[^\n]*', re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f\ufffd]")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_NUL_RUN = re.compile(rb"\0\0+.{0,3}", re.DOTALL)  # padding, or a frame
_ASCII_WITH_NULS = re.compile(rb"(?:[ -~\t\r\n\x1b]{2,}+\0?)++.?", re.DOTALL)  # too few NULs for UTF-16


def nuls_are_text(start: bytes, given: str | None) -> bool:
    """Returns whether a file's NULs are parts of characters, as in UTF-16. `given` is the task's encoding."""
    if given is not None:
        return codecs.lookup(given).name.startswith(("utf-16", "utf-32"))
    if start.startswith(_WIDE_MARKS):
        return True
    head = _NUL_RUN.sub(b"", start[:4096])
    if _ASCII_WITH_NULS.fullmatch(head):
        return False
    # In UTF-16 the NULs are many, and nearly all at even offsets or all at odd ones.
    fewer, more = sorted((head[0::2].count(0), head[1::2].count(0)))
    return more > max(1, len(head) // 16, 8 * fewer)


def without_padding(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the same bytes, less the padding and the frame that any line begins with."""
    previous = b"\n"  # the last byte that was passed on
    held = b""  # a line that begins with a NUL, and whose end hasn't arrived
    for chunk in chunks:
        data = previous + held + chunk
        if b"\n\0" in data:
            data, held = _split_off_open_line(data)
            yield _LINE_WITH_NULS.sub(lambda line: _content(line.group()), data)[1:]
        else:
            yield chunk
        previous = data[-1:]
    if held:
        yield _content(held)


def _split_off_open_line(data: bytes) -> tuple[bytes, bytes]:
    """Returns what can be judged now, and a last line with NULs that has to wait for its end."""
    for line in _LINE_WITH_NULS.finditer(data):
        if line.end() == len(data) or len(data) - line.start() <= _FRAME_BYTES:
            padding = _count_nuls(line.group())
            held = data[line.start() + max(0, padding - _FRAME_BYTES) :]
            if len(held) <= _MOST_HELD_BYTES:
                return data[: line.start()], held
    return data, b""


def _count_nuls(line: bytes) -> int:
    return len(line) - len(line.lstrip(b"\0"))


def _content(line: bytes) -> bytes:
    """Returns what follows a line's padding and frame."""
    unpadded = line.lstrip(b"\0")
    if _count_nuls(line) >= _FRAME_BYTES:
        return _after_padding(unpadded)
    payload = line[_FRAME_BYTES:]
    # An id is seldom three or four printable characters. In `id,"state"` they are the text's own.
    is_likely_id = _count_nuls(line) > 2 or not _is_text(unpadded)
    if is_likely_id and _is_json(payload):
        return payload
    if _is_json(unpadded):
        return unpadded
    if payload.startswith(b"{"):
        return payload  # if it is broken JSON, it is then reported as such
    if _is_text(unpadded):
        return unpadded
    if (content := _after_padding(unpadded)) != unpadded:
        return content
    return line  # a frame before binary data stays whole, so that the record is refused


def _after_padding(rest: bytes) -> bytes:
    """Returns `rest` less the end of a frame, if the frame's own NULs were among those of the padding."""
    if _is_json(rest):
        return rest
    for size in range(1, _FRAME_BYTES):
        id_end, payload = rest[:size], rest[size:]
        if _is_text(id_end):
            is_frame = size == 1 and payload.startswith(b"{") and _is_json(payload)
        else:
            is_frame = payload.startswith(b"{") or _is_json(payload)
        if is_frame:
            return payload
    return rest


def _is_json(data: bytes) -> bool:
    if not data.startswith(_JSON_STARTS):
        return False
    try:
        json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def _is_text(data: bytes) -> bool:
    return not _CONTROL_CHARACTER.search(data.decode(errors="replace"))
