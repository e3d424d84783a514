"""Follows the end of a topic, without joining a group, for the messages that have a post's header."""

import asyncio
import contextlib
from collections.abc import Callable

from aiokafka import AIOKafkaConsumer, TopicPartition

from riparian.stream_worker.kafka.wire import POST_HEADER, KafkaMessage

_POLL_MS = 1000
_MARKER_SECONDS = 0.005  # A reader passes a transaction's marker without returning anything.


class Tail:
    def __init__(
        self, reader: AIOKafkaConsumer, partitions: list[TopicPartition], on_post: Callable[[bytes, KafkaMessage], None]
    ) -> None:
        self.partitions = partitions
        self._reader = reader
        self._on_post = on_post
        self._has_read = asyncio.Event()

    async def seek_since(self, since_ms: int) -> None:
        reader, partitions = self._reader, self.partitions
        reader.assign(partitions)
        ends = await reader.end_offsets(partitions)
        for partition, found in (await reader.offsets_for_times(dict.fromkeys(partitions, since_ms))).items():
            end = ends[partition]
            reader.seek(partition, end if found is None else min(end, found.offset))

    async def follow(self) -> None:
        while True:
            for messages in (await self._reader.getmany(timeout_ms=_POLL_MS)).values():
                for message in messages:
                    if message.headers and (digest := dict(message.headers).get(POST_HEADER)):
                        self._on_post(digest, message)
            self._has_read.set()

    async def until_read(self, ends: dict[TopicPartition, int]) -> None:
        for partition, end in ends.items():
            while await self._reader.position(partition) < end:
                self._has_read.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_read.wait(), _MARKER_SECONDS)
