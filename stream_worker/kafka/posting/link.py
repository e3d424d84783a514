"""A link posts records to one route's input, and reads their decisions from its output.

A retry may come to any worker. So a link follows the input too, and sends no record that is there already.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.structs import RecordMetadata

from riparian.schemas.decision import Decision, Source
from riparian.schemas.errors import EventError, Unreachable
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.posting.duplicates import with_first_decisions
from riparian.stream_worker.kafka.posting.tail import Tail
from riparian.stream_worker.kafka.wire import POST_HEADER, KafkaMessage, headers_for
from riparian.stream_worker.service.posts import REMEMBERED_SECONDS, Post, PostName, RecentPosts

_BATCH_BYTES = 16 << 10
_HEADERS_BYTES = 256
_PARTITIONS_SECONDS = 5  # between two looks for new partitions
_CLOCKS_MS = 10_000  # by which two workers' clocks may differ


class Outgoing(NamedTuple):
    """One message of a post. A batch whose items have several keys has one for each item."""

    record: Record
    key: bytes | None
    name: PostName


class _Look(NamedTuple):
    """One request for the ends of some of the input's partitions."""

    partitions: set[TopicPartition]
    ends: dict[TopicPartition, int]


class _Sourced(msgspec.Struct):
    source: Source


_SOURCES = msgspec.json.Decoder(_Sourced)


class Link:
    def __init__(self, cluster: Cluster, input_topic: str, output_topic: str) -> None:
        self._cluster = cluster
        self._input_topic = input_topic
        self._output_topic = output_topic
        self._posts = RecentPosts()
        self._next_look = _Look(set(), {})
        self._looking = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """The block must call `follow`, which begins with the posts that may still be retried."""
        cluster = self._cluster
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            self._admin = await enter(clients.admin(cluster))
            inputs, outputs = await self._partitions()
            self._limits = topics.limits(await topics.topic_config(self._admin, self._input_topic))
            batch_bytes = min(_BATCH_BYTES, self._limits.batch_bytes)
            self._producer = await enter(clients.producer(cluster, max_batch_size=batch_bytes))
            # It has connections of its own, since a broker answers nothing else on one while it holds a fetch.
            self._asker = await enter(clients.consumer(cluster, isolation_level="read_uncommitted"))
            of_input = await enter(clients.consumer(cluster, isolation_level="read_uncommitted"))
            self._input = Tail(of_input, inputs, self._note_record)
            self._output = Tail(await enter(clients.consumer(cluster)), outputs, self._note_decision)
            since_ms = round(1000 * (time.time() - REMEMBERED_SECONDS))
            await self._input.seek_since(since_ms)
            await self._output.seek_since(since_ms - _CLOCKS_MS)
            yield

    async def follow(self) -> None:
        """Returns once a topic has other partitions, for which the link must be opened again."""
        async with asyncio.TaskGroup() as group:
            tails = [group.create_task(tail.follow()) for tail in (self._input, self._output)]
            while await self._partitions() == [self._input.partitions, self._output.partitions]:  # noqa: ASYNC110
                await asyncio.sleep(_PARTITIONS_SECONDS)
            for tail in tails:
                tail.cancel()

    async def _partitions(self) -> list[list[TopicPartition]]:
        return [await topics.partitions_of(self._admin, topic) for topic in (self._input_topic, self._output_topic)]

    @property
    def has_partitions(self) -> bool:
        return len(self._input.partitions) > 1

    def _note_record(self, digest: bytes, message: KafkaMessage) -> None:
        self._posts.get(digest).add_attempt((message.partition, message.offset))

    def _note_decision(self, digest: bytes, message: KafkaMessage) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # It is someone else's message.
            source = _SOURCES.decode(message.value or b"").source
            if source.topic == self._input_topic:
                position = (source.partition or 0, source.offset or 0)
                self._posts.add_decision(digest, position, source.item, message.value or b"")

    async def decide(self, messages: Sequence[Outgoing]) -> list[Decision]:
        for record, key, _ in messages:
            if len(record.value) + len(key or b"") + _HEADERS_BYTES > self._limits.room:
                raise EventError("too_large", f"the record is larger than max.message.bytes of {self._input_topic}")
        if retried := {self._partition_of(message.key) for message in messages if message.name.may_be_retry}:
            await self._catch_up(retried)
        posts = [self._posts.get(message.name.digest) for message in messages]
        for message, post in zip(messages, posts, strict=True):
            if post.needs_sending(message.name.events):
                await self._send(message, post)
        decisions = []
        for message, post in zip(messages, posts, strict=True):
            if not (own := await post.decisions(message.name.events)):
                raise Unreachable("Kafka didn't confirm the record")
            decisions += own
        return await with_first_decisions(self._cluster, self._output.partitions, decisions)

    async def _catch_up(self, partitions: set[TopicPartition]) -> None:
        """Reads all that these partitions of the input hold now. Posts that come during one look share the next."""
        look = self._next_look
        look.partitions.update(partitions)
        async with self._looking:
            if not look.ends:
                if look is self._next_look:
                    self._next_look = _Look(set(), {})
                look.ends.update(await self._asker.end_offsets(list(look.partitions)))
        await self._input.until_read({partition: look.ends[partition] for partition in partitions})

    def _partition_of(self, key: bytes | None) -> TopicPartition:
        """Chooses as Java's producer and `riparian send` do. Events without a key are one stream."""
        partitions = self._input.partitions
        return partitions[0] if key is None else DefaultPartitioner()(key, partitions, partitions)

    async def _send(self, message: Outgoing, post: Post) -> None:
        record, key, name = message
        post.is_sending = True
        try:
            sent = await self._producer.send(
                self._input_topic,
                record.value,
                key=key or self._limits.no_key,
                partition=self._partition_of(key).partition,
                headers=[*headers_for(record, is_live=True), *record.headers, (POST_HEADER, name.digest)],
            )
        except BaseException:
            post.end_sending()
            raise
        sent.add_done_callback(partial(_note_sent, post))


def _note_sent(post: Post, sent: "asyncio.Future[RecordMetadata]") -> None:
    if not sent.cancelled() and sent.exception() is None:
        post.add_attempt((sent.result().partition, sent.result().offset))
    post.end_sending()
