"""Stores how far `resend` has come in a compacted topic beside the dead letters. A group's offsets would expire."""

from typing import Literal

import msgspec
from aiokafka import TopicPartition

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.group_offsets import committed_offsets
from riparian.stream_worker.kafka.topic_ids import topic_ids
from riparian.stream_worker.kafka.worker.outgoing import Message


class _Position(msgspec.Struct):
    """The value of a position record. Its key names a choice of codes and a partition of the dead letters."""

    schema: Literal[1]
    topic_id: str  # of the dead letters' topic
    offset: int  # of the first letter that hasn't been dealt with


def positions_name(letters_topic: str, codes: list[str]) -> str:
    """Returns the name of one choice of codes. It is also the transactional id."""
    return ".".join(["riparian.resend", letters_topic, *sorted(codes)])


class ResendPositions:
    """The positions of one choice of codes in the partitions of one topic of dead letters."""

    def __init__(self, topic: str, name: str, letters_id: str) -> None:
        self._topic = topic
        self._name = name
        self._letters_id = letters_id
        self._stored: dict[bytes, bytes] = {}

    @classmethod
    async def read(cls, cluster: Cluster, admin: clients.Admin, letters_topic: str, name: str) -> "ResendPositions":
        """Returns the stored positions. The last transaction under this name must have ended."""
        topic = f"{letters_topic}.riparian-resent"
        await topics.ensure_topic(admin, topic, 1, [{"cleanup.policy": "compact"}])
        if topics.may_delete(await topics.topic_config(admin, topic)):
            raise RiparianError(f"{topic} would forget which letters were sent. Set its cleanup.policy to compact.")
        (letters_id,) = await topic_ids(admin, [letters_topic])
        positions = cls(topic, name, letters_id)
        positions._stored = await _read_all(cluster, TopicPartition(topic, 0))
        return positions

    async def start(self, admin: clients.Admin, partition: TopicPartition, held: range) -> int:
        """Returns the first offset that is still to be sent, of those that a partition holds."""
        stored = self._stored.get(self._key(partition))
        if stored is None:
            # Earlier releases committed offsets to a group of this name. Kafka removes those with their topic.
            offset = (await committed_offsets(admin, self._name, [partition]))[partition].offset
            position = _Position(1, "", offset)
        else:
            position = self._decoded(stored)
        if position.topic_id and self._letters_id:
            was_replaced = position.topic_id != self._letters_id
        else:
            was_replaced = position.offset > held.stop
        return held.start if was_replaced else min(max(position.offset, held.start), held.stop)

    def record(self, partition: TopicPartition, offset: int) -> Message:
        """Returns the message which says that a partition's letters before `offset` have been dealt with."""
        value = msgspec.json.encode(_Position(1, self._letters_id, offset))
        return Message(self._topic, value, self._key(partition), 0, [])

    def _key(self, partition: TopicPartition) -> bytes:
        return f"{self._name}/{partition.partition}".encode()

    def _decoded(self, value: bytes) -> _Position:
        try:
            return msgspec.json.decode(value, type=_Position)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RiparianError(
                f"{self._topic} has a record that is no position of version 1 ({error}). Use the release that wrote it."
            ) from None


async def _read_all(cluster: Cluster, partition: TopicPartition) -> dict[bytes, bytes]:
    """Returns the last value of each key, once the transactions that are open now have ended.

    Another choice of codes may have one open, which hides every later record from a `read_committed` reader.
    """
    async with clients.consumer(cluster, isolation_level="read_uncommitted") as reader:
        written = await clients.whole_ranges(reader, [partition])
    try:
        return (await clients.read_compacted(cluster, [partition], written)).values
    except TimeoutError:
        raise Unreachable(
            f"{partition.topic} can't be read to its end. Another resend may have left a transaction open, which "
            "Kafka aborts after a minute. Try again then."
        ) from None
