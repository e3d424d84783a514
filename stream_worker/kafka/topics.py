"""Finds and creates topics, and reads their limits."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.metadata import MetadataRequest

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.kafka.clients import MAX_MESSAGE_BYTES, Admin

log = logging.getLogger(__name__)

_DEFAULT_MESSAGE_BYTES = 1 << 20
_OVERHEAD_BYTES = 256  # of a batch of one record
_LEAST_GUESSED_BYTES = 1024
_CREATE_SECONDS = 20
# A managed cluster may refuse settings that it doesn't like. Confluent Cloud allows messages of 8 MiB, for example.
_MESSAGE_SIZES = (MAX_MESSAGE_BYTES, 8 << 20, 2 << 20)
_REFUSED_SETTINGS = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)


class MissingTopic(RiparianError):
    """The cluster has no topic of that name."""


class Forbidden(RiparianError):
    """The cluster's ACLs don't let this user know of a topic."""


def check_topic_name(topic: str) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", topic) or topic in (".", ".."):
        raise RiparianError(
            f"{topic!r} can't name a topic. Use up to 249 letters, digits, dots, dashes or underscores."
        )


async def partition_count(client: Admin, topic: str) -> int:
    """Returns a topic's number of partitions, or 0 if there is no such topic."""
    check_topic_name(topic)
    metadata = await client.brokers.ask_any(MetadataRequest([topic], allow_auto_topic_creation=False))
    ((code, _, _, partitions),) = metadata.topics
    if code == errors.TopicAuthorizationFailedError.errno:
        raise Forbidden(f"this user may not describe the topic {topic}. Check the cluster's ACLs.")
    return len(partitions)


async def partitions_of(client: Admin, topic: str) -> list[TopicPartition]:
    count = await partition_count(client, topic)
    if count == 0:
        raise MissingTopic(f"there is no topic {topic}")
    return [TopicPartition(topic, index) for index in range(count)]


async def wait_for_topic(client: Admin, topic: str) -> int:
    """Waits until a topic exists, and returns its number of partitions."""
    if not await partition_count(client, topic):
        log.info("waiting for the topic %s to be created", topic)
    while not (count := await partition_count(client, topic)):  # noqa: ASYNC110  (Kafka has no event for it)
        await asyncio.sleep(0.5)
    return count


async def ensure_topic(
    client: Admin, topic: str, partitions: int, configs: Sequence[dict[str, str]] = ({},), grows: bool = False
) -> None:
    """Creates a missing topic, with the cluster's default number of replicas.

    It gets the first of `configs` that the cluster allows. With `grows`, a topic with too few partitions gets more.
    """
    if count := await partition_count(client, topic):
        if grows and count < partitions:
            with contextlib.suppress(errors.InvalidPartitionsError):  # another worker was faster
                await client.create_partitions({topic: NewPartitions(partitions)})
        return
    async with asyncio.timeout(_CREATE_SECONDS):
        await _create(client, topic, partitions, configs)
        while not await partition_count(client, topic):  # noqa: ASYNC110  (brokers hear of it a moment later)
            await asyncio.sleep(0.05)


async def _create(client: Admin, topic: str, partitions: int, configs: Sequence[dict[str, str]]) -> None:
    for config in configs:
        request = NewTopic(topic, partitions, replication_factor=1, topic_configs=config)
        request.replication_factor = -1  # the cluster's default, which NewTopic's constructor refuses
        ((_, code, *reason),) = (await client.create_topics([request])).topic_errors
        if code in (0, errors.TopicAlreadyExistsError.errno):
            if config is not configs[0]:
                log.warning("the cluster refused the usual settings of the topic %s, so it has %s", topic, config)
            return
        if errors.for_code(code).retriable:
            raise errors.for_code(code)(topic)
        if code not in _REFUSED_SETTINGS:
            break
    raise RiparianError(f"the topic {topic} is missing and can't be created: {errors.for_code(code).__name__} {reason}")


def roomy_configs(needed: dict[str, str], wanted: dict[str, str] | None = None) -> list[dict[str, str]]:
    """Returns settings for a topic whose messages may be large, from the best down to only those that are `needed`."""
    extras = [wanted, {}] if wanted else [{}]
    return [needed | extra | {"max.message.bytes": str(size)} for size in _MESSAGE_SIZES for extra in extras] + [needed]


async def topic_config(client: Admin, topic: str) -> dict[str, str] | None:
    """Returns a topic's configuration, or None if this user may not see it."""
    (reply,) = await client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    ((code, *_, entries),) = reply.resources
    if errors.for_code(code).retriable:
        raise errors.for_code(code)(topic)
    return None if code else {name: value for name, value, *_ in entries}


def may_delete(config: dict[str, str] | None) -> bool:
    """Returns whether a topic is known to remove records by their age or its size."""
    return config is not None and config.get("cleanup.policy", "compact") != "compact"


class Limits(NamedTuple):
    """Says which messages a topic accepts."""

    room: int  # the bytes of key, value and headers that fit one message
    batch_bytes: int  # the most that a batch of several messages may have
    no_key: bytes | None  # what stands for none: a compacted topic refuses a message without a key
    is_guess: bool = False

    def after_refusal(self, error: BaseException, has_key: bool, size: int, is_alone: bool) -> "Limits":
        """Returns a better guess, now that the topic has refused a batch, or a message alone, of this size.

        Only a message that was refused alone lowers `room`, so no message that would fit is ever given up.
        """
        if not self.is_guess:
            return self
        if isinstance(error, errors.MessageSizeTooLargeError):
            batch_bytes = max(_LEAST_GUESSED_BYTES, min(self.batch_bytes, size // 2))
            room = max(_LEAST_GUESSED_BYTES, min(self.room, size - 1)) if is_alone else self.room
            return self._replace(room=room, batch_bytes=batch_bytes)
        # aiokafka doesn't know the code of INVALID_RECORD, and old brokers say that the record is corrupt.
        if not has_key and isinstance(error, errors.UnknownError | errors.CorruptRecordException):
            return self._replace(no_key=b"")
        return self


def limits(config: dict[str, str] | None) -> Limits:
    """Returns a topic's limits. Without its configuration, the first guess is that it takes everything."""
    if config is None:
        return Limits(MAX_MESSAGE_BYTES - _OVERHEAD_BYTES, _DEFAULT_MESSAGE_BYTES, no_key=None, is_guess=True)
    room = int(config.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES)) - _OVERHEAD_BYTES
    is_compacted = "compact" in config.get("cleanup.policy", "")
    return Limits(room, batch_bytes=room, no_key=b"" if is_compacted else None)
