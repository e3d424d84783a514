"""Hides the values in a text, so that lines of one kind become equal and the model judges each kind once.

The result depends on the text and the task alone. The rules work on UTF-8 bytes with ASCII classes, so no version of
Python or of Unicode changes them. The `log` preset is written in C, in log_mask/. Any change to what it returns must
raise `MASK_VERSION`.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

from riparian.schemas.input import Mask
from riparian.schemas.patterns import compiled
from riparian.stream_worker.events import _log_mask
from riparian.stream_worker.events.log_codes import CODE_RULES
from riparian.stream_worker.events.mail import own_words

MARK = b"#"  # one token in WordPiece and in byte-level BPE, with or without a space before it
PATTERN_PIECE_BYTES = 2048  # the most that a user's pattern searches at once
_NAME_CHARACTERS = 40  # Only the end of a field's name can show that the field holds a code.
_WRAPPERS = ("value", "intValue", "stringValue")  # OpenTelemetry puts these between a name and its value.


class Masker:
    """Applies a task's mask. No result depends on an earlier text, and threads can share it."""

    def __init__(self, mask: Mask, state_paths: str | list[str] | None = None) -> None:
        """`state_paths` is the task's `[input] state`. If that names one field, the state is that field's value."""
        self._state_field = state_paths if isinstance(state_paths, str) else ""
        self._is_log = mask.preset == "log"
        self._is_mail = mask.preset == "mail"
        self._patterns = [compiled(pattern) for pattern in mask.patterns or ()]
        self._exceptions = [compiled(pattern) for pattern in mask.exceptions or ()]
        self._is_only_log = self._is_log and not self._patterns and not self._exceptions

    def states(self, states: list[Any]) -> list[Any]:
        """Returns each state of a batch as `state` masks it."""
        if self._is_only_log:
            return _log_mask.mask_states(CODE_RULES, states, _label(self._state_field), self.state)
        return [self.state(state) for state in states]

    def state(self, state: Any) -> Any:
        """Returns a copy of a JSON state with its strings masked. Keys, numbers, booleans and nulls stay."""
        return self._field(state, self._state_field)

    def text(self, text: str, field: str = "") -> str:
        """Returns the text with a mark in place of each value. Only a blank text gives a blank result.

        `field` names the field that holds the text. It tells a `status` of 500 from a `size` of 500.
        """
        if self._is_only_log:
            return _log_mask.mask_text(CODE_RULES, text, _label(field))
        if self._is_mail and text.strip():
            text = own_words(text)
        data = shielded = text.encode(errors="replace")
        if self._is_log:
            data = _log_mask.remove_colours(data)
            shielded = _log_mask.shield_codes(CODE_RULES, data, _label(field))
        if self._patterns or self._exceptions:
            data = self._apply_patterns(data, shielded)
        return data.decode(errors="replace")  # RE2's \C can match a part of a character.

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
        """Returns the text with the user's patterns hidden, and the preset applied around the exceptions.

        The patterns search `data`. The preset reads `shielded`, which is the same text with its codes protected.
        """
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
        return _log_mask.hide_values(bytes(data)) if self._is_log else bytes(data)


_HIDDEN, _KEPT = b"h", b"k"
_RUN_OF_ONE_ROLE = re.compile(rb"\0+|h+|k+")


def _label(field: str) -> bytes:
    """Returns what a log would write before the field's value, so that one set of rules serves lines and fields."""
    return _short_label(field[-_NAME_CHARACTERS:]) if field else b""


@functools.lru_cache(maxsize=1024)
def _short_label(field: str) -> bytes:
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
    """Returns the position after the range's last line break, or else its last space, or else its last character."""
    if end >= len(data):
        return len(data)
    for separator in (b"\n", b" "):
        if (position := data.rfind(separator, start, end)) >= 0:
            return position + 1
    while data[end] & 0xC0 == 0x80:  # inside a UTF-8 character
        end -= 1
    return end
