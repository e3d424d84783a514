"""Input that an earlier release read wrongly. Its recorded decision differs today, and `replay` says why."""

import codecs

import msgspec

from riparian.schemas.decision import Decision
from riparian.schemas.task import Input
from riparian.stream_worker.events.connect import ENVELOPE_START
from riparian.stream_worker.events.payload import REGISTRY_FRAME

EXPIRE = "`expire` now also begins a window at an event that is much earlier than its key's others"
DOWNLOAD = "a settings file that a half-finished download had left out is now fetched"
READING = "an encoder now reads a state's fields as text, and the known part of an unknown word"
_JSON_STRING = "a record that is a JSON string is now read as that text, or as the event inside it"
_LAX_JSON = "NaN is now read as null, and half a surrogate pair as U+FFFD"
_FRAMED_JSON = "the JSON after a schema registry's five bytes is now read"
_ENVELOPE = "the payload of Kafka Connect's envelope is now read as the record"
_AVRO_FLOAT = "an Avro float now reaches the model in its shortest form, such as 19.99"
_AVRO_ERRORS = "an odd Avro timestamp or uuid no longer fails its record, and only JSON now passes through undecoded"


def correction_of(value: bytes, mapping: Input, recorded: Decision, is_refused: bool) -> str | None:
    """Returns the correction that changed how a record is read, if there is one. `is_refused` is today's result."""
    recorded_error = recorded.error.code if recorded.error else None
    if mapping.decoder == "avro":
        if is_refused != (recorded_error is not None):
            return _AVRO_ERRORS
        if b'float\\"' in msgspec.json.encode(mapping.decoder_options) and not value.startswith(b"{"):
            return _AVRO_FLOAT
    if recorded_error == "invalid_text" and REGISTRY_FRAME.match(value):
        return _FRAMED_JSON
    if recorded_error == "invalid_json" and not is_refused:
        return _LAX_JSON
    text = value.removeprefix(codecs.BOM_UTF8).strip()
    if text.startswith(ENVELOPE_START.encode()) and not mapping.reads_envelope:
        return _ENVELOPE
    if mapping.format != "text" and text.startswith(b'"') and text.endswith(b'"'):
        return _JSON_STRING
    return None
