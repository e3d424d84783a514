"""Opens and closes aiokafka's clients within time limits, and reads ranges of offsets."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.producer import sender

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.schemas.limits import MAX_RECORD_BYTES
from riparian.stream_worker.kafka import batches
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.connections import BrokerClient, Lease
from riparian.stream_worker.kafka.failures import DENIED

MAX_MESSAGE_BYTES = 2 * MAX_RECORD_BYTES
FETCH_WAIT_MS = 100

_START_SECONDS = 30  # A coordinator that has just frozen is replaced after about ten.
_CLOSE_SECONDS = 5
_POLL_MS = 100
_NEXT_TRANSACTION_SECONDS = 0.001
_MAX_EMPTY_POLLS = 300
_CLIENT_OPTIONS = ("client_id", "request_timeout_ms", "metadata_max_age_ms")
_closing: set[asyncio.Future[Any]] = set()  # the event loop keeps only weak references to tasks


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self.brokers = self._client = _broker_client(cluster, {})


def _broker_client(cluster: Cluster, options: Mapping[str, Any]) -> BrokerClient:
    own = {name: options[name] for name in _CLIENT_OPTIONS if name in options}
    return BrokerClient(cluster, **{"client_id": "riparian"} | own)


@contextlib.asynccontextmanager
async def _started(client: Any, stop: Callable[[], Awaitable[None]], not_started: str) -> AsyncIterator[Any]:
    try:
        try:
            await asyncio.wait_for(client.start(), _START_SECONDS)
        except DENIED:
            raise
        except (errors.KafkaError, OSError):
            raise Unreachable(not_started) from None
        yield client
    finally:
        # This is a task of its own, because stop() waits for the broker, and may raise a CancelledError that would
        # hide the real failure. It is left running, so that it ends when the broker is back.
        closing = asyncio.ensure_future(stop())
        _closing.add(closing)
        closing.add_done_callback(_forget)
        await asyncio.wait([closing], timeout=_CLOSE_SECONDS)


def _forget(closing: asyncio.Future[Any]) -> None:
    _closing.discard(closing)
    if not closing.cancelled():
        closing.exception()  # asyncio would log an exception that nobody has read


def _new_producer(client: BrokerClient | Lease, options: Mapping[str, Any]) -> AIOKafkaProducer:
    # A transaction is refused until the markers of the last are written. aiokafka would try again only after 20 ms.
    sender.BACKOFF_OVERRIDE = _NEXT_TRANSACTION_SECONDS
    # Idempotence keeps order through retries. Only the broker decides what is too large.
    new = AIOKafkaProducer(enable_idempotence=True, max_request_size=MAX_MESSAGE_BYTES, **options)
    new.client = new._sender.client = client
    new._metadata = new._message_accumulator._cluster = client.cluster
    return new


def _no_producer(options: Mapping[str, Any]) -> str:
    if "transactional_id" in options:
        return "Kafka starts no transactions. Are enough brokers up for its transaction log?"
    return "Kafka starts no producer"


def producer(cluster: Cluster, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
    new = _new_producer(_broker_client(cluster, options), options)
    return _started(new, new.stop, _no_producer(options))


def shared_producer(
    admin: Admin, connection_group: int, **options: Any
) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
    """Returns a producer on the admin client's connections. What it hasn't sent at its end is dropped."""
    lease = Lease(admin.brokers, connection_group)
    new = _new_producer(lease, options)

    async def stop() -> None:
        lease.end()
        await new.stop()

    return _started(new, stop, _no_producer(options))


def consumer(cluster: Cluster, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
    batches.install()
    defaults = {
        "fetch_max_wait_ms": FETCH_WAIT_MS,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
    }
    new = AIOKafkaConsumer(**defaults | options, enable_auto_commit=False)
    new._client = _broker_client(cluster, options)
    return _started(new, new.stop, f"no Kafka broker answers at {cluster.brokers}")


def set_fetch_bytes(reader: AIOKafkaConsumer, partition_bytes: int) -> None:
    """Changes a running consumer's `max_partition_fetch_bytes`."""
    reader._fetcher._max_partition_fetch_bytes = partition_bytes


def set_fetch_pace(reader: AIOKafkaConsumer, min_bytes: int, wait_ms: int) -> None:
    """Changes a running consumer's `fetch_min_bytes` and `fetch_max_wait_ms`."""
    reader._fetcher._fetch_min_bytes = min_bytes
    reader._fetcher._fetch_max_wait_ms = wait_ms


def admin(cluster: Cluster) -> contextlib.AbstractAsyncContextManager[Admin]:
    new = Admin(cluster)
    return _started(new, new.close, f"no Kafka broker answers at {cluster.brokers}")


async def read_ranges(reader: AIOKafkaConsumer, ranges: Mapping[TopicPartition, range]) -> AsyncIterator[Any]:
    """Yields the committed messages at these offsets, in order within each partition. `reader` must be in no group."""
    unread = {partition: offsets for partition, offsets in ranges.items() if offsets}
    if unread:
        reader.assign(list(unread))
    for partition, offsets in unread.items():
        reader.seek(partition, offsets.start)
    empty_polls = 0
    while unread:
        fetched = await reader.getmany(*unread, timeout_ms=_POLL_MS)
        empty_polls = 0 if fetched else empty_polls + 1
        if empty_polls > _MAX_EMPTY_POLLS:
            raise TimeoutError
        for partition, messages in fetched.items():
            for message in batches.before(unread[partition].stop, messages):
                yield message
        # Markers and compaction leave gaps, so the last offset may never come.
        for partition, offsets in list(unread.items()):
            if await reader.position(partition) >= offsets.stop:
                reader.pause(partition)
                del unread[partition]


async def whole_ranges(reader: AIOKafkaConsumer, parts: list[TopicPartition]) -> dict[TopicPartition, range]:
    """Assigns these partitions to `reader`, and returns the offsets that each holds now."""
    reader.assign(parts)
    firsts = await reader.beginning_offsets(parts)
    ends = await reader.end_offsets(parts)
    return {partition: range(firsts[partition], ends[partition]) for partition in parts}


class Compacted(NamedTuple):
    values: dict[bytes, bytes]  # the last of each key that no tombstone has removed
    headers: dict[str, bytes | None]  # the last of each name


async def read_compacted(
    cluster: Cluster, partitions: list[TopicPartition], ranges: Mapping[TopicPartition, range] | None = None
) -> Compacted:
    """Reads these `ranges` of the partitions, or else all that comes before their first open transaction."""
    found = Compacted({}, {})
    async with consumer(cluster) as reader:
        async for message in read_ranges(reader, ranges or await whole_ranges(reader, partitions)):
            if isinstance(message, batches.UnreadableBatch):
                source = f"{message.topic}, partition {message.partition}"
                raise RiparianError(f"{source}, has a damaged batch that ends at offset {message.offset}")
            key = message.key or b""
            if message.value is None:
                found.values.pop(key, None)
            else:
                found.values[key] = message.value
                found.headers.update(message.headers)
    return found
