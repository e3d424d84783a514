"""Cuts a JSON array, or indented objects one after another, into records without holding the file in memory.

It only counts brackets. Each item is parsed later and alone, so a fault inside one item affects no other. The same
holds for a missing closing brace, and for a missing quote if each item starts on a new line. Other damage to the
brackets may swallow the items that follow, which then give one error.
"""

import json
import re
from collections.abc import Iterator

from riparian.schemas.decision import Failure, Source
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.streams import DamagedStream
from riparian.stream_worker.sources.files.text import RecordBuffer, Text, unreadable

_BETWEEN_ITEMS = re.compile(r"[^\s,\ufeff]")
_IN_ITEM = re.compile(r'["{}\[\],:]')
_IN_STRING = re.compile(r'"|\\.?', re.DOTALL)


class _Item:
    """One item of the file, which is collected piece by piece until its brackets close."""

    def __init__(self, line: int, number: int) -> None:
        self.source = Source(line=line, item=number)
        self.buffer = RecordBuffer()
        self._depth = 0
        self._in_string = False
        self._is_object = False
        self._after_colon = False
        self._escaped_characters = 0  # This is 1 when a piece ended between a backslash and what it escapes.

    def scan(self, piece: str, position: int, ends_line: bool) -> int | None:
        """Collects the item's part of `piece`. Returns where the item ends, or None if it goes on."""
        end = self._find_end(piece, position + self._escaped_characters)
        self.buffer.add(piece[position:end])
        if ends_line:
            self._in_string = False  # No string spans lines, so a lost quote harms only its own line.
        return end

    def _find_end(self, piece: str, position: int) -> int | None:
        self._escaped_characters = 0
        while found := (_IN_STRING if self._in_string else _IN_ITEM).search(piece, position):
            mark = found.group()
            position = found.end()
            if mark == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped_characters = 1 if mark == "\\" else 0
            elif mark == "{" and self._is_object and self._depth == 1 and not self._after_colon:
                return found.start()  # No object has a brace here, so this one begins the next item.
            elif mark in "{[":
                if self._depth == 0 and mark == "{":
                    self._is_object = True
                self._depth += 1
            elif self._depth == 0 and mark in ",]":  # The item was a string or a number.
                return found.start()
            elif mark in "}]":
                self._depth -= 1
                if self._depth <= 0:
                    return position
            self._after_colon = mark == ":"
        return None


def json_records(text: Text) -> Iterator[Record]:
    """Yields a record for each item. If the file is cut off or damaged, the last record has a failure."""
    line = 1
    count = 0
    in_array = False
    item: _Item | None = None
    try:
        for piece, ends_line in text.pieces():
            position: int | None = 0
            while position is not None:
                if item is not None:
                    if (position := item.scan(piece, position, ends_line)) is not None:
                        yield _record(text, item)
                        item = None
                elif (found := _BETWEEN_ITEMS.search(piece, position)) is None:
                    break
                elif found.group() == "]" or (found.group() == "[" and not in_array):
                    in_array = found.group() == "["
                    position = found.end()
                else:
                    count += 1
                    item = _Item(line, count)
                    position = found.start()
            if ends_line:
                line += 1
        failure = Failure("invalid_json", "the file ends before a bracket or quote is closed")
        is_incomplete = item is not None or in_array
    except DamagedStream as damage:
        failure = unreadable(damage)
        is_incomplete = True
    if is_incomplete:
        item = item or _Item(line, count + 1)
        yield text.record(item.buffer.text, item.source, failure)


def _record(text: Text, item: _Item) -> Record:
    value = item.buffer.text
    # Any other item is wrapped, so that a broken one is refused as JSON and doesn't pass as plain text.
    if not value.startswith("{") and not _is_string(value):
        value = f'{{"state":{value}}}'
    return text.record(value, item.source, item.buffer.failure)


def _is_string(value: str) -> bool:
    if not value.startswith('"'):
        return False
    try:
        json.loads(value)
    except ValueError:
        return False
    return True
