"""What a worker's partitions ask the cluster. Hundreds may ask the same at once, so they share each answer."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, TypeVar

from aiokafka import TopicPartition
from aiokafka.coordinator.protocol import ConsumerProtocol

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.kafka import topics
from riparian.stream_worker.kafka.clients import Admin
from riparian.stream_worker.kafka.topic_ids import topic_ids
from riparian.stream_worker.kafka.topics import Limits
from riparian.stream_worker.kafka.worker import history_state, state_topic
from riparian.stream_worker.kafka.worker.gaps import TopicIds
from riparian.stream_worker.service.routing import Routing

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")


class _SharedAnswer(Generic[_Answer]):
    def __init__(self, ask: Callable[[], Awaitable[_Answer]]) -> None:
        self._ask = ask
        self._lock = asyncio.Lock()
        self._asked_at = -math.inf

    async def get(self, max_age: float = 0) -> _Answer:
        """Returns an answer that was asked for no more than `max_age` seconds before this call."""
        oldest = time.monotonic() - max_age
        async with self._lock:
            if self._asked_at < oldest:
                asked_at = time.monotonic()
                self._answer = await self._ask()
                self._asked_at = asked_at
            return self._answer


class Lookups:
    def __init__(
        self, admin: Admin, group: str, client_id: str, routing: Callable[[], Routing], writes_triggers: bool
    ) -> None:
        self.admin = admin
        self.limits: dict[str, Limits] = {}  # of each topic that the worker writes
        self.partition_counts: dict[str, int] = {}  # of each input
        self._writes_triggers = writes_triggers
        self._group = group
        self._client_id = client_id
        self._routing = routing
        self._assignment = _SharedAnswer(self._ask_assignment)
        self._prepared = {topic: _SharedAnswer(partial(self._prepare_now, topic)) for topic in routing().by_input}
        self._ids = {topic: _SharedAnswer(partial(self._ask_ids, topic)) for topic in routing().by_input}

    async def is_assigned(self, partition: TopicPartition) -> bool:
        """Returns whether the group's coordinator says that the partition is this worker's."""
        return partition in await self._assignment.get()

    async def topic_ids(self, input_topic: str, max_age: float = 0) -> TopicIds:
        return await self._ids[input_topic].get(max_age)

    async def prepare_again(self, input_topic: str) -> None:
        await self._prepared[input_topic].get()

    async def prepare(self, routing: Routing, input_topic: str) -> None:
        """Creates the topics that an input's routes write, and records in `limits` what each one accepts."""
        partition_count = await topics.wait_for_topic(self.admin, input_topic)
        self.partition_counts[input_topic] = partition_count
        for route in routing.by_input[input_topic]:
            trigger_topics = routing.trigger_topics(route) if self._writes_triggers else ()
            for topic in (*route.written_topics, *trigger_topics):
                configs = topics.roomy_configs({}) if topic == route.dead_letter_topic else [{}]
                await topics.ensure_topic(self.admin, topic, partition_count, configs)
                self._update_limits(topic, await topics.topic_config(self.admin, topic))
        if routing.keeps_state:
            topic = state_topic.name_for(self._group, input_topic)
            await topics.ensure_topic(self.admin, topic, partition_count, state_topic.TOPIC_CONFIGS, grows=True)
            config = await topics.topic_config(self.admin, topic)
            if topics.may_delete(config):
                raise RiparianError(f"the topic {topic} holds windows and triggers, so it needs cleanup.policy=compact")
            self._update_limits(topic, config)
            for file in (file for route in routing.by_input[input_topic] for file in route.task_files):
                history_state.check_room(routing.loaded_tasks[file], topic, self.limits[topic].room)

    def _update_limits(self, topic: str, config: dict[str, str] | None) -> None:
        if config is None and topic in self.limits:  # What was known or learnt is the best guess.
            self.limits[topic] = self.limits[topic]._replace(is_guess=True)
            return
        if config is None:
            log.warning("this user lacks DescribeConfigs on %s, so its limits are learnt from its refusals", topic)
        self.limits[topic] = topics.limits(config)

    async def _prepare_now(self, input_topic: str) -> None:
        await self.prepare(self._routing(), input_topic)

    async def _ask_ids(self, input_topic: str) -> TopicIds:
        return TopicIds(*await topic_ids(self.admin, [input_topic, state_topic.name_for(self._group, input_topic)]))

    async def _ask_assignment(self) -> set[TopicPartition]:
        (reply,) = await self.admin.describe_consumer_groups([self._group])
        for group in reply.to_object()["groups"]:
            for member in group["members"]:
                if group["state"] == "Stable" and member["client_id"] == self._client_id:
                    return set(ConsumerProtocol.ASSIGNMENT.decode(member["member_assignment"]).partitions())
        return set()
