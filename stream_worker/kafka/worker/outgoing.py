"""The messages that a worker publishes: decisions, their copies for triggers, and dead letters."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from riparian.schemas.decision import Decision, Failure, Source
from riparian.schemas.routes import Route
from riparian.stream_worker.kafka.topics import Limits
from riparian.stream_worker.kafka.wire import (
    EDITION_HEADER,
    ID_HEADER,
    RESENT_HEADER,
    EditionFacts,
    Headers,
    KafkaMessage,
)
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.service.routing import Routed

_FACTS_HEADER = "riparian-dead-letter"  # LetterFacts, as JSON
_TRACE_PREFIXES = (
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "x-b3-",
    "uber-trace-id",
    "x-datadog-",
    "x-amzn-trace-id",
)
_COPIED_BYTES = 16 << 10  # of the headers that a decision takes from its event
_ITEM_HEADER_BYTES = 4 << 10
_HEADER_BYTES = 10  # beside its name and value


class Message(NamedTuple):
    """A message that is yet to be sent."""

    topic: str
    value: bytes | None
    key: bytes | None
    partition: int | None = None
    headers: Headers = ()

    @property
    def size(self) -> int:
        return len(self.value or b"") + len(self.key or b"") + _size_of(self.headers)


def _size_of(headers: Headers) -> int:
    if not headers:
        return 0
    return sum(_HEADER_BYTES + len(name.encode()) + len(value or b"") for name, value in headers)


class LetterFacts(msgspec.Struct, kw_only=True):
    """Says, in a dead letter's header, where its record came from and why it failed."""

    schema: Literal[1] = 1
    id: str
    error: Failure
    source: Source
    task: str
    task_version: int
    time_ms: int | None  # the message's timestamp
    is_pointer: bool = False  # the original didn't fit, and is at `source`
    key: str | None = None  # that its message should have had, if it failed for want of one


def messages_for(
    original: KafkaMessage, routed: Routed, limits: Mapping[str, Limits], writes_triggers: bool = True
) -> list[Message]:
    """Returns an event's decision, its copies for triggers, its dead letter if it failed, and its shadow's decision."""
    route, job, shadow = routed
    if job.record.is_context:
        return []
    messages = []
    for topic in _trigger_topics(route, job) if writes_triggers else ():
        message, _ = _decision_message(topic, original, job, limits)
        messages.append(message)
    message, job.decision = _decision_message(route.output, original, job, limits)
    messages.append(message)
    if job.decision.error is not None:
        messages.append(_dead_letter(route.dead_letter_topic, original, job, job.decision.error, limits))
    if route.shadow is not None and shadow is not None:
        message, shadow.decision = _decision_message(route.shadow.output, original, shadow, limits)
        messages.append(message)
    return [_with_key(message, limits) for message in messages]


def _trigger_topics(route: Route, job: Job) -> Collection[str]:
    """Returns the topics of the triggers that a job fired or cleared, each once."""
    changes = job.decided().triggers
    if changes is None:
        return ()
    triggers = job.loaded_task.task.triggers or {}
    return dict.fromkeys(route.trigger_topic(triggers[name]) for name in changes)


def _copied_headers(original: KafkaMessage, job: Job) -> Headers:
    """Returns the message's trace headers, and those that the task names."""
    traces = [(name, value) for name, value in original.headers if name.lower().startswith(_TRACE_PREFIXES)]
    headers = traces if _size_of(traces) <= _COPIED_BYTES else []
    output = job.loaded_task.task.output
    if output is None or not output.headers:
        return headers
    wanted = {name.lower() for name in output.headers} - {EDITION_HEADER}
    for header in original.headers:
        if header[0].lower() in wanted and header not in traces and _size_of([*headers, header]) <= _COPIED_BYTES:
            headers = [*headers, header]
    return headers


def _edition_headers(job: Job) -> Headers:
    if not job.loaded_task.trigger_digest and job.history_position is None:
        return ()
    before = None if job.move is None else job.move.before
    facts = EditionFacts(1, job.loaded_task.trigger_digest, before, *(job.history_position or ()))
    return [(EDITION_HEADER, msgspec.json.encode(facts))]


def _with_key(message: Message, limits: Mapping[str, Limits]) -> Message:
    if message.key is not None:
        return message
    return message._replace(key=limits[message.topic].no_key)


def _decision_message(
    topic: str, original: KafkaMessage, job: Job, limits: Mapping[str, Limits]
) -> tuple[Message, Decision]:
    """Returns a message and the decision in it. One that the topic would refuse for ever is replaced by an error."""
    decision = job.decided()
    key = job.record.message_key(decision.key)
    own_headers = _edition_headers(job)
    message = Message(topic, job.encoded_decision(), key, None, [*_copied_headers(original, job), *own_headers])
    if message.size <= limits[topic].room:
        return message, decision
    cause = f"{decision.source}: its decision's {message.size} bytes are more than {topic}'s max.message.bytes"
    # It keeps its triggers, which have moved.
    stand_in = replace(decision, status="error", answers=None, fields=None, error=Failure("too_large", cause))
    return Message(topic, msgspec.json.encode(stand_in), key, None, own_headers), stand_in


def _dead_letter(topic: str, original: KafkaMessage, job: Job, error: Failure, limits: Mapping[str, Limits]) -> Message:
    """Returns a copy of the record with its facts, or the facts alone if the copy doesn't fit the topic.

    An item's copy lacks the other items, so that sending it again decides none of them twice.
    """
    decision = job.decided()
    facts = LetterFacts(
        id=decision.id,
        error=error,
        source=decision.source,
        task=decision.task,
        task_version=decision.task_version,
        time_ms=original.timestamp,
        key=decision.key if error.code == "unkeyed_message" else None,
    )
    own_headers = original.headers
    if job.record.item is not None and _size_of(own_headers) > _ITEM_HEADER_BYTES:
        own_headers = []  # Thousands of copies would never commit in time.
    headers = [*own_headers, (_FACTS_HEADER, msgspec.json.encode(facts))]
    value = _value_of(original) if job.record.item is None else job.record.own_value()
    letter = Message(topic, value, original.key, None, headers)
    if letter.size <= limits[topic].room:
        return letter
    facts.is_pointer = True
    return Message(topic, b"", None, None, [(_FACTS_HEADER, msgspec.json.encode(facts))])


def _value_of(message: KafkaMessage) -> bytes | None:
    if message.value is None and message.key is None:
        return b""  # aiokafka refuses a message that has neither
    return message.value


def letter_facts(letter: KafkaMessage) -> LetterFacts | None:
    """Returns the facts in a dead letter's header, or None if the message is no dead letter."""
    try:
        return msgspec.json.decode(dict(letter.headers).get(_FACTS_HEADER) or b"", type=LetterFacts)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def resent(original: KafkaMessage, facts: LetterFacts, topic: str | None) -> Message:
    """Addresses a failed record to `topic`, or else to where it came from. Its new decision keeps the first's id."""
    headers = [
        (name, value) for name, value in original.headers if name not in (_FACTS_HEADER, ID_HEADER, RESENT_HEADER)
    ]
    headers += [(ID_HEADER, facts.id.encode()), (RESENT_HEADER, b"")]
    if facts.key is not None:
        return Message(topic or facts.source.topic or "", _value_of(original), facts.key.encode(), None, headers)
    if topic is None:
        partition = facts.source.partition
    elif original.key is None:
        partition = 0  # events without a key are one stream
    else:
        partition = None
    return Message(topic or facts.source.topic or "", _value_of(original), original.key, partition, headers)
