"""Connections to a cluster."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn

from riparian.schemas.errors import RiparianError
from riparian.schemas.limits import MAX_RECORD_BYTES
from riparian.stream_worker.kafka.cluster import Cluster

MAX_MESSAGE_BYTES = 2 * MAX_RECORD_BYTES
DENIED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)

_CONNECT_SECONDS = 15
_CLOSE_SECONDS = 5
_closing: set[asyncio.Future[Any]] = set()


class Unreachable(RiparianError):
    """It may pass."""


@contextlib.asynccontextmanager
async def _connected(kind: Any, cluster: Cluster, **options: Any) -> AsyncIterator[Any]:
    client = kind(bootstrap_servers=cluster.addresses, **{"client_id": "riparian"} | cluster.security() | options)
    try:
        try:
            await asyncio.wait_for(client.start(), _CONNECT_SECONDS)
        except DENIED:
            raise
        except (errors.KafkaError, OSError, ValueError):
            raise await _diagnosis(cluster, options.get("transactional_id")) from None
        yield client
    finally:
        # In a task of its own, because stop() waits for the broker, and may raise a CancelledError that would hide
        # the real failure. It is left running, so that it ends when the broker is back.
        closing = asyncio.ensure_future(client.close() if kind is AIOKafkaAdminClient else client.stop())
        _closing.add(closing)
        closing.add_done_callback(_closing.discard)
        closing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([closing], timeout=_CLOSE_SECONDS)


async def _diagnosis(cluster: Cluster, transactional_id: str | None) -> RiparianError:
    """aiokafka says only that it couldn't connect, so this tries once more to learn why."""
    place = f"Kafka at {cluster.brokers}"
    try:
        host, port, _ = collect_hosts(cluster.addresses, randomize=False)[0]
        (await asyncio.wait_for(create_conn(host, port, **cluster.security()), _CLOSE_SECONDS)).close()
    except errors.SaslAuthenticationFailed:
        return RiparianError(f"{place} refused the user {cluster.sasl_user}: the name or the password is wrong")
    except (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError):
        return RiparianError(f"{place} doesn't offer --sasl {cluster.sasl}")
    except ssl.SSLCertVerificationError as error:
        return RiparianError(f"{place}: its certificate is not trusted ({error.verify_message}). See --tls-ca.")
    except (ConnectionRefusedError, ValueError):
        return Unreachable(f"no Kafka broker answers at {cluster.brokers}. Give --brokers as HOST:PORT.")
    except (errors.KafkaError, OSError):
        pass
    else:
        if transactional_id:
            return Unreachable(f"{place} starts no transactions. Are enough brokers up for its transaction log?")
    return Unreachable(f"no Kafka broker answers at {cluster.brokers}. Check the address, and --tls and --sasl.")


def producer(cluster: Cluster, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
    # Idempotence keeps order through retries. The broker, not the client, is to say what is too large.
    return _connected(AIOKafkaProducer, cluster, enable_idempotence=True, max_request_size=MAX_MESSAGE_BYTES, **options)


def consumer(cluster: Cluster, **options: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
    options |= {"enable_auto_commit": False, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    return _connected(AIOKafkaConsumer, cluster, **{"fetch_max_wait_ms": 100} | options)


def admin(cluster: Cluster) -> contextlib.AbstractAsyncContextManager[AIOKafkaAdminClient]:
    return _connected(AIOKafkaAdminClient, cluster)


async def read_ranges(reader: AIOKafkaConsumer, ranges: Mapping[TopicPartition, range]) -> AsyncIterator[Any]:
    """The committed messages at these offsets, in order within each partition. `reader` must be in no group."""
    left = {part: offsets for part, offsets in ranges.items() if offsets}
    if left:
        reader.assign(list(left))
    for part, offsets in left.items():
        reader.seek(part, offsets.start)
    idle = 0
    while left:
        fetched = await reader.getmany(*left, timeout_ms=100)
        if (idle := 0 if fetched else idle + 1) > 20 * _CONNECT_SECONDS:
            raise TimeoutError
        for part, messages in fetched.items():
            for message in messages:
                if message.offset in left[part]:
                    yield message
        # Markers and compaction leave gaps, so the last offset may never come.
        for part in [part for part in left if await reader.position(part) >= left[part].stop]:
            reader.pause(part)
            del left[part]


async def whole_ranges(reader: AIOKafkaConsumer, parts: list[TopicPartition]) -> dict[TopicPartition, range]:
    reader.assign(parts)
    firsts, ends = await reader.beginning_offsets(parts), await reader.end_offsets(parts)
    return {part: range(firsts[part], ends[part]) for part in parts}
