"""The messages that a worker publishes: decisions, their copies for triggers, and dead letters."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from riparian.schemas.decision import Decision, Failure, Source
from riparian.schemas.routes import Route
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka.topics import Limits
from riparian.stream_worker.kafka.wire import (
    EDITION_HEADER,
    ID_HEADER,
    POST_HEADER,
    RESENT_HEADER,
    EditionHeader,
    Headers,
    KafkaMessage,
)
from riparian.stream_worker.service.routing import RoutedBatch, RoutedJob

_FACTS_HEADER = "riparian-dead-letter"  # DeadLetterHeader, as JSON
_OWN_HEADERS = {EDITION_HEADER, POST_HEADER}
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
_POST_HEADER_BYTES = 64
_HEADER_BYTES = 10  # beside its name and value


class Message(msgspec.Struct, gc=False):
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


class DeadLetterHeader(msgspec.Struct, kw_only=True):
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
    originals: Sequence[KafkaMessage], routed: RoutedBatch, limits: Mapping[str, Limits], writes_triggers: bool = True
) -> list[Message]:
    """Returns a batch's messages in the order of its events.

    An event has its copies for triggers, its decision, its dead letter if it failed, and its shadow's decision.
    """
    makers = {one.job: _JobMessages(one, originals, routed.routes, limits, writes_triggers) for one in routed.jobs}
    messages: list[Message] = []
    for one, rows in routed.in_order():
        messages += makers[one.job].of_rows(rows)
    for message in messages:
        if message.key is None:
            message.key = limits[message.topic].no_key
    return messages


class _JobMessages:
    """Makes the messages of one job. A decision that its topic would refuse for ever is replaced by an error."""

    def __init__(
        self,
        routed_job: RoutedJob,
        originals: Sequence[KafkaMessage],
        routes: Sequence[Route],
        limits: Mapping[str, Limits],
        writes_triggers: bool,
    ) -> None:
        self._job, owner, self._origins = routed_job
        self._is_shadow = owner.is_shadow
        self._originals = originals
        self._routes = routes
        self._limits = limits
        self._writes_triggers = writes_triggers and not owner.is_shadow
        self._values = self._job.encoded_decisions()
        loaded_task = self._job.loaded_task
        output = loaded_task.task.output
        self._wanted_headers = {name.lower() for name in (output and output.headers) or ()} - _OWN_HEADERS
        self._has_editions = bool(loaded_task.trigger_digest or self._job.batch.history_positions)

    def of_rows(self, rows: Iterable[int]) -> list[Message]:
        records, decisions = self._job.batch.records, self._job.decisions
        messages = []
        for row in rows:
            record, decision, route = records[row], decisions[row], self._routes[self._origins[row]]
            if record.is_context:
                continue
            headers = _copied_headers(record.headers, self._wanted_headers) if record.headers else ()
            if self._has_editions:
                headers = [*headers, *self._edition_headers(row)]
            topic = route.shadow.output if self._is_shadow and route.shadow else route.output
            value, key = self._values[row], record.message_key(decision.key)
            message = Message(topic, value, key, None, headers)
            if decision.triggers is not None and self._writes_triggers:
                messages += self._trigger_copies(message, row, route)
            size = message.size if headers or key else len(value)
            if size > self._limits[topic].room:
                message, decision = self._stand_in(message, row)
                decisions[row] = decision
            messages.append(message)
            if decision.error is not None and not self._is_shadow:
                original, topic = self._originals[self._origins[row]], route.dead_letter_topic
                messages.append(_dead_letter(topic, original, record, decision, decision.error, self._limits))
        return messages

    def _trigger_copies(self, message: Message, row: int, route: Route) -> list[Message]:
        """Returns one copy of a decision's message for each topic of the triggers that it fired or cleared."""
        triggers = self._job.loaded_task.task.triggers or {}
        by_topic: dict[str, list[str]] = {}
        for name in self._job.decisions[row].triggers or ():
            by_topic.setdefault(route.trigger_topic(triggers[name]), []).append(name)
        return [self._trigger_copy(replace(message, topic=topic), row, names) for topic, names in by_topic.items()]

    def _trigger_copy(self, plain: Message, row: int, trigger_names: list[str]) -> Message:
        """Returns the message with the largest snapshot that its topic has room for, which may be none."""
        room = self._limits[plain.topic].room
        if plain.size > room:
            return self._stand_in(plain, row)[0]
        for snapshot in self._job.snapshots(row, trigger_names):
            message = replace(plain, value=msgspec.json.encode(replace(self._job.decisions[row], snapshot=snapshot)))
            if message.size <= room:
                return message
        return plain

    def _edition_headers(self, row: int) -> Headers:
        trigger_digest = self._job.loaded_task.trigger_digest
        position, move = self._job.batch.history_positions.get(row), self._job.moves.get(row)
        if not trigger_digest and position is None:
            return ()
        facts = EditionHeader(1, trigger_digest, None if move is None else move.before, *(position or ()))
        return [(EDITION_HEADER, msgspec.json.encode(facts))]

    def _stand_in(self, too_large: Message, row: int) -> tuple[Message, Decision]:
        decision, topic = self._job.decisions[row], too_large.topic
        cause = f"{decision.source}: its decision's {too_large.size} bytes are more than {topic}'s max.message.bytes"
        # It keeps its triggers, which have moved.
        stand_in = replace(decision, status="error", answers=None, fields=None, error=Failure("too_large", cause))
        headers = [*_post_header(too_large.headers), *self._edition_headers(row)]
        return replace(too_large, value=msgspec.json.encode(stand_in), headers=headers), stand_in


def _copied_headers(original: Headers, wanted: Collection[str]) -> Headers:
    """Returns a message's trace headers, and those that its task names."""
    traces = [header for header in original if _is_trace(header[0])]
    headers = traces if _size_of(traces) <= _COPIED_BYTES else []
    for header in original if wanted else ():
        if header[0].lower() in wanted and header not in traces and _size_of([*headers, header]) <= _COPIED_BYTES:
            headers = [*headers, header]
    return [*headers, *_post_header(original)]


def _post_header(original: Headers) -> Headers:
    """Returns the header by which the worker that a client waits on finds the decision."""
    return [(name, value[:_POST_HEADER_BYTES]) for name, value in original if name == POST_HEADER and value][:1]


def _is_trace(header_name: str) -> bool:
    return header_name.lower().startswith(_TRACE_PREFIXES)


def _dead_letter(
    topic: str, original: KafkaMessage, record: Record, decision: Decision, error: Failure, limits: Mapping[str, Limits]
) -> Message:
    """Returns a copy of the record with its facts, or the facts alone if the copy doesn't fit the topic.

    An item's copy lacks the other items, so that sending it again decides none of them twice.
    """
    facts = DeadLetterHeader(
        id=decision.id,
        error=error,
        source=decision.source,
        task=decision.task,
        task_version=decision.task_version,
        time_ms=original.timestamp,
        key=decision.key if error.code == "unkeyed_message" else None,
    )
    own_headers = original.headers
    if record.item is not None and _size_of(own_headers) > _ITEM_HEADER_BYTES:
        own_headers = []  # Thousands of copies would never commit in time.
    headers = [*own_headers, (_FACTS_HEADER, msgspec.json.encode(facts))]
    value = _value_of(original) if record.item is None else record.own_value()
    letter = Message(topic, value, original.key, None, headers)
    if letter.size <= limits[topic].room:
        return letter
    facts.is_pointer = True
    return Message(topic, b"", None, None, [(_FACTS_HEADER, msgspec.json.encode(facts))])


def _value_of(message: KafkaMessage) -> bytes | None:
    if message.value is None and message.key is None:
        return b""  # aiokafka refuses a message that has neither
    return message.value


def dead_letter_header(letter: KafkaMessage) -> DeadLetterHeader | None:
    """Returns the facts in a dead letter's header, or None if the message is no dead letter."""
    try:
        return msgspec.json.decode(dict(letter.headers).get(_FACTS_HEADER) or b"", type=DeadLetterHeader)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def resent(original: KafkaMessage, facts: DeadLetterHeader, topic: str | None) -> Message:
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
