"""The one place that publishes for a partition: first decisions, then state, then the input's offset."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, OffsetAndMetadata, TopicPartition

from riparian.stream_worker.kafka.topics import Limits
from riparian.stream_worker.kafka.worker import commit_metadata, outgoing, state_topic
from riparian.stream_worker.kafka.worker.commit_metadata import Crashes
from riparian.stream_worker.kafka.worker.gaps import INPUT_HEADER, TopicIds
from riparian.stream_worker.kafka.worker.outgoing import Message
from riparian.stream_worker.kafka.worker.packing import Packed, pack
from riparian.stream_worker.kafka.worker.session.ledger import Admitted
from riparian.stream_worker.kafka.worker.state_changes import state_changes

TIMEOUT_SECONDS = 30  # aiokafka never gives up on a broker that is down
_ID_SECONDS = 0.25  # No topic is deleted, made again and filled past our offset within this.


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

    async def publish(self, batches: Sequence[Admitted], offset: int, crashes: Crashes) -> None:
        """Commits the batches' decisions and dead letters, their changes to the state, and the offset."""
        messages = []
        for batch in batches:
            messages += outgoing.messages_for(batch.messages, batch.routed, self._limits, self._writes_triggers)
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
        if self._has_unfinished_commit:
            raise InterruptedError("a commit was cut short")
        self._has_unfinished_commit = True
        headers = [(INPUT_HEADER, self._topic_ids.input.encode())]
        number = self._partition.partition
        state = [Message(self._state_topic, value, key, number, headers) for key, value in changes.items()]
        offsets = {self._partition: OffsetAndMetadata(offset, commit_metadata.encode(crashes, self._topic_ids))}
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await self.check_topics()
            if self._consumer is None:
                await self._producer.begin_transaction()
                # A transaction would commit even after one of its sends had failed, so each is awaited.
                await self._deliver([*messages, *state])
                # A broker refuses a write that meets a change to its transaction, and the retry comes 100 ms later.
                # So the offsets follow the messages, and don't go beside them.
                await self._producer.send_offsets_to_transaction(offsets, self._group)
                await self._producer.commit_transaction()
            else:
                # In this order, stored state implies published decisions, and a committed offset implies both.
                await self._deliver(messages)
                await self._deliver(state)
                await self._consumer.commit(offsets)
        self._has_unfinished_commit = False

    async def _deliver(self, messages: Sequence[Message]) -> None:
        """Sends the messages, and waits until all are acknowledged."""
        batches = await pack(self._producer, messages, self._partition.partition)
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
