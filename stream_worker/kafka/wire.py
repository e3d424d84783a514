"""Converts records to and from Kafka messages. Headers carry what a file knew.

That is why `worker` answers as `run` does.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import msgspec

from riparian.schemas.decision import Failure, FrameFacts, Source
from riparian.schemas.limits import MAX_NAME_BYTES
from riparian.schemas.triggers import TriggerStates
from riparian.stream_worker.events.record import Record, video_time_ms

ID_HEADER = "riparian-id"  # the id of an event that names none
RESENT_HEADER = "riparian-resent"  # a dead letter with its old timestamp, to which no deadline applies
EDITION_HEADER = "riparian-edition"  # on a decision: an EditionHeader, as JSON
POST_HEADER = "riparian-post"  # on a record that came over HTTP, and on its decisions: the same for each retry
_CONTEXT = "riparian-context"  # the event only fills windows, and gets no decision
_UNTIMED = "riparian-untimed"  # the message's timestamp is when a file was sent, not when the event happened
_TIME = "riparian-time"  # the time of an event that names none, in milliseconds since 1970
_FRAME = "riparian-frame"  # its position in a video or a folder; JSON, as a decision's `frame`
FAILURE_HEADER = "riparian-failure"  # the sender couldn't read or deliver the record; JSON, as a decision's `error`

_CONTROL_BYTE = re.compile(rb"[\0-\x1f]")
_MILLISECONDS = re.compile(rb"-?\d{1,18}")


Headers: TypeAlias = Sequence[tuple[str, bytes | None]]


class KafkaMessage(msgspec.Struct, gc=False):
    """A fetched message. batches.py has every consumer return these in place of aiokafka's ConsumerRecord."""

    topic: str
    partition: int
    offset: int
    timestamp: int | None  # in milliseconds since 1970
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def size(self) -> int:
        size = len(self.value or b"") + len(self.key or b"")
        for name, value in self.headers:
            size += len(name) + len(value or b"")
        return size


class EditionHeader(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a replay needs to know of a decision whose task has [triggers], [output] or a history."""

    schema: Literal[1]
    edition: str
    before: TriggerStates | None = None  # its key's triggers, if the decision could move them
    history: int | None = None  # how many events its key's history had taken before it
    needed: int | None = None  # of those, the most that its facts depend on; without it, `[history] size`
    was_counted: bool = False  # It was among them: a duplicate, or a dead letter that was sent again.


def edition_header(decision: KafkaMessage) -> EditionHeader:
    header = dict(decision.headers).get(EDITION_HEADER)
    return EditionHeader(1, "") if header is None else msgspec.json.decode(header, type=EditionHeader)


def headers_for(record: Record, is_live: bool) -> list[tuple[str, bytes]]:
    """Returns the headers from which `records_from` rebuilds what the record's value doesn't say."""
    headers = [(ID_HEADER, record.id.encode())]
    if not is_live and record.created_ms is None:
        headers.append((_UNTIMED, b""))
    # The message's timestamp won't do for a camera's frame, because a topic may replace it with the broker's time.
    if record.time_ms is not None and record.time_ms != video_time_ms(record.frame):
        headers.append((_TIME, b"%d" % record.time_ms))
    if record.frame is not None:
        headers.append((_FRAME, msgspec.json.encode(record.frame)))
    if record.is_context:
        headers.append((_CONTEXT, b""))
    if record.failure is not None:
        headers.append((FAILURE_HEADER, msgspec.json.encode(record.failure)))
    return headers


def records_from(messages: Iterable[KafkaMessage], received: float, is_partitioned: bool = False) -> list[Record]:
    """Returns the messages' records. `received` is when they were fetched, by time.perf_counter."""
    records = []
    for message in messages:
        partition, offset, timestamp = message.partition, message.offset, message.timestamp
        created_ms = timestamp if timestamp is not None and timestamp >= 0 else None
        record = Record(
            value=message.value or b"",
            source=Source(topic=message.topic, partition=partition, offset=offset),
            id=f"{partition}:{offset}",
            time_ms=created_ms,
            created_ms=created_ms,
            is_partitioned=is_partitioned,
            received=received,
        )
        if message.key:
            record.key = _text(message.key)
            if _is_binary(message.key, record.key):
                record.binary_key = message.key
        if message.headers:
            _read_headers(record, message.headers)
        records.append(record)
    return records


def record_from(message: KafkaMessage, received: float) -> Record:
    return records_from([message], received)[0]


def _read_headers(record: Record, pairs: Headers) -> None:
    record.headers = pairs
    headers = dict(pairs)
    if sent_id := headers.get(ID_HEADER):
        record.id = _text(sent_id[:MAX_NAME_BYTES])
    if _FRAME in headers:
        record.frame = _frame(headers[_FRAME])
    if _TIME in headers and (sent_time := _MILLISECONDS.fullmatch(headers[_TIME] or b"")):
        record.time_ms = int(sent_time[0])
    elif _UNTIMED in headers:
        record.time_ms = video_time_ms(record.frame)
    if FAILURE_HEADER in headers:
        record.failure = _failure(headers[FAILURE_HEADER])
    if RESENT_HEADER in headers:
        record.is_resent = True
        record.created_ms = None
    record.is_context = _CONTEXT in headers


def _is_binary(key: bytes, text: str) -> bool:
    """Returns whether a key is no plain text, so that its decision must carry the original bytes."""
    if key.isascii() and text.isprintable():
        return False
    return len(key) <= MAX_NAME_BYTES and (text.encode() != key or _CONTROL_BYTE.search(key) is not None)


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _frame(header: bytes | None) -> FrameFacts | None:
    try:
        facts = msgspec.json.decode(header[:MAX_NAME_BYTES], type=FrameFacts) if header else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if facts is not None and abs(facts.seconds or 0) < 1e12:
        return FrameFacts(seconds=facts.seconds, file=facts.file)
    return None


def _failure(header: bytes | None) -> Failure:
    try:
        return msgspec.json.decode((header or b"")[:MAX_NAME_BYTES], type=Failure)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Failure("invalid_field", f"the sender marked the record as failed, in a {FAILURE_HEADER} header")
