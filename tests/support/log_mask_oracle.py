"""The `log` preset as regular expressions, which judge the product's C.

It shares the patterns for codes with the product, but searches the whole text with them.
"""

import re
import string

from riparian.stream_worker.events import log_codes

PIECE_BYTES = 65_536

_DIGITS, _SHIELDED_DIGITS = b"0123456789", bytes(range(0xF6, 0x100))
_SHIELD, _UNSHIELD = bytes.maketrans(_DIGITS, _SHIELDED_DIGITS), bytes.maketrans(_SHIELDED_DIGITS, _DIGITS)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_HEX_LETTERS_TO_F = bytes.maketrans(b"abcdeABCDEF", b"fffffffffff")

_MONTHS = b"January February March April May June July August September Sept October November December"
_WEEKDAYS = b"Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_DATE_NAMES = sorted(
    {form for name in (_MONTHS + b" " + _WEEKDAYS).split() for form in (name, name[:3], name.upper(), name[:3].upper())}
)


def _rule(pattern: bytes) -> re.Pattern[bytes]:
    """Compiles a verbose pattern, in which HEX is a hex digit, NAME a month or weekday, and EMAN a reversed one."""
    for word, names in ((b"NAME", _DATE_NAMES), (b"EMAN", [name[::-1] for name in _DATE_NAMES])):
        pattern = pattern.replace(word, rb"(?:%b)\b" % b"|".join(names))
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


_BARE_STATUS = re.compile(log_codes._expanded(r"[ ] HTTP_STATUS").encode(), re.VERBOSE)
_SIMPLIFY = bytes.maketrans(f"{string.ascii_uppercase}\t/[(|".encode(), f"{string.ascii_lowercase}     ".encode())


def masked(text, field=""):
    data, colour_codes = _COLOUR_CODE.subn(b"", text.encode(errors="replace"))
    if colour_codes:
        data = data.strip()
        if not data.decode().strip():
            return "#"
    label = f"{field}: ".encode() if field else b""
    hidden = (_hide_values(_shield_codes(label + piece)[len(label) :]) for piece in _pieces(data))
    return b"".join(hidden).translate(_UNSHIELD).decode()


def _pieces(data):
    while len(data) > PIECE_BYTES:
        most = data[:PIECE_BYTES]
        end = most.rfind(b"\n") + 1 or most.rfind(b" ") + 1 or len(most.decode(errors="ignore").encode())
        yield data[:end]
        data = data[end:]
    yield data


def _shield_codes(data):
    simplified = data.translate(_SIMPLIFY)
    spans = _groups(
        rule.match(data, found.start())
        for stem, rule in log_codes._RULES_BY_STEM.items()
        for found in re.finditer(b"(?=%b)" % stem.encode(), simplified)
    )
    numbers = {(number.start(), number.end() - 1) for number in _BARE_STATUS.finditer(b" " + simplified)}
    if unnamed := numbers - spans:
        spans |= _groups(log_codes._BEFORE_ITS_CONTEXT.match(data, start) for start, _ in unnamed)
        spans |= _groups(log_codes._AFTER_A_PATH.finditer(data))
        spans |= _groups(log_codes._AFTER_OTHER_FIELDS.finditer(data))
    shielded = bytearray(data)
    for start, end in spans:
        shielded[start:end] = data[start:end].translate(_SHIELD)
    return bytes(shielded)


def _groups(matches):
    return {match.span(group) for match in matches if match for group, code in enumerate(match.groups(), 1) if code}


def _hide_values(data):
    data = _ESCAPED_SPACE.sub(b" ", data).translate(_DIGITS_TO_ZERO)
    for rule in (_EMAIL, _DASHED_ID, _COLON_ADDRESS):
        data = rule.sub(b"0", data)
    if b"ffffffff" in data.translate(_HEX_LETTERS_TO_F):
        data = _HEX_WORD.sub(b"0", data)
    # A word is cut from its first digit to its end, and then, in the reversed text, from that digit to its start.
    data = _FROM_FIRST_DIGIT.sub(b"0", data)
    data = _BACK_FROM_DIGIT.sub(b"#", data[::-1])[::-1]
    return _RUN_OF_MARKS.sub(b"#", data)
