"""Asks for topics' ids, by which a topic that was deleted and made again is told from the old one.

They came with version 10 of Kafka's Metadata request (KIP-516), which aiokafka lacks.
"""

from collections.abc import Sequence

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, Int16, Int32, Int64, Schema

from riparian.stream_worker.kafka.clients import Admin
from riparian.stream_worker.kafka.flexible import TEXT, list_of

_UUID = Schema(("high", Int64), ("low", Int64))
_NO_ID = (0, 0)
_METADATA = 3


class _Response(Response):  # type: ignore[misc]
    API_KEY = _METADATA
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", list_of(("node_id", Int32), ("host", TEXT), ("port", Int32), ("rack", TEXT))),
        ("cluster_id", TEXT),
        ("controller_id", Int32),
        (
            "topics",
            list_of(
                ("error_code", Int16),
                ("name", TEXT),
                ("topic_id", _UUID),
                ("is_internal", Boolean),
                (
                    "partitions",
                    list_of(
                        ("error_code", Int16),
                        ("index", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", CompactArray(Int32)),
                        ("in_sync", CompactArray(Int32)),
                        ("offline", CompactArray(Int32)),
                    ),
                ),
                ("authorized_operations", Int32),
            ),
        ),
        ("cluster_authorized_operations", Int32),
        tagged_fields=(),
    )


class _RequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY = _METADATA
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", list_of(("topic_id", _UUID), ("name", TEXT))),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _Request(Request[_RequestV10]):  # type: ignore[misc]
    API_KEY = _METADATA

    def __init__(self, topics: Sequence[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: type[_RequestV10]) -> _RequestV10:
        return request_struct_class([(_NO_ID, topic) for topic in self._topics], False, False, False)


async def topic_ids(admin: Admin, topics: Sequence[str]) -> list[str]:
    """Returns each topic's id. It is "" for one that is missing or forbidden, and for all before Kafka 2.8."""
    try:
        response = await admin.brokers.ask_any(_Request(topics))
    except NotImplementedError:
        return [""] * len(topics)
    ids = {name: _UUID.encode(topic_id).hex() for _, name, topic_id, *_ in response.topics if topic_id != _NO_ID}
    return [ids.get(topic, "") for topic in topics]
