"""Publishes a file's records as events."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from aiokafka.errors import MessageSizeTooLargeError

from riparian.schemas.decision import Failure
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import Keyed, by_key
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.wire import headers_for
from riparian.stream_worker.pipeline.batch_size import MOST_RECORDS, BatchSize
from riparian.stream_worker.pipeline.read_ahead import ReadAhead

log = logging.getLogger(__name__)

_BATCH_BYTES = 16 << 10
_MAX_UNACKNOWLEDGED = 4096
_ACKNOWLEDGE_SECONDS = 60
_STOP_SECONDS = 5
_IDLE_SECONDS = 0.25  # between two counts of the acknowledgements while no record comes
_PROGRESS_SECONDS = 0.5


@dataclass
class Tally:
    sent: int = 0  # acknowledged by the broker
    failed: int = 0  # of those, how many the worker will refuse, in whole or in part


class Sender:
    """Sends records to one topic in their order, and counts them in `tally`.

    `on_progress` is called now and then, and at the end, with a record that the broker has acknowledged along with all
    before it.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        mapping: Input,
        is_live: bool,
        on_progress: Callable[[Record], None] | None = None,
    ) -> None:
        self._cluster = cluster
        self._topic = topic
        self._mapping = mapping
        self._is_live = is_live
        self._unacknowledged: deque[tuple[Record | None, asyncio.Future[Any]]] = deque()  # each with what it completes
        self._has_partitions = False  # more than one
        self._on_progress = on_progress
        self._unreported: Record | None = None
        self._next_report = 0.0
        self._batch_bytes = _BATCH_BYTES
        self._producers = contextlib.AsyncExitStack()
        self.tally = Tally()

    async def send(self, records: Iterable[Record], partitions: int) -> None:
        """Sends every record. If the topic is missing, it is created with this many `partitions`."""
        async with clients.admin(self._cluster) as admin:
            await topics.ensure_topic(admin, self._topic, partitions)
            room = topics.limits(await topics.topic_config(admin, self._topic)).room
            self._has_partitions = await topics.partition_count(admin, self._topic) > 1
        self._batch_bytes = min(_BATCH_BYTES, room)
        async with self._producers:
            await self._connect()
            try:
                await self._send_all(records)
            finally:
                self._report_progress()

    async def _send_all(self, records: Iterable[Record]) -> None:
        size = BatchSize(step_tokens=0)
        size.records = MOST_RECORDS  # No model sets the pace here.
        reader = ReadAhead(records, size)
        try:
            while (batch := await asyncio.to_thread(reader.take, _IDLE_SECONDS)) is not None:
                for record in batch:
                    await self._send_one(record)
                await self._await_acknowledgements(leave=_MAX_UNACKNOWLEDGED)
                if time.monotonic() >= self._next_report:
                    self._report_progress()
        except (asyncio.CancelledError, RiparianError):
            await asyncio.wait_for(self._await_acknowledgements(), _STOP_SECONDS)
            raise
        await self._await_acknowledgements()

    def _report_progress(self) -> None:
        if self._on_progress is not None and self._unreported is not None:
            self._on_progress(self._unreported)
            self._unreported = None
            self._next_report = time.monotonic() + _PROGRESS_SECONDS

    async def _connect(self) -> None:
        await self._producers.aclose()
        self._producer = await self._producers.enter_async_context(
            clients.producer(self._cluster, max_batch_size=self._batch_bytes)
        )

    async def _send_one(self, record: Record) -> None:
        *others, last = by_key(record, self._mapping, may_split=self._has_partitions)
        for message in others:
            await self._send_message(message, completes=None)
        await self._send_message(last, completes=record)

    async def _send_message(self, message: Keyed, completes: Record | None) -> None:
        record, key, errors = message
        # A large record is sent alone, so that a refusal of its size is about it and no other.
        if len(record.value) <= self._batch_bytes // 2:
            await self._publish(record, key, completes)
        else:
            await self._await_acknowledgements()
            try:
                await self._publish(record, key, completes)
                await self._await_acknowledgements()
            except MessageSizeTooLargeError:
                await self._connect()  # the refusal has left a gap in this producer's sequence numbers
                # An empty record with the failure is sent instead, so that the event still gets a decision.
                refusal = f"its {len(record.value)} bytes are more than the topic's max.message.bytes allows"
                if self._mapping.each is None:
                    event, _ = decode(record, self._mapping)
                    record.id = event.id or record.id
                record.value = b""
                record.failure = Failure("too_large", refusal)
                await self._send_message(by_key(record, self._mapping, may_split=False)[0], completes)
                return
        if errors:
            self.tally.failed += 1
        for error in errors:
            log.warning("%s: %s", record.location, error.message)

    async def _publish(self, record: Record, key: str | None, completes: Record | None) -> None:
        acknowledgement = await self._producer.send(
            self._topic,
            record.value,
            key=None if key is None else record.message_key(key),
            partition=0 if key is None else None,  # events without a key are one stream
            timestamp_ms=record.created_ms,
            headers=headers_for(record, self._is_live),
        )
        self._unacknowledged.append((completes, acknowledgement))

    async def _await_acknowledgements(self, leave: int = 0) -> None:
        """Counts the sends that are acknowledged, and waits until at most `leave` are not."""
        while self._unacknowledged:
            completed, oldest = self._unacknowledged[0]
            if not oldest.done():
                if len(self._unacknowledged) <= leave:
                    return
                await asyncio.wait([oldest], timeout=_ACKNOWLEDGE_SECONDS)
                if not oldest.done():
                    raise TimeoutError
            self._unacknowledged.popleft()
            oldest.result()
            self._unreported = completed or self._unreported
            self.tally.sent += 1
