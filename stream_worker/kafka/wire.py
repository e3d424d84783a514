"""Converts records to and from Kafka messages. Headers carry what a file knew.

That is why `worker` answers as `run` does.
"""

import re
from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

import msgspec

from riparian.schemas.decision import Failure, FrameFacts, Source
from riparian.schemas.limits import MAX_NAME_BYTES
from riparian.schemas.triggers import TriggerStates
from riparian.stream_worker.events.record import Record, video_time_ms

ID_HEADER = "riparian-id"  # the id of an event that names none
RESENT_HEADER = "riparian-resent"  # a dead letter with its old timestamp, to which no deadline applies
EDITION_HEADER = "riparian-edition"  # on a decision: an EditionFacts, as JSON
_CONTEXT = "riparian-context"  # the event only fills windows, and gets no decision
_UNTIMED = "riparian-untimed"  # the message's timestamp is when a file was sent, not when the event happened
_TIME = "riparian-time"  # the time of an event that names none, in milliseconds since 1970
_FRAME = "riparian-frame"  # its position in a video or a folder; JSON, as a decision's `frame`
FAILURE_HEADER = "riparian-failure"  # the sender couldn't read or deliver the record; JSON, as a decision's `error`

_CONTROL_BYTE = re.compile(rb"[\0-\x1f]")


Headers: TypeAlias = Sequence[tuple[str, bytes | None]]


class KafkaMessage(Protocol):
    """Names the fields of aiokafka's ConsumerRecord that Riparian reads."""

    topic: str
    partition: int
    offset: int
    timestamp: int | None  # in milliseconds since 1970
    key: bytes | None
    value: bytes | None
    serialized_value_size: int  # -1 if there is no value
    headers: Headers


class EditionFacts(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a replay needs to know of a decision whose task has [triggers], [output] or a history."""

    schema: Literal[1]
    edition: str
    before: TriggerStates | None = None  # its key's triggers, if the decision could move them
    history: int | None = None  # how many events its key's history had taken before it
    needed: int | None = None  # of those, the most that its facts depend on; without it, `[history] size`
    was_counted: bool = False  # It was among them: a duplicate, or a dead letter that was sent again.


def edition_facts(decision: KafkaMessage) -> EditionFacts:
    header = dict(decision.headers).get(EDITION_HEADER)
    return EditionFacts(1, "") if header is None else msgspec.json.decode(header, type=EditionFacts)


def headers_for(record: Record, is_live: bool) -> list[tuple[str, bytes]]:
    """Returns the headers from which `record_from` rebuilds what the record's value doesn't say."""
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


def record_from(message: KafkaMessage, received: float) -> Record:
    """Returns a message's record. `received` is when it was fetched, by time.perf_counter."""
    headers = dict(message.headers)
    created_ms = message.timestamp if message.timestamp is not None and message.timestamp >= 0 else None
    frame = _frame(headers.get(_FRAME))
    key = _text(message.key or b"") or None
    return Record(
        value=message.value or b"",
        source=Source(topic=message.topic, partition=message.partition, offset=message.offset),
        id=_text((headers.get(ID_HEADER) or b"")[:MAX_NAME_BYTES]) or f"{message.partition}:{message.offset}",
        key=key,
        binary_key=message.key if key is not None and _is_binary(message.key or b"", key) else None,
        time_ms=_time_ms(headers, frame, created_ms),
        failure=_failure(headers[FAILURE_HEADER]) if FAILURE_HEADER in headers else None,
        frame=frame,
        created_ms=None if RESENT_HEADER in headers else created_ms,
        headers=message.headers,
        is_resent=RESENT_HEADER in headers,
        is_context=_CONTEXT in headers,
        received=received,
    )


def _is_binary(key: bytes, text: str) -> bool:
    """Returns whether a key is no plain text, so that its decision must carry the original bytes."""
    return len(key) <= MAX_NAME_BYTES and (text.encode() != key or _CONTROL_BYTE.search(key) is not None)


def _time_ms(headers: dict[str, bytes | None], frame: FrameFacts | None, created_ms: int | None) -> int | None:
    if sent := re.fullmatch(rb"-?\d{1,18}", headers.get(_TIME) or b""):
        return int(sent[0])
    return video_time_ms(frame) if _UNTIMED in headers else created_ms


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
