"""Hides the values in a text, so that lines of one kind become equal and the model judges each kind once.

The result depends on the text and the task alone. The rules work on UTF-8 bytes with ASCII classes, so no version of
Python or of Unicode changes them. Any change to what the preset returns must raise `MASK_VERSION`.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

from riparian.schemas.input import Mask
from riparian.schemas.patterns import compiled
from riparian.stream_worker.events.log_codes import code_spans
from riparian.stream_worker.events.mail import own_words

MARK = b"#"  # one token in WordPiece and in byte-level BPE, with or without a space before it
PATTERN_PIECE_BYTES = 2048  # the most that a user's pattern searches at once
PRESET_PIECE_BYTES = 65_536
_NAME_CHARACTERS = 40  # how much of the end of a field's name can tell that it holds a code
_WRAPPERS = ("value", "intValue", "stringValue")  # OpenTelemetry puts these between a name and its value.


class Masker:
    """Applies a task's mask. It holds no state, so threads can share it."""

    def __init__(self, mask: Mask, state_paths: str | list[str] | None = None) -> None:
        """`state_paths` is the task's `[input] state`. If that names one field, the state is that field's value."""
        self._state_field = state_paths if isinstance(state_paths, str) else ""
        self._has_preset = mask.preset == "log"
        self._is_mail = mask.preset == "mail"
        self._patterns = [compiled(pattern) for pattern in mask.patterns or ()]
        self._exceptions = [compiled(pattern) for pattern in mask.exceptions or ()]

    def text(self, text: str, field: str = "") -> str:
        """Returns the text with a mark in place of each value. Only a blank text gives a blank result.

        `field` names the field that holds the text. It tells a `status` of 500 from a `size` of 500.
        """
        if self._is_mail and text.strip():
            text = own_words(text)
        data = text.encode(errors="replace")
        if self._has_preset and (_ESCAPE in data or _BACKSLASH in data or _HASH in data or _CARET in data):
            data, colour_codes = _COLOUR_CODE.subn(b"", data)
            if colour_codes:
                data = data.strip()
                if not data.decode().strip():
                    return MARK.decode()
        shielded = _shield_codes(data, field) if self._has_preset else data
        has_codes = shielded is not data
        if self._patterns or self._exceptions:
            data = self._apply_patterns(data, shielded)
        elif self._has_preset:
            data = _log_preset(shielded)
        if has_codes:
            data = data.translate(_UNSHIELD)
        return data.decode(errors="replace")  # RE2's \C can match a part of a character

    def state(self, state: Any) -> Any:
        """Returns a copy of a JSON state with its strings masked. Keys, numbers, booleans and nulls stay."""
        return self._field(state, self._state_field)

    def _field(self, state: Any, field: str) -> Any:
        if isinstance(state, str):
            return self.text(state, field)
        if isinstance(state, dict):
            if "value" in state and isinstance(state.get("key"), str):
                field = state["key"]
            return {key: self._field(value, field if key in _WRAPPERS else key) for key, value in state.items()}
        if isinstance(state, list):
            return [self._field(item, field) for item in state]
        return state

    def _apply_patterns(self, data: bytes, shielded: bytes) -> bytes:
        """Returns the text with the user's patterns hidden, and the preset applied around the exceptions."""
        # Each byte gets a role. Exceptions are written last, so they win where matches overlap.
        roles = bytearray(len(data))
        for role, patterns in ((_HIDDEN, self._patterns), (_KEPT, self._exceptions)):
            for pattern in patterns:
                for start, end in _spans(pattern, data):
                    roles[start:end] = role * (end - start)

        result, pending = bytearray(), bytearray()
        for run in _RUN_OF_ONE_ROLE.finditer(roles):
            start, end = run.span()
            if roles.startswith(_KEPT, start):
                result += self._apply_preset(pending) + data[start:end]
                pending.clear()
            elif roles.startswith(_HIDDEN, start):
                pending += MARK
            else:
                pending += shielded[start:end]
        return bytes(result + self._apply_preset(pending))

    def _apply_preset(self, data: bytearray) -> bytes:
        return _log_preset(bytes(data)) if self._has_preset else bytes(data)


_HIDDEN, _KEPT = b"h", b"k"
_RUN_OF_ONE_ROLE = re.compile(rb"\0+|h+|k+")


# The preset passes over a code whose digits have become bytes that UTF-8 never uses.
_DIGITS, _SHIELDED_DIGITS = b"0123456789", bytes(range(0xF6, 0x100))
_SHIELD, _UNSHIELD = bytes.maketrans(_DIGITS, _SHIELDED_DIGITS), bytes.maketrans(_SHIELDED_DIGITS, _DIGITS)


def _shield_codes(data: bytes, field: str) -> bytes:
    """Returns the text with the digits of its codes shielded, or the same object if it has none."""
    if len(data) > PRESET_PIECE_BYTES:
        return b"".join(_shield_codes(data[start:end], field) for start, end in _pieces(data, PRESET_PIECE_BYTES))
    label = _label(field[-_NAME_CHARACTERS:]) if field else b""
    labelled = label + data
    if not (spans := code_spans(labelled)):
        return data
    shielded = bytearray(labelled)
    for start, end in spans:
        shielded[start:end] = labelled[start:end].translate(_SHIELD)
    return bytes(shielded[len(label) :])


@functools.lru_cache(maxsize=1024)
def _label(field: str) -> bytes:
    """Returns what a log would write before the field's value, so that one set of rules serves lines and fields."""
    steps = field.split(".")
    return ".".join([step for step in steps if step not in _WRAPPERS]).encode(errors="replace") + b": "


def _spans(pattern: Any, data: bytes) -> Iterator[tuple[int, int]]:
    """Yields where a user's pattern matches. In a long text, no match crosses from one piece to the next."""
    # One search is linear, but each may read to the end, as `a*b|a` does. Pieces keep the sum linear too.
    for start, end in _pieces(data, PATTERN_PIECE_BYTES):
        for match in pattern.finditer(data, start, end):
            yield match.span()


def _pieces(data: bytes, size: int) -> Iterator[tuple[int, int]]:
    """Yields the starts and ends of pieces of at most `size` bytes, which together are the text."""
    start = 0
    while start < len(data):
        end = _end_of_piece(data, start, start + size)
        yield start, end
        start = end


def _end_of_piece(data: bytes, start: int, end: int) -> int:
    """Returns the place after the range's last line break, or else its last space, or else its last character."""
    if end >= len(data):
        return len(data)
    for separator in (b"\n", b" "):
        if (place := data.rfind(separator, start, end)) >= 0:
            return place + 1
    while data[end] & 0xC0 == 0x80:  # inside a UTF-8 character
        end -= 1
    return end


# The preset first turns every digit into 0. Each rule that runs on every line can then begin with one fixed byte,
# to which `re` skips many times faster than it tries a rule at every place.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_HEX_LETTERS_TO_F = bytes.maketrans(b"abcdeABCDEF", b"fffffffffff")
_ESCAPE, _BACKSLASH, _AT, _HASH, _CARET = b"\x1b\\@#^"  # `in` finds one byte far faster than several.

_MONTHS = b"January February March April May June July August September Sept October November December"
_WEEKDAYS = b"Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_DATE_NAMES = sorted(
    {form for name in (_MONTHS + b" " + _WEEKDAYS).split() for form in (name, name[:3], name.upper(), name[:3].upper())}
)


def _rule(pattern: bytes) -> re.Pattern[bytes]:
    """Compiles a verbose pattern, in which HEX is a hex digit, NAME a month or weekday, and EMAN a reversed one."""
    for word, names in ((b"NAME", _DATE_NAMES), (b"EMAN", [name[::-1] for name in _DATE_NAMES])):
        # Looking at the first two letters spares most words a comparison with every name.
        first, second = (bytes(sorted({name[place] for name in names})) for place in (0, 1))
        pattern = pattern.replace(word, rb"(?=[%b][%b])(?:%b)\b" % (first, second, b"|".join(names)))
    return re.compile(pattern.replace(b"HEX", b"[0a-fA-F]"), re.VERBOSE)


_COLOUR_CODE = _rule(rb"""
      \x1b \[ [0-9;:?]*+ [A-Za-z]
    | (?: \#033 | \\u001[bB] | \\x1[bB] | \\033 | \\e | \^\[ ) \[ [0-9;]*+ [mK]    # as syslog, JSON or a pager spell it
    """)
_ESCAPED_SPACE = _rule(rb"""
    (?: \#01[125] | \\01[125] | \\(?:x|u00)0[9aAdD] ){1,8} (?=[A-Za-z_])    # a tab or a line break before a word
    """)
_EMAIL = _rule(rb"(?<![\w.+-]) [\w.+-]++ @ [\w-]++ \. [\w.-]* \w")
_HEX_WORD = _rule(rb"\b HEX{8,}+ \b")

# These two begin after an id's first group, and the 0 that replaces the rest makes that group a word with a digit.
_DASHED_ID = _rule(rb"""
    - (?: (?<=HEX{8}-)   HEX{4} - HEX{4} - HEX{4} - HEX{12}     # UUID
        | (?<=\bHEX{2}-) HEX{2} (?:-HEX{2}){4} \b               # MAC
    )""")
_COLON_ADDRESS = _rule(rb"""
    : (?: (?<=\bHEX{2}:) HEX{2} (?::HEX{2}){4,30} \b            # MAC, or a key's fingerprint
        | (?<=\b(?: 0HEX{3} | [fF][cdfCDF]HEX{2} | [fF][eE]0HEX ):)     # the first group of an IPv6 address
          (?: HEX{1,4} (?::HEX{1,4}){6}
            | (?:HEX{1,4}:){0,6} : (?: HEX{1,4} (?::HEX{1,4}){0,5} )?
          ) (?!\w)
        | (?<![\w:]:) : (?:ffff:)? 0                            # ::1, or IPv4 within IPv6
    )""")

_FROM_FIRST_DIGIT = _rule(rb"""
    0 (?: [0 .,:/-]* 0 )?                   # further numbers, as in a time, which saves matches
    \w*+                                    # the rest of the word
    (?: [ /-] (?: NAME | [AP]M\b ) )?       # 4 Dec, or 9:30 PM
    """)
_BACK_FROM_DIGIT = _rule(rb"""
    0 \w*+                                  # the start of the word
    (?: - (?![0A-Za-z]) \w*+ )?             # a minus sign, also in block_-7
    (?: [ ,./-]{1,2} EMAN ){0,2}            # Sun Dec 4
    """)
_RUN_OF_MARKS = _rule(rb"\# [\# .,:/+-]* \#")


def _log_preset(data: bytes) -> bytes:
    """Returns the text with one mark for each run of times, numbers, ids and addresses."""
    if len(data) > PRESET_PIECE_BYTES:
        # `re` needs about 200 bytes for each match that it replaces, which would be gigabytes for the largest record.
        return b"".join(_log_preset(data[start:end]) for start, end in _pieces(data, PRESET_PIECE_BYTES))
    if _HASH in data or _BACKSLASH in data:
        data = _ESCAPED_SPACE.sub(b" ", data)  # Its digits would otherwise hide the word.
    data = data.translate(_DIGITS_TO_ZERO)

    # Values that may have words without a digit get one.
    if _AT in data:
        data = _EMAIL.sub(b"0", data)
    data = _DASHED_ID.sub(b"0", data)
    data = _COLON_ADDRESS.sub(b"0", data)
    if data.translate(_HEX_LETTERS_TO_F).find(b"ffffffff") >= 0:
        data = _HEX_WORD.sub(b"0", data)

    # A word is cut from its first digit to its end, and then, in the reversed text, from that digit to its start.
    data = _FROM_FIRST_DIGIT.sub(b"0", data)
    data = _BACK_FROM_DIGIT.sub(MARK, data[::-1])[::-1]
    return _RUN_OF_MARKS.sub(MARK, data)
