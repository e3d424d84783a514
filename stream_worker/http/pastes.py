"""Reads what was pasted into the page as records, as `riparian run` reads the same text from a pipe."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from riparian.schemas.decision import Source
from riparian.schemas.errors import RiparianError
from riparian.schemas.input import fallbacks
from riparian.schemas.task import Task
from riparian.schemas.trying import Paste
from riparian.stream_worker.events.image_field import image_of_text
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.header import Header
from riparian.stream_worker.sources.files.reader import TextReader
from riparian.stream_worker.sources.files.streams import Bytes

_NAME = "the pasted text"


class PasteReader:
    """Reads the pastes of one stream in order. A table's header holds for the rows of later pastes too."""

    def __init__(self, task: Task) -> None:
        # A paste is text, so it stands for a record as a decoder would hand it on.
        self.mapping = replace(task.input, encoding=None, decoder=None, decoder_options=None)
        self._fact_fields = task.fact_fields
        self._header: Header | None = None
        self.has_new_header = False  # whether the last paste had one

    def records(self, paste: Paste) -> Iterator[Record]:
        """Raises RiparianError if the text can't be read as a whole, or EventError if the image can't."""
        self.has_new_header = False
        return each_item([self._with_image(paste)] if paste.image else self._text_records(paste.text), self.mapping)

    def _text_records(self, text: str) -> Iterator[Record]:
        mapping, is_json = self.mapping, text.lstrip().startswith(("{", "["))
        if is_json and mapping.format in ("csv", "tsv"):
            raise RiparianError("the task reads a table, so paste a header row and then rows")
        stream = Bytes(iter([text.encode()]), may_wait=False)
        reader = TextReader(stream, _NAME, mapping, None if is_json else self._header, self._fact_fields)
        if reader.header is not None:
            self._header, self.has_new_header = reader.header, reader.header.last_line > 0
            return reader.records()
        is_lines = mapping.format != "auto" or mapping.starts or mapping.pattern or mapping.mask == "log"
        if not is_json and mapping.format == "auto" and not mapping.pattern and mapping.state not in (None, "state"):
            raise RiparianError(
                "the task reads a record's fields by their names. Paste JSON, or a table's row below its header row. "
                "Later rows need no header."
            )
        # A message with paragraphs is one record, as it is on Kafka.
        return reader.records() if text.strip() and (is_json or is_lines) else iter([_record(text.encode())])

    def _with_image(self, paste: Paste) -> Record:
        assert paste.image is not None
        if not paste.text.strip():
            return _record(image_of_text(paste.image) or b"")
        fields = {fallbacks(path)[0]: paste.text for path in self.mapping.state_paths[:1] or ["state"]}
        with suppress(msgspec.DecodeError):
            fields = msgspec.json.decode(paste.text, type=dict)
        return _record(msgspec.json.encode(fields | {fallbacks(self.mapping.image or "image")[0]: paste.image}))


def _record(value: bytes) -> Record:
    return Record(value=value, source=Source(), id="")
