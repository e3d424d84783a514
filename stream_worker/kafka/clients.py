"""Connecting to a cluster, and its topics."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, UnknownTopicOrPartitionError, for_code

from riparian.schemas.errors import RiparianError
from riparian.schemas.limits import MAX_RECORD_BYTES

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 15
_CLOSE_SECONDS = 5


@contextlib.asynccontextmanager
async def _connected(kind: Any, brokers: str, **options: Any) -> AsyncIterator[Any]:
    client = kind(bootstrap_servers=[broker.strip() for broker in brokers.split(",")], client_id="riparian", **options)
    try:
        try:
            await asyncio.wait_for(client.start(), _CONNECT_SECONDS)
        except (KafkaError, OSError, ValueError):
            raise RiparianError(f"no Kafka broker answers at {brokers}. Give --brokers as HOST:PORT.") from None
        yield client
    finally:
        # In a task of its own, because stop() may hang, or raise a CancelledError that would hide the real failure.
        closing = asyncio.ensure_future(client.close() if kind is AIOKafkaAdminClient else client.stop())
        closing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([closing], timeout=_CLOSE_SECONDS)
        closing.cancel()


def producer(brokers: str) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
    # Idempotence keeps order through retries. The broker, not the client, is to say what is too large.
    return _connected(AIOKafkaProducer, brokers, enable_idempotence=True, max_request_size=2 * MAX_RECORD_BYTES)


def consumer(brokers: str, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
    options |= {"enable_auto_commit": False, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    return _connected(AIOKafkaConsumer, brokers, **options)


def admin(brokers: str) -> contextlib.AbstractAsyncContextManager[AIOKafkaAdminClient]:
    return _connected(AIOKafkaAdminClient, brokers)


def check_topic_name(topic: str) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", topic) or topic in (".", ".."):
        raise RiparianError(f"{topic!r} can't name a topic. Use letters, digits, dots, dashes and underscores.")


async def partition_count(client: AIOKafkaAdminClient, topic: str) -> int:
    """0 if there is no such topic."""
    check_topic_name(topic)
    # Asking for a topic by name would make the broker create it, with its default of one partition.
    for entry in await client.describe_topics():
        if entry["topic"] == topic and entry["error_code"] != UnknownTopicOrPartitionError.errno:
            return len(entry["partitions"])
    return 0


async def wait_for_topic(client: AIOKafkaAdminClient, topic: str) -> int:
    """Returns its number of partitions."""
    if not await partition_count(client, topic):
        log.info("waiting for the topic %s to be created", topic)
    while not (count := await partition_count(client, topic)):  # noqa: ASYNC110  (Kafka has no event for it)
        await asyncio.sleep(0.5)
    return count


async def ensure_topic(client: AIOKafkaAdminClient, topic: str, partitions: int) -> None:
    """Creates it if it is missing, with the cluster's default number of replicas."""
    if await partition_count(client, topic):
        return
    request = NewTopic(topic, partitions, replication_factor=1)
    request.replication_factor = -1  # the cluster's default, which NewTopic's constructor refuses
    for _, code, *reason in (await client.create_topics([request])).topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            raise RiparianError(
                f"the topic {topic} is missing and can't be created: {for_code(code).__name__} {reason}"
            )
