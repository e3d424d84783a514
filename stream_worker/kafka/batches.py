"""Reads fetched record batches, in place of aiokafka's reader, which raises for ever at one that it can't parse."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from msgspec.structs import replace

from riparian.schemas.decision import Failure
from riparian.stream_worker.kafka.wire import FAILURE_HEADER, KafkaMessage


class UnreadableBatch(KafkaMessage):
    """Stands for the records that a batch didn't give up. Its offset is their last, and a header has the cause."""

    first_offset: int


def before(stop: int, messages: Iterable[Any]) -> Iterator[Any]:
    """Yields the messages before an offset. An unreadable batch that reaches past it is cut to end there."""
    for message in messages:
        if message.offset < stop:
            yield message
        elif isinstance(message, UnreadableBatch) and message.first_offset < stop:
            yield replace(message, offset=stop - 1)


class _BatchReader(fetcher.PartitionRecords):  # type: ignore[misc]
    """Yields one partition's committed records from a fetch."""

    next_fetch_offset: int

    def __iter__(self) -> Iterator[Any]:
        messages: Iterator[Any] = self._records_iterator
        return messages  # aiokafka's own `__next__` would cost a call for each message.

    def _unpack_records(self) -> Iterator[Any]:
        while self._records.has_next():
            batch = self._next_sound_batch()
            if batch is None:
                # Its own header can't be believed, so only the next batch can say where it ends.
                following = self._next_sound_batch()
                end = max(self.next_fetch_offset + 1, getattr(following, "base_offset", 0))
                yield from self._stand_in(self.next_fetch_offset, end, "its checksum is wrong")
                return  # It may have been a marker. The next fetch says afresh which transactions were aborted.
            if self._holds_committed_records(batch):
                yield from self._records_of(batch)
            self.next_fetch_offset = max(self.next_fetch_offset, batch.next_offset)

    def _next_sound_batch(self) -> Any:
        """Returns the next batch, or None if there is none or it is damaged."""
        try:
            batch = self._records.next_batch()
        except CorruptRecordException:
            return None
        return batch if batch is not None and batch.validate_crc() else None

    def _holds_committed_records(self, batch: Any) -> bool:
        if batch.producer_id is None:  # It is of a format from before transactions.
            return True
        self._consume_aborted_up_to(batch.base_offset)
        if batch.is_control_batch:
            # Any marker ends its producer's transaction, so it needn't be read. Compaction may have emptied it.
            self._aborted_producers.discard(batch.producer_id)
            return False
        return not (batch.is_transactional and batch.producer_id in self._aborted_producers)

    def _records_of(self, batch: Any) -> Iterator[Any]:
        first = getattr(batch, "base_offset", 0)
        topic, partition = self._tp
        try:
            for record in batch:
                offset = record.offset
                if offset >= self.next_fetch_offset:
                    headers = tuple(record.headers)
                    message = KafkaMessage(
                        topic, partition, offset, record.timestamp, record.key, record.value, headers
                    )
                    self.next_fetch_offset = offset + 1
                    yield message
        except UnicodeDecodeError:
            yield from self._stand_in(first, batch.next_offset, "a header's name is not UTF-8")
        except MemoryError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            yield from self._stand_in(first, batch.next_offset, type(error).__name__)

    def _stand_in(self, first: int, end: int, cause: str) -> Iterator[UnreadableBatch]:
        first = max(self.next_fetch_offset, first)
        last = end - 1
        if first > last:
            return
        self.next_fetch_offset = last + 1
        failure = Failure("invalid_record", f"the batch with the offsets {first} to {last} can't be read: {cause}")
        yield UnreadableBatch(
            topic=self._tp.topic,
            partition=self._tp.partition,
            offset=last,
            timestamp=None,
            key=None,
            value=b"",
            headers=((FAILURE_HEADER, msgspec.json.encode(failure)),),
            first_offset=first,
        )


def install() -> None:
    """Makes every consumer of this process use this reader. aiokafka has no setting for it."""
    fetcher.PartitionRecords = _BatchReader
