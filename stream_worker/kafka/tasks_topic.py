"""Stores each task that decided for an output topic in a compacted topic beside it, so audits need no old files."""

import logging
from collections.abc import Sequence

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import MessageSizeTooLargeError

from riparian.schemas.errors import RiparianError
from riparian.schemas.recording import KeptTask
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster

log = logging.getLogger(__name__)

_TOPIC_CONFIGS = topics.roomy_configs({"cleanup.policy": "compact"})
_TASKS = msgspec.msgpack.Decoder(KeptTask)


def tasks_topic(output_topic: str) -> str:
    return f"{output_topic}.riparian-tasks"


async def read_kept_tasks(cluster: Cluster, output_topic: str) -> list[KeptTask]:
    """Returns the tasks that were stored for an output topic. There are none if no worker has stored any."""
    topic = tasks_topic(output_topic)
    async with clients.admin(cluster) as admin:
        partitions = [TopicPartition(topic, index) for index in range(await topics.partition_count(admin, topic))]
    if not partitions:
        return []
    tasks = []
    for key, value in (await clients.read_compacted(cluster, partitions)).values.items():
        try:
            tasks.append(_TASKS.decode(value))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("%s has a record, %.60r, that is no task of version 1: %s", topic, key, error)
    return tasks


async def store_tasks(cluster: Cluster, output_topic: str, tasks: Sequence[KeptTask]) -> list[KeptTask]:
    """Adds those of the tasks that aren't stored yet, and returns the ones that were stored before."""
    topic = tasks_topic(output_topic)
    async with clients.admin(cluster) as admin:
        await topics.ensure_topic(admin, topic, 1, _TOPIC_CONFIGS)
        if topics.may_delete(await topics.topic_config(admin, topic)):
            raise RiparianError(f"the topic {topic} needs cleanup.policy=compact")
    earlier = await read_kept_tasks(cluster, output_topic)
    if new_tasks := [task for task in tasks if task not in earlier]:
        async with clients.producer(cluster) as producer:
            for task in new_tasks:
                key = f"{task.fingerprint}/{task.edition}".encode()
                value = msgspec.msgpack.encode(task)
                try:
                    await producer.send_and_wait(topic, value, key)
                except MessageSizeTooLargeError:  # A student takes some megabytes.
                    log.warning(
                        "%s has no room for the %.1f MB of task %s. Raise its max.message.bytes, or keep the task's "
                        "files for `riparian record`.",
                        topic,
                        len(value) / 1e6,
                        task.fingerprint,
                    )
    return earlier
