"""A member of a consumer group: it fetches for its partitions, and follows rebalances."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Collection, Sequence

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.stream_worker.kafka import clients, failures
from riparian.stream_worker.kafka.tasks_topic import store_tasks, tasks_topic
from riparian.stream_worker.kafka.worker import backfill
from riparian.stream_worker.kafka.worker.fetch_pace import FetchPace
from riparian.stream_worker.kafka.worker.lookups import Lookups
from riparian.stream_worker.kafka.worker.partition import Member, PartitionOwner
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.session import Session
from riparian.stream_worker.kafka.worker.start import settle_start
from riparian.stream_worker.pipeline.task_store import kept_task_of, window_digests
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.probes import Monitor
from riparian.stream_worker.service.reloading import Reloader
from riparian.stream_worker.service.routing import Routing
from riparian.stream_worker.service.runner import Runner

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 5
_FINISH_SECONDS = 100
_LAG_SECONDS = 2
_MARKER_SECONDS = 2  # between two looks for transaction markers at the end of an idle partition
_STALL_SECONDS = 30  # before a stall is logged, and between two lines about it
_STORE_TASKS_SECONDS = 60
_COMPLETE_SECONDS = 1  # between a backfill's checks of whether it is complete
# The partitions share the bytes of a fetch. Each part is small, so that no partition's backlog holds up the others.
_FETCH_BYTES = 2 << 20
_LEAST_PARTITION_BYTES = 128 << 10
_MOST_PARTITION_BYTES = 512 << 10


class WorkerFailed(Exception):
    """The worker had started and can't go on. What it hasn't committed will be read again."""


async def serve(
    member: Member, runner: Runner, reloader: Reloader, metrics: Metrics, monitor: Monitor, stop: asyncio.Event
) -> None:
    """Runs until `stop` is set, then finishes and commits what it has begun. A backfill also ends by itself."""
    options = {
        "group_id": member.group,
        "client_id": member.client_id,
        "session_timeout_ms": int(member.timeout_seconds * 1000),
        "heartbeat_interval_ms": int(min(1, member.timeout_seconds / 4) * 1000),
        "rebalance_timeout_ms": int((member.timeout_seconds + 2 * _SETTLE_SECONDS) * 1000),
        "request_timeout_ms": int((member.timeout_seconds + 30) * 1000),
        "max_poll_interval_ms": 2**31 - 1,  # a slow model is not a dead worker
        "metadata_max_age_ms": 10_000,
        "auto_offset_reset": "none",  # Its sessions must learn of a gap.
    }
    ranges = None
    if member.backfill is not None:
        routing = reloader.routing
        ranges = await backfill.find_ranges(member.cluster, routing.by_input, member.backfill, routing.looks_back)
        if not ranges:
            raise RiparianError("there is no event between --from and --to")
        if await _is_complete(member, ranges):
            log.warning("the group %s has decided this range before. To do so again, give a new --group.", member.group)
            return
        if not member.writes_triggers and any(map(routing.trigger_topics, routing.config.routes)):
            log.info("a backfill writes to the triggers' topics only with --triggers")
    async with clients.admin(member.cluster) as admin, clients.consumer(member.cluster, **options) as consumer:
        lookups = Lookups(admin, member.group, member.client_id, lambda: reloader.routing, member.writes_triggers)
        resources = WorkerResources(runner, metrics, reloader, consumer, lookups, ranges=ranges)
        await _Worker(member, resources, monitor).run(stop)
    if ranges is not None and not await _is_complete(member, ranges):
        raise WorkerFailed("stopped before the end of the range. The same command goes on from here.")


async def _is_complete(member: Member, ranges: dict[TopicPartition, range]) -> bool:
    try:
        return await backfill.is_complete(member.cluster, member.group, ranges)
    except failures.DENIED:
        raise
    except (Unreachable, KafkaError, TimeoutError):  # A new group has no coordinator for a moment.
        return False


class _Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    """Gives each assigned partition an owner, and hands the fetched messages to the owners' sessions."""

    def __init__(self, member: Member, resources: WorkerResources, monitor: Monitor) -> None:
        self._member = member
        self._resources = resources
        self._monitor = monitor
        self._owners: dict[TopicPartition, PartitionOwner] = {}
        self._owner_tasks: dict[TopicPartition, asyncio.Task[None]] = {}
        self._tasks = asyncio.TaskGroup()
        self._is_stopping = False

    async def run(self, stop: asyncio.Event) -> None:
        resources = self._resources
        self._monitor.not_ready = "waiting for its topics"
        preparing = asyncio.ensure_future(self._prepare(resources.reloader.routing, is_starting=True))
        await asyncio.wait([preparing, asyncio.ensure_future(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
        if preparing.cancel():  # it was told to stop before its topics were ready
            return
        preparing.result()
        self._monitor.not_ready = "joining its group"
        try:
            async with self._tasks:
                resources.consumer.subscribe(list(resources.reloader.routing.by_input), listener=self)
                loops = (
                    self._fetch(),
                    self._measure_lag(),
                    self._watch_for_stalls(),
                    self._stop_when_complete(stop),
                    resources.reloader.watch(self._prepare),
                )
                background = [self._tasks.create_task(loop) for loop in loops]
                await stop.wait()
                await self._finish()
                for task in background:
                    task.cancel()
        except ExceptionGroup as errors:
            error = errors.exceptions[0]
            if isinstance(error, KafkaError):
                raise WorkerFailed(failures.describe(error)) from None
            raise error from None

    async def _stop_when_complete(self, stop: asyncio.Event) -> None:
        if (ranges := self._resources.ranges) is None:
            return
        while not await _is_complete(self._member, ranges):  # noqa: ASYNC110  (Kafka has no event for it)
            await asyncio.sleep(_COMPLETE_SECONDS)
        log.info("the range is decided")
        stop.set()

    async def _finish(self) -> None:
        """Stops admission, commits all that was admitted, and ends every session."""
        self._is_stopping = True
        self._resources.is_admitting = False
        self._monitor.not_ready = "stopping"
        finishing = [self._while_running(session, session.finish()) for session in self._sessions()]
        if not await _all_succeed_within(finishing, _FINISH_SECONDS):
            raise WorkerFailed("stopped before the last offsets were committed; those events will be read again")
        self._keep_only(())

    async def _prepare(self, routing: Routing, is_starting: bool = False) -> None:
        """Prepares the topics of every input, and waits for Kafka as long as that takes."""
        member = self._member
        lookups = self._resources.lookups
        while True:
            try:
                for topic, routes in routing.by_input.items():
                    await lookups.prepare(routing, topic)
                    if is_starting and member.backfill is None:
                        await settle_start(member.cluster, lookups.admin, member.group, routes, member.start)
                await self._store_tasks(routing)
                return
            except (Unreachable, KafkaError, TimeoutError) as error:
                if isinstance(error, KafkaError) and not error.retriable:
                    raise
                log.warning("waiting for Kafka: %s", str(error) or "it gave no answer in time")
                await asyncio.sleep(1)

    async def _store_tasks(self, routing: Routing) -> None:
        """Stores the tasks for audits. A worker that lacks the right to do so still decides."""
        for output, loaded_tasks in routing.tasks_by_output().items():
            tasks = [kept_task_of(loaded_task) for loaded_task in loaded_tasks]
            try:
                async with asyncio.timeout(_STORE_TASKS_SECONDS):
                    tasks += await store_tasks(self._member.cluster, output, tasks)
            except Unreachable:
                raise
            except (RiparianError, KafkaError, TimeoutError) as error:
                cause = str(error) or type(error).__name__
                log.warning(
                    "tasks can't be kept in %s, so keep their files for `record`: %s", tasks_topic(output), cause
                )
            self._resources.window_digests |= window_digests(loaded_tasks, tasks)

    def _sessions(self) -> list[Session]:
        return [owner.session for owner in self._owners.values() if owner.session]

    async def _while_running(self, session: Session, work: Awaitable[None]) -> None:
        """Awaits `work`, unless the session fails first. A failed session has left nothing half done."""
        task = asyncio.ensure_future(work)
        try:
            while not task.done() and session in self._sessions():
                await asyncio.wait([task], timeout=0.1)
        finally:
            task.cancel()
        if task.done():
            task.result()

    async def _fetch(self) -> None:
        consumer = self._resources.consumer
        markers_passed_at = time.monotonic()
        pace = FetchPace()
        while True:
            try:
                fetched = await consumer.getmany(timeout_ms=1000)
            except OffsetOutOfRangeError as error:
                self._mark_out_of_range(error.args[0])
                continue
            except KafkaError as error:
                if not error.retriable:
                    raise
                log.warning("fetching failed, and goes on: %r", error)
                await asyncio.sleep(0.5)
                for session in self._sessions():  # what was fetched before the failure is gone
                    session.receiver.resume()
                continue
            clients.set_fetch_pace(consumer, *pace.after(sum(map(len, fetched.values()))))
            for partition, messages in fetched.items():
                owner = self._owners.get(partition)
                if owner and owner.session and self._resources.is_admitting:
                    owner.session.receiver.receive(messages)
                elif partition in consumer.assignment():
                    consumer.pause(partition)  # until a session says where to go on
            if self._resources.ranges is not None or time.monotonic() - markers_passed_at > _MARKER_SECONDS:
                markers_passed_at = time.monotonic()
                for session in self._sessions():
                    with contextlib.suppress(KafkaError):  # A rebalance has begun, and the next fetch checks again.
                        await session.receiver.check_end_of_range()
                        await session.receiver.pass_markers()

    def _mark_out_of_range(self, partitions: Collection[TopicPartition]) -> None:
        for partition in partitions:
            owner = self._owners.get(partition)
            if owner and owner.session:
                owner.session.receiver.mark_out_of_range()
            if partition in self._resources.consumer.assignment():
                self._resources.consumer.pause(partition)

    async def _watch_for_stalls(self) -> None:
        gauge = self._resources.metrics.stalled
        patience = min(_STALL_SECONDS, self._monitor.stuck_seconds)
        logged_at: dict[TopicPartition, float] = {}
        while True:
            await asyncio.sleep(_LAG_SECONDS)
            gauge.clear()
            for partition, owner in self._owners.items():
                seconds, cause = owner.stall()
                gauge.labels(*partition).set(seconds)
                if seconds > patience and time.monotonic() - logged_at.get(partition, -patience) > patience:
                    logged_at[partition] = time.monotonic()
                    log.warning("%s, partition %d, has committed nothing for %.0f s: %s", *partition, seconds, cause)

    async def _measure_lag(self) -> None:
        gauge = self._resources.metrics.lag
        while True:
            await asyncio.sleep(_LAG_SECONDS)
            with contextlib.suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(_SETTLE_SECONDS):
                    lags = await self._lags()
                gauge.clear()
                for partition, lag in lags.items():
                    gauge.labels(*partition, self._resources.lane_of(partition.topic)).set(max(0, lag))

    async def _lags(self) -> dict[TopicPartition, int]:
        """Returns how many offsets are not committed yet, for each partition of which that is known."""
        consumer = self._resources.consumer
        ends = await consumer.end_offsets(list(self._owners))
        lags = {}
        for partition, owner in list(self._owners.items()):
            if owner.session is None:
                oldest = owner.committed_offset
            else:
                oldest = owner.session.ledger.oldest_offset()
                if oldest is None:  # the position, unlike the committed offset, is past any transaction markers
                    oldest = await consumer.position(partition)
            if oldest is not None:
                lags[partition] = ends.get(partition, 0) - oldest
        return lags

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Commits what is decided, without waiting for the engine."""
        self._resources.is_admitting = False
        settling = [self._while_running(session, session.commits.settle()) for session in self._sessions()]
        await _all_succeed_within(settling, _SETTLE_SECONDS)
        # With transactions a session may go on, because a new owner would fence it.
        if not self._member.is_exactly_once:
            self._keep_only(())

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Starts an owner for each new partition. No heartbeats run in here, so the owner's task does the restore."""
        self._resources.consumer.pause(*assigned)
        for partition in assigned:  # The consumer would otherwise look for a position, and fail where there is none.
            self._resources.consumer.seek(partition, 0)
        partition_bytes = min(_FETCH_BYTES // max(1, len(assigned)), _MOST_PARTITION_BYTES)
        clients.set_fetch_bytes(self._resources.consumer, max(_LEAST_PARTITION_BYTES, partition_bytes))
        self._keep_only(assigned)
        if self._is_stopping:
            return
        self._resources.is_admitting = True
        self._monitor.not_ready = None
        for session in self._sessions():
            session.receiver.resume()
        for partition in set(assigned) - self._owners.keys():
            owner = PartitionOwner(self._resources, self._member, partition)
            self._owners[partition] = owner
            self._owner_tasks[partition] = self._tasks.create_task(owner.run())
        log.info("ready: %s", _describe(assigned))

    def _keep_only(self, partitions: Collection[TopicPartition]) -> None:
        for partition in self._owners.keys() - set(partitions):
            owner = self._owners.pop(partition)
            owner.is_revoked = True  # a failure at the same moment would swallow the cancellation
            self._owner_tasks.pop(partition).cancel()


def _describe(partitions: Collection[TopicPartition]) -> str:
    if not partitions:
        return "no partitions"
    by_topic: dict[str, list[int]] = {}
    for topic, number in sorted(partitions):
        by_topic.setdefault(topic, []).append(number)
    return "; ".join(f"{topic}, partitions {numbers}" for topic, numbers in by_topic.items())


async def _all_succeed_within(work: Sequence[Awaitable[None]], seconds: float) -> bool:
    try:
        errors = await asyncio.wait_for(asyncio.gather(*work, return_exceptions=True), seconds)
    except TimeoutError:
        return False
    return not any(errors)
