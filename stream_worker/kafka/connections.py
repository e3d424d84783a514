"""Replaces how aiokafka connects to brokers, so that one silent broker holds up nothing but its own partitions.

aiokafka tries brokers in turn with the whole time-out each, holds one lock while it connects to any of them, and learns
that a leader has moved only once a request has timed out. Every one of its clients also has connections of its own.
This file reaches into its private names, which is why pyproject.toml pins its minor version.
"""

import asyncio
import contextlib
import logging
import random
import resource
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection, CloseReason, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.failures import named_cause, why_unreachable

log = logging.getLogger(__name__)

_Address: TypeAlias = tuple[str, int]
_Result = TypeVar("_Result")

_CONNECT_SECONDS = 5  # for each broker, with TLS and SASL
_ANSWER_SECONDS = 10  # to a question that any broker can answer
_HEAD_START_SECONDS = 0.5  # that one broker gets before the next is asked too
_SILENCE_SECONDS = 1  # after which an unanswered request makes the client ask whether its broker is still there
_WARNING_SECONDS = 30  # between two warnings about one broker
_METADATA_GROUP = "metadata"  # These connections never wait behind a fetch or a commit.
_FAILURES = (OSError, errors.KafkaError, RiparianError)

_known_addresses: dict[Cluster, list[_Address]] = {}  # the brokers of each cluster, with the last to answer first
_warned_at: dict[_Address, float] = {}


class BrokerClient(AIOKafkaClient):  # type: ignore[misc]
    """Stands in for the object through which an aiokafka producer, consumer or admin client reaches the brokers."""

    def __init__(self, kafka: Cluster, **options: Any) -> None:
        super().__init__(bootstrap_servers=kafka.addresses, **options)
        self._kafka = kafka
        self._connecting: dict[tuple[int, Hashable], asyncio.Task[AIOKafkaConnection | None]] = {}
        self._responsive_node: int | None = None  # the last to answer a question that any could

    async def bootstrap(self) -> None:
        """Learns the brokers from whichever address answers first. Raises RiparianError with the cause if none does."""
        self._kafka.security()  # A wrong flag is no broker's fault.
        try:
            given = [(host, port) for host, port, _ in self.hosts]
        except ValueError:
            raise why_unreachable(self._kafka, []) from None
        addresses = dict.fromkeys([*_known_addresses.get(self._kafka, ()), *given])
        try:
            address, metadata = await _first_success(partial(self._ask_address, address) for address in addresses)
        except ExceptionGroup as failures:
            raise why_unreachable(self._kafka, failures.exceptions) from None
        if not metadata.brokers:
            raise Unreachable(f"Kafka at {self._kafka.brokers} has no broker that is ready")
        self.cluster.update_metadata(metadata)
        for broker in self.cluster.brokers():
            self._kafka.check_broker(broker.host)
            if (broker.host, broker.port) == address:
                self._responsive_node = broker.nodeId
        if self._responsive_node is None:
            await self._metadata_update(self.cluster, ())
        self._remember_brokers()
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def close(self) -> None:
        for connecting in self._connecting.values():
            connecting.cancel()
        await super().close()

    async def ask_any(self, request: Any) -> Any:
        """Returns the first answer to a request that every broker can answer."""
        nodes = [broker.nodeId for broker in self.cluster.brokers()]
        random.shuffle(nodes)
        nodes.sort(key=lambda node: node != self._responsive_node)
        try:
            self._responsive_node, response = await _first_success(partial(self._ask_node, n, request) for n in nodes)
        except ExceptionGroup:
            raise errors.KafkaConnectionError(f"no broker of {self._kafka.brokers} answers") from None
        return response

    def get_random_node(self) -> int | None:
        if self.cluster.broker_metadata(self._responsive_node) is not None:
            return self._responsive_node
        node: int | None = super().get_random_node()
        return node

    async def send(self, node_id: int, request: Any, *, group: Hashable = ConnectionGroup.DEFAULT) -> Any:
        connection = await self._get_conn(node_id, group=group)
        if connection is None:
            raise errors.NodeNotReadyError(f"broker {node_id} can't be reached")
        loop = asyncio.get_running_loop()
        sent_at = loop.time()
        timer: asyncio.TimerHandle

        def on_silence() -> None:
            nonlocal timer
            self.force_metadata_update()
            timer = loop.call_later(_SILENCE_SECONDS, on_silence)

        timer = loop.call_later(_SILENCE_SECONDS, on_silence)
        try:
            return await connection.send(request)
        except TimeoutError:
            connection.close(CloseReason.CONNECTION_TIMEOUT)
            raise errors.RequestTimedOutError(f"broker {node_id} gives no answer") from None
        except asyncio.CancelledError:
            if loop.time() - sent_at > _CONNECT_SECONDS:  # Later requests would wait behind this one.
                connection.close(CloseReason.CONNECTION_TIMEOUT)
            raise
        finally:
            timer.cancel()

    async def _metadata_update(self, cluster_metadata: ClusterMetadata, topics: Collection[str] | None) -> bool:
        # A broker would otherwise make a missing topic, with settings and a number of partitions that nobody chose.
        request = MetadataRequest(None if topics is None else list(topics), allow_auto_topic_creation=False)
        try:
            metadata = await self.ask_any(request)
        except errors.KafkaError:
            metadata = await self._ask_given_addresses(request)
        if metadata is None or not metadata.brokers:
            await asyncio.sleep(self._retry_backoff)  # Each failure to connect asks for the next update.
            return False
        cluster_metadata.update_metadata(metadata)
        self._remember_brokers()
        # Kafka leaves a broker out once it has moved its leaders. Closing fails its requests, which then follow them.
        for (node_id, _), connection in list(self._conns.items()):
            if self.cluster.broker_metadata(node_id) is None:
                connection.close(CloseReason.SHUTDOWN)
        return True

    async def _ask_given_addresses(self, request: Any) -> Any:
        """Returns an answer from one of --brokers, or None. All the brokers that were known may have moved."""
        with contextlib.suppress(ExceptionGroup):
            _, metadata = await _first_success(partial(self._ask_address, (h, p), request) for h, p, _ in self.hosts)
            return metadata
        return None

    def _remember_brokers(self) -> None:
        brokers = sorted(self.cluster.brokers(), key=lambda broker: broker.nodeId != self._responsive_node)
        _known_addresses[self._kafka] = [(broker.host, broker.port) for broker in brokers]

    async def _ask_node(self, node_id: int, request: Any) -> tuple[int, Any]:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return node_id, await self.send(node_id, request, group=_METADATA_GROUP)

    async def _ask_address(self, address: _Address, request: Any = None) -> tuple[_Address, Any]:
        async with asyncio.timeout(_CONNECT_SECONDS):
            connection = await self._connect(address, on_close=None)
            try:
                return address, await connection.send(request or MetadataRequest([]))
            finally:
                connection.close()

    async def _get_conn(
        self, node_id: int, *, group: Hashable = ConnectionGroup.DEFAULT, no_hint: bool = False
    ) -> AIOKafkaConnection | None:
        key = (node_id, group)
        connection = self._conns.get(key)
        if connection is not None and connection.connected():
            return connection
        if key not in self._connecting:
            self._connecting[key] = asyncio.create_task(self._reconnect(node_id, group))
            self._connecting[key].add_done_callback(lambda _: self._connecting.pop(key))
        return await asyncio.shield(self._connecting[key])

    async def _reconnect(self, node_id: int, group: Hashable) -> AIOKafkaConnection | None:
        if (old := self._conns.pop((node_id, group), None)) is not None:
            old.close()
        broker = self.cluster.broker_metadata(node_id)
        if broker is not None:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    connection = await self._connect((broker.host, broker.port), self._on_connection_closed)
            except _FAILURES as failure:
                self._warn((broker.host, broker.port), failure)
            else:
                self._conns[node_id, group] = connection
                return connection
        self.force_metadata_update()
        return None

    async def _connect(self, address: _Address, on_close: Callable[..., None] | None) -> AIOKafkaConnection:
        self._kafka.check_broker(address[0])  # It may have joined since the start.
        connection = await create_conn(
            *address,
            client_id=self._client_id,
            request_timeout_ms=self._request_timeout_ms,
            max_idle_ms=self._connections_max_idle_ms,
            on_close=on_close,
            **self._kafka.security(),
        )
        if self._kafka.uses_tokens:
            await _check_token_was_taken(connection)
        return connection

    def _warn(self, address: _Address, failure: Exception) -> None:
        if time.monotonic() - _warned_at.get(address, -_WARNING_SECONDS) >= _WARNING_SECONDS:
            _warned_at[address] = time.monotonic()
            cause = named_cause(self._kafka, failure) or str(failure) or "it gives no answer"
            log.warning("can't connect to the broker at %s:%d: %s", *address, cause)


class Lease:
    """Gives a producer a BrokerClient that others use too. Those with the same group number share connections.

    A broker takes a connection's requests one at a time, so several groups let several commits go on at once.
    """

    def __init__(self, client: BrokerClient, connection_group: int) -> None:
        self._client = client
        self._connection_group = connection_group
        self._has_ended = False
        self.cluster = client.cluster
        self._client_id = client._client_id
        self._wait_on_metadata = client._wait_on_metadata
        self._maybe_wait_metadata = client._maybe_wait_metadata
        self.get_random_node = client.get_random_node

    def end(self) -> None:
        """Fails the producer at its next request. It would otherwise retry for as long as a broker is away."""
        self._has_ended = True

    async def bootstrap(self) -> None:
        await self._client.force_metadata_update()  # A topic may have been made again, or have grown.

    async def close(self) -> None:
        self.end()

    def force_metadata_update(self) -> Any:
        return self._live_client().force_metadata_update()

    async def coordinator_lookup(self, kind: int, key: str) -> Any:
        return await self._live_client().coordinator_lookup(kind, key)

    async def ready(self, node_id: int, *, group: Hashable = ConnectionGroup.DEFAULT) -> Any:
        return await self._live_client().ready(node_id, group=(group, self._connection_group))

    async def send(self, node_id: int, request: Any, *, group: Hashable = ConnectionGroup.DEFAULT) -> Any:
        return await self._live_client().send(node_id, request, group=(group, self._connection_group))

    def _live_client(self) -> BrokerClient:
        if self._has_ended:
            raise ConnectionAbortedError("the producer was closed")
        return self._client


async def _check_token_was_taken(connection: AIOKafkaConnection) -> None:
    """Closes the connection and raises if the broker refused its token.

    aiokafka takes a refusal for a success. The broker then answers without even its cluster's id, and hangs up.
    """
    try:
        if not await _cluster_id(connection):
            raise errors.SaslAuthenticationFailed
    except BaseException:
        connection.close()
        raise


async def _cluster_id(connection: AIOKafkaConnection) -> str | None:
    """Returns the id that the broker gives for its cluster, or None if it gives none or hangs up."""
    try:
        cluster_id: str | None = (await connection.send(MetadataRequest([]))).cluster_id
    except errors.KafkaConnectionError:
        return None
    return cluster_id


async def _first_success(attempts: Iterable[Callable[[], Awaitable[_Result]]]) -> _Result:
    """Starts each attempt once the one before has failed or had its head start. If all fail, it raises a group."""
    waiting = deque(attempts)
    running: set[asyncio.Future[_Result]] = set()
    failures: list[Exception] = []
    try:
        while waiting or running:
            if waiting:
                running.add(asyncio.ensure_future(waiting.popleft()()))
            seconds = _HEAD_START_SECONDS if waiting else None
            done, running = await asyncio.wait(running, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            for attempt in done:
                try:
                    return attempt.result()
                except _FAILURES as failure:
                    failures.append(failure)
    finally:
        for attempt in running:
            attempt.cancel()
    raise ExceptionGroup("no broker answered", failures or [ConnectionError()])


def raise_descriptor_limit() -> None:
    """Raises the soft limit on open files to the hard one. Each broker takes up to some dozens."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses an unlimited one
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
