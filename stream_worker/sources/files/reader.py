"""Tells whether a text holds lines, a table or JSON items, and reads it as records."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile
from pathlib import PurePath
from typing import Literal

from riparian.schemas.decision import Source
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.binary import refuse_binary
from riparian.stream_worker.sources.files.cells import cell_rules
from riparian.stream_worker.sources.files.container_lines import BYTES_AS_TEXT, container_records
from riparian.stream_worker.sources.files.encoding import choose_encoding
from riparian.stream_worker.sources.files.header import Header, find_header, has_state, named_header
from riparian.stream_worker.sources.files.json_items import json_records
from riparian.stream_worker.sources.files.multiline import multiline_records
from riparian.stream_worker.sources.files.padding import nuls_are_text, without_padding
from riparian.stream_worker.sources.files.pauses import with_pauses
from riparian.stream_worker.sources.files.streams import Bytes
from riparian.stream_worker.sources.files.tables import table_records
from riparian.stream_worker.sources.files.text import Line, Text

log = logging.getLogger(__name__)

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_REMARKS = re.compile(r"(?:\s*+(?://|/\*|#|```).*)++")  # A remark is a comment or a Markdown code fence.
_OBJECTS = re.compile(r'\s*(\[\s*(\{\s*["}]|[\]{]?\s*\Z)|\{[ \t]*\n\s*")')  # They are in an array, or indented.
_STRINGS = re.compile(r'\s*\[\s*"(?:[^"\\\n]|\\.)*"\s*(,|\]\s*\Z)')


def text_records(stream: Bytes, name: str, mapping: Input, fact_fields: Sequence[str] = ()) -> Iterator[Record]:
    """Returns the records of a text. `name` is the file's name, which gives its suffix and begins any message."""
    return TextReader(stream, name, mapping, fact_fields=fact_fields).records()


class TextReader:
    """Tells a text's encoding and layout from its start, and raises RiparianError if it can't be read as a whole.

    `earlier_header` is the header of the table that this text continues after a rotation.
    """

    def __init__(
        self,
        stream: Bytes,
        name: str,
        mapping: Input,
        earlier_header: Header | None = None,
        fact_fields: Sequence[str] = (),
    ) -> None:
        self._name = name
        self._mapping = mapping
        self._fact_fields = fact_fields
        self._starts = mapping.starts
        self._may_wait = stream.may_wait
        suffix = PurePath(name.lower().removesuffix(".gz")).suffix
        self._is_container = mapping.format == "container"
        is_lines = mapping.starts is not None or mapping.pattern is not None or self._is_container
        is_table = not is_lines and _is_declared_table(suffix, mapping)
        if mapping.encoding is None:
            refuse_binary(stream.start, name)
        is_wide = nuls_are_text(stream.start, mapping.encoding)
        if not is_wide:
            stream = stream.filtered(without_padding)
        given = BYTES_AS_TEXT if self._is_container else mapping.encoding
        self.text = Text(stream, choose_encoding(stream.first_lines(is_wide), is_wide, given, name), is_table)
        self.header: Header | None = None
        self._is_json = self._warns_of_remarks = False
        if is_lines:
            return
        sample = self.text.sample
        layout = "table" if is_table else _detect_layout(suffix, sample, mapping)
        if earlier_header and (is_table or mapping.format == "auto") and not _has_own_header(sample, mapping):
            self.header = earlier_header._replace(first_line=0, last_line=0)
        elif layout == "table":
            self.header = find_header(sample, mapping, name, fact_fields)
        elif layout == "json":
            self._is_json = True
        elif suffix in _JSON_SUFFIXES and mapping.format == "auto" and mapping.state is None:
            _refuse_remarks_above_items(sample, name)
            self._warns_of_remarks = True

    def records(self, after_line: int = 0, after_item: int = 0) -> Iterator[Record]:
        """Returns the records that begin after a line, or after an item of JSON on that line."""
        if self._is_json:
            return _after(json_records(self.text), after_line, after_item)
        if self.header is not None:
            rules = cell_rules(self.text.sample, self.header, self._mapping, self._fact_fields)
            return _after(table_records(self.text, self.header, rules), after_line, after_item)
        batches = self.text.line_batches(after_line)
        if self._starts is not None:
            return multiline_records(self.text, with_pauses(batches) if self._may_wait else batches, self._starts)
        lines: Iterator[Line] = chain.from_iterable(batches)
        if self._is_container:
            return container_records(lines)
        if self._warns_of_remarks:
            lines = _warning_of_remarks(lines, self._name)
        return _line_records(self.text, lines)


def _is_declared_table(suffix: str, mapping: Input) -> bool:
    return mapping.format in ("csv", "tsv") or (mapping.format == "auto" and suffix in (".csv", ".tsv"))


def _has_own_header(sample: str, mapping: Input) -> bool:
    header = named_header(sample, mapping)
    return header is not None and has_state(header, mapping)


def _after(records: Iterator[Record], line: int, item: int) -> Iterator[Record]:
    return dropwhile(lambda record: (record.source.line or 0, record.source.item or 0) <= (line, item), records)


def _line_records(text: Text, lines: Iterator[Line]) -> Iterator[Record]:
    """Yields a record for each line that isn't blank."""
    for line in lines:
        if line.text.strip() or line.failure:
            yield text.record(line.text, Source(line=line.number), line.failure)


def _refuse_remarks_above_items(sample: str, name: str) -> None:
    """Raises RiparianError for a comment above indented JSON, each of whose lines would be judged as a text."""
    remarks = _REMARKS.match(sample)
    if remarks is None:
        return
    rest = sample[remarks.end() :]
    if _OBJECTS.match(rest) or _STRINGS.match(rest):
        raise RiparianError(f"{name}: a comment or a code fence comes before the JSON. Remove it.")


def _warning_of_remarks(lines: Iterator[Line], name: str) -> Iterator[Line]:
    """Yields the lines, and warns of the first that looks like a comment."""
    for line in lines:
        if _REMARKS.match(line.text):
            log.warning("%s: line %d looks like a comment or a code fence, but is judged as text", name, line.number)
            yield line
            break
        yield line
    yield from lines


def _detect_layout(suffix: str, sample: str, mapping: Input) -> Literal["lines", "table", "json"]:
    """Returns the layout of a text that neither its suffix nor the task declares to be a table."""
    if mapping.format == "text" or suffix == ".log":
        return "lines"
    if mapping.each is not None and mapping.each.startswith("*"):  # Each line is an array, which `each` splits.
        return "lines"
    first_character = sample.lstrip()[:1]
    if (
        _OBJECTS.match(sample)
        or (suffix == ".json" and first_character == "[")
        or (not suffix and _STRINGS.match(sample))
    ):
        return "json"
    # A pipe has no suffix, and spreadsheets save tables as .txt.
    if mapping.format == "auto" and first_character != "{" and suffix not in _JSON_SUFFIXES:
        header = named_header(sample, mapping)
        if header and has_state(header, mapping) and (mapping.state or _is_plain_header(header)):
            return "table"
    return "lines"


def _is_plain_header(header: Header) -> bool:
    """Returns whether the header is the first line, and has several names that each look like an identifier.

    When the task names no column, this keeps a log line that has the word "state" from passing for a header.
    """
    names = header.columns
    return header.first_line == 1 and len(names) > 1 and all(re.fullmatch(r"[^\W\d][\w.]*", name) for name in names)
