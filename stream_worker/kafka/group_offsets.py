"""Reads a consumer group's offsets, with those of every transaction that has been acknowledged.

A broker may acknowledge a commit before its offsets can be read (KAFKA-17507). Version 7 of the OffsetFetch request
can ask for stable offsets (KIP-447): the broker then says that a commit is pending, and doesn't give the offset before
it. aiokafka lacks that version.
"""

import asyncio
import time
from collections.abc import Iterable

from aiokafka import TopicPartition, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.commit import OffsetFetchRequest_v3
from aiokafka.protocol.types import Boolean, CompactArray, Int16, Int32, Int64, Schema
from aiokafka.structs import OffsetAndMetadata

from riparian.schemas.errors import Unreachable
from riparian.stream_worker.kafka.clients import Admin
from riparian.stream_worker.kafka.flexible import TEXT, list_of

_OFFSET_FETCH = 9
_UNSTABLE_OFFSET_COMMIT = 88  # an error code that aiokafka doesn't know
_PENDING_SECONDS = 5
_RETRY_SECONDS = 0.05


class _Response(Response):  # type: ignore[misc]
    API_KEY = _OFFSET_FETCH
    API_VERSION = 7
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "topics",
            list_of(
                ("name", TEXT),
                (
                    "partitions",
                    list_of(
                        ("index", Int32),
                        ("offset", Int64),
                        ("leader_epoch", Int32),
                        ("metadata", TEXT),
                        ("error_code", Int16),
                    ),
                ),
            ),
        ),
        ("error_code", Int16),
        tagged_fields=(),
    )


class _RequestV7(RequestStruct):  # type: ignore[misc]
    API_KEY = _OFFSET_FETCH
    API_VERSION = 7
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("group", TEXT),
        ("topics", list_of(("name", TEXT), ("partitions", CompactArray(Int32)))),
        ("require_stable", Boolean),
        tagged_fields=(),
    )


class _Request(Request[OffsetFetchRequest_v3 | _RequestV7]):  # type: ignore[misc]
    """It falls back to version 3 for a broker before Kafka 2.5, which can't tell that a commit is pending."""

    API_KEY = _OFFSET_FETCH

    def __init__(self, group: str, partitions: Iterable[TopicPartition], require_stable: bool) -> None:
        self._group = group
        self._require_stable = require_stable
        self._indexes: dict[str, list[int]] = {}
        for topic, index in partitions:
            self._indexes.setdefault(topic, []).append(index)

    def build(self, request_struct_class: type[RequestStruct]) -> RequestStruct:
        if request_struct_class is _RequestV7:
            return _RequestV7(self._group, list(self._indexes.items()), self._require_stable)
        return OffsetFetchRequest_v3(self._group, list(self._indexes.items()))


async def committed_offsets(
    admin: Admin, group: str, partitions: Iterable[TopicPartition], require_stable: bool = True
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Returns each partition's offset, which is -1 if it has none.

    It waits a few seconds for pending commits, and for a coordinator that is loading, and then raises Unreachable.
    """
    found: dict[TopicPartition, OffsetAndMetadata] = {}
    unknown = set(partitions)
    deadline = time.monotonic() + _PENDING_SECONDS
    while True:
        try:
            found |= await _fetch(admin, group, unknown, require_stable)
        except errors.BrokerResponseError as error:
            if not error.retriable:
                raise
        unknown -= found.keys()
        if not unknown:
            return found
        if time.monotonic() > deadline:
            raise Unreachable(
                f"the offsets of the group {group} are not known yet: a transaction that commits them is still open, "
                "or their coordinator is starting"
            )
        await asyncio.sleep(_RETRY_SECONDS)


async def _fetch(
    admin: Admin, group: str, partitions: set[TopicPartition], require_stable: bool
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Asks the coordinator once. A partition with a pending commit is left out."""
    coordinator = await admin.find_coordinator(group)
    response = await admin.brokers.send(coordinator, _Request(group, partitions, require_stable))
    if response.error_code:
        raise errors.for_code(response.error_code)(group)
    found = {}
    for topic, entries in response.topics:
        for index, offset, *_, metadata, code in entries:
            if code == 0:
                found[TopicPartition(topic, index)] = OffsetAndMetadata(offset, metadata or "")
            elif code != _UNSTABLE_OFFSET_COMMIT:
                raise errors.for_code(code)(topic)
    return found
