"""Finds a post's route, and keeps a link for each route that has had one."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from aiokafka.errors import KafkaError
from msgspec.structs import replace

from riparian.schemas.decision import Decision
from riparian.schemas.errors import EventError, RiparianError, Unreachable
from riparian.schemas.routes import Route
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.items import by_key
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka import failures
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.posting.link import Link, Outgoing
from riparian.stream_worker.kafka.topics import MissingTopic
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.posts import name_of
from riparian.stream_worker.service.routing import Routing

log = logging.getLogger(__name__)

_MOST_BYTES_ON_THE_LOOP = 8192  # A larger record is decoded on a thread.


class _Running(NamedTuple):
    link: Link
    is_open: "asyncio.Future[None]"
    task: "asyncio.Task[str]"


class KafkaPoster:
    """A worker that nobody posts to reads no output topic, and writes to no input."""

    def __init__(self, cluster: Cluster, routing: Callable[[], Routing]) -> None:
        self._cluster = cluster
        self._routing = routing
        self._links: dict[tuple[str, str], _Running] = {}

    async def post(self, loaded_task: LoadedTask, record: Record, caller: str) -> list[Decision]:
        is_small = len(record.value) <= _MOST_BYTES_ON_THE_LOOP
        find_route = partial(_route_for, self._routing(), loaded_task, record)
        route, record = find_route() if is_small else await asyncio.to_thread(find_route)
        link, is_open, running = self._link(route)
        if not is_open.done():
            await _either(is_open, running)
        if not is_open.done() and not running.cancelled():
            raise Unreachable(running.result())
        if not running.done():
            split = partial(_messages, loaded_task, record, caller, link.has_partitions)
            deciding = asyncio.ensure_future(link.decide(split() if is_small else await asyncio.to_thread(split)))
            try:
                await _either(deciding, running)
                if deciding.done():
                    return deciding.result()
            except KafkaError as error:
                log.warning("a post to %s failed. %s", route.input, failures.describe(error))
            except Unreachable:
                running.cancel()  # A refused record leaves a gap in the producer's sequence numbers.
                log.warning("Kafka refused a post to %s. This user needs the right to write there.", route.input)
            finally:
                deciding.cancel()
        raise Unreachable("Kafka failed, and the worker's log says how")

    def _link(self, route: Route) -> _Running:
        both_topics = route.input, route.output
        if both_topics not in self._links or self._links[both_topics].task.done():
            link, is_open = Link(self._cluster, *both_topics), asyncio.get_running_loop().create_future()
            self._links[both_topics] = _Running(link, is_open, asyncio.create_task(_run(link, is_open, route)))
        return self._links[both_topics]

    async def close(self) -> None:
        tasks = [running.task for running in self._links.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _either(*futures: "asyncio.Future[Any]") -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _run(link: Link, is_open: "asyncio.Future[None]", route: Route) -> str:
    """Returns why the link has ended, in words for a client. They leave out what the log says of the cluster."""
    cause = "Kafka failed, and the worker's log says how"
    try:
        async with link.opened():
            is_open.set_result(None)
            await link.follow()
    except* (KafkaError, RiparianError, TimeoutError) as errors:
        log.warning("posts to %s can't be followed. %s", route.input, failures.describe(errors.exceptions[0]))
        if isinstance(errors.exceptions[0], MissingTopic):
            cause = f"{errors.exceptions[0]}, and a worker creates no input"
    return cause


def _route_for(routing: Routing, loaded_task: LoadedTask, record: Record) -> tuple[Route, Record]:
    """Returns the route by which this task gets the record, and the record with any header that the route asks for."""
    name = loaded_task.task.name
    for route in routing.config.routes:
        if routing.loaded_tasks[route.task].task.name != name:
            continue
        headers = []
        if route.when is not None and route.when.header is not None:
            wanted = route.when.equals
            headers.append((route.when.header, scalar_text(wanted[0] if isinstance(wanted, list) else wanted).encode()))
        source = replace(record.source, topic=route.input)
        trial = replace(record, source=source, headers=headers, payload=Payload(record.value))
        if routing.route_of(trial) is route:
            return route, replace(record, headers=headers)
    raise EventError("no_route", f"no route's `when` gives this record to the task {name}")


def _messages(loaded_task: LoadedTask, record: Record, caller: str, may_split: bool) -> list[Outgoing]:
    return [
        Outgoing(own, own.message_key(key), name_of(loaded_task, own, caller))
        for own, key, _ in by_key(record, loaded_task.task.input, may_split)
    ]
