"""The one place that publishes for a partition: first decisions, then state, then the input's offset."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, OffsetAndMetadata, TopicPartition

from riparian.stream_worker.kafka.topics import Limits
from riparian.stream_worker.kafka.transactions import enlist
from riparian.stream_worker.kafka.worker import commit_metadata, outgoing, state_topic
from riparian.stream_worker.kafka.worker.commit_metadata import Crashes
from riparian.stream_worker.kafka.worker.gaps import INPUT_HEADER, TopicIds
from riparian.stream_worker.kafka.worker.outgoing import Message
from riparian.stream_worker.kafka.worker.packing import Packed, pack
from riparian.stream_worker.kafka.worker.session.ledger import Admitted
from riparian.stream_worker.kafka.worker.state_changes import state_changes

TIMEOUT_SECONDS = 30  # aiokafka never gives up on a broker that is down
_ID_SECONDS = 0.25  # No topic is deleted, made again and filled past our offset within this.
_BUSY_SECONDS = 1


class Committer:
    """Commits for one session. After a failure nobody knows what took effect, so it refuses every later commit.

    The partition must then be restored, with a new producer.
    """

    def __init__(
        self,
        partition: TopicPartition,
        group: str,
        limits: dict[str, Limits],
        producer: AIOKafkaProducer,
        consumer: AIOKafkaConsumer | None,
        topic_ids: TopicIds,
        present_ids: Callable[[float], Awaitable[TopicIds]],
        writes_triggers: bool,
    ) -> None:
        """If there is a `consumer`, it commits the offsets, and there are no transactions.

        `topic_ids` are those of the restore, and `present_ids` returns ones of at most the given age in seconds.
        """
        self._topic_ids = topic_ids
        self._present_ids = present_ids
        self._writes_triggers = writes_triggers
        self._partition = partition
        self._group = group
        self._limits = limits
        self._producer = producer
        self._consumer = consumer
        self._state_topic = state_topic.name_for(group, partition.topic)
        self._has_unfinished_commit = False
        self._is_in_transaction = False
        self._last_written: set[TopicPartition] = set()
        self._last_written_at = 0.0

    async def prepare(self) -> None:
        """Opens the transaction for a `publish` that must follow, with the partitions that the last one wrote.

        That takes about half of a commit's time, and what is decided meanwhile can still join it.
        """
        # After a pause, one of those topics may be gone, or forbidden.
        is_busy = time.monotonic() - self._last_written_at < _BUSY_SECONDS
        if self._consumer is None and self._last_written and is_busy:
            async with self._step():
                await self._open_transaction(self._last_written)

    async def publish(self, batches: Sequence[Admitted], offset: int, crashes: Crashes) -> None:
        """Commits the batches' decisions and dead letters, their changes to the state, and the offset."""
        messages = []
        for batch in batches:
            messages += outgoing.messages_for(batch.messages, batch.routed, self._limits, self._writes_triggers)
            await asyncio.sleep(0)  # A commit of thousands mustn't hold up the live lane, or HTTP.
        limits = self._limits.get(self._state_topic)
        changes = state_changes([batch.routed for batch in batches], 0 if limits is None else limits.room)
        await self._commit(messages, changes, offset, crashes)

    async def commit_offset(self, offset: int, crashes: Crashes) -> None:
        """Commits the offset and its metadata alone."""
        await self._commit([], {}, offset, crashes)

    async def remove_state(self, keys: Iterable[bytes], offset: int) -> None:
        """Commits a tombstone for each of these keys of the state topic."""
        # Without a crash count, a restore takes the offset for an operator's, and so goes on with the removal.
        await self._commit([], dict.fromkeys(keys), offset, None)

    async def check_topics(self, max_age: float = _ID_SECONDS) -> None:
        """Raises Unreachable if the input or the state topic is no longer the one that the session began with."""
        self._topic_ids = self._topic_ids.checked_against(await self._present_ids(max_age))

    async def _commit(
        self, messages: Sequence[Message], changes: Mapping[bytes, bytes | None], offset: int, crashes: Crashes | None
    ) -> None:
        number = self._partition.partition
        headers = [(INPUT_HEADER, self._topic_ids.input.encode())]
        state = [Message(self._state_topic, value, key, number, headers) for key, value in changes.items()]
        offsets = {self._partition: OffsetAndMetadata(offset, commit_metadata.encode(crashes, self._topic_ids))}
        async with self._step():
            if self._consumer is None:
                await self._commit_transaction(await pack(self._producer, [*messages, *state], number), offsets)
            else:
                # In this order, stored state implies published decisions, and a committed offset implies both.
                await self._deliver(await pack(self._producer, messages, number))
                await self._deliver(await pack(self._producer, state, number))
                await self._consumer.commit(offsets)

    @contextlib.asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        """Checks the topics, and limits the block's time. Unless the block succeeds, no other may follow."""
        if self._has_unfinished_commit:
            raise InterruptedError("a commit was cut short")
        self._has_unfinished_commit = True
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await self.check_topics()
            yield
        self._has_unfinished_commit = False

    async def _open_transaction(self, partitions: set[TopicPartition]) -> None:
        if not self._is_in_transaction:
            await self._producer.begin_transaction()
            self._is_in_transaction = True
        await enlist(self._producer, partitions, self._group)

    async def _commit_transaction(
        self, batches: Sequence[Packed], offsets: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> None:
        self._last_written = {TopicPartition(batch.topic, batch.partition) for batch in batches}
        self._last_written_at = time.monotonic()
        # A broker refuses a write that meets a change to its transaction, or another of its writes that the broker is
        # still verifying. The retry comes 100 ms later. So the changes come first, and the offsets follow the messages.
        await self._open_transaction(self._last_written)
        # A transaction would commit even after one of its sends had failed, so each is awaited.
        await self._deliver(batches)
        await self._producer.send_offsets_to_transaction(offsets, self._group)
        await self._producer.commit_transaction()
        self._is_in_transaction = False

    async def _deliver(self, batches: Sequence[Packed]) -> None:
        """Sends the batches, and waits until all are acknowledged."""
        sent: list[asyncio.Future[Any]] = []
        try:
            for batch in batches:
                sent.append(await self._producer.send_batch(batch.builder, batch.topic, partition=batch.partition))
            await asyncio.gather(*sent)
        except Exception:
            self._learn_from_refusals(batches, sent)
            raise

    def _learn_from_refusals(self, batches: Sequence[Packed], sent: Sequence[asyncio.Future[Any]]) -> None:
        """Corrects the guessed limits of each topic that has refused a batch."""
        for batch, acknowledgement in zip(batches, sent, strict=False):
            if acknowledgement.done() and not acknowledgement.cancelled() and (error := acknowledgement.exception()):
                if batch.topic not in self._limits:
                    continue
                is_alone = batch.builder.record_count() == 1
                size = batch.first.size if is_alone else batch.builder.size()
                known = self._limits[batch.topic]
                self._limits[batch.topic] = known.after_refusal(error, not batch.has_keyless, size, is_alone)
