"""A fetch in which one batch is damaged, at any of its bytes."""

import json

import pytest
from aiokafka import TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from riparian.stream_worker.kafka import batches

CHECKED_FROM = 17  # A batch's CRC, and all that it covers.


def batch_at(offset):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for delta in range(3):
        builder.append(delta, 0, None, b"value", [])
    return bytearray(offset.to_bytes(8) + builder.build()[8:])


def read(log):
    """Reads a log of batches of three records as a consumer would, with as many fetches as that takes."""
    messages = []
    position = 0
    while position < 3 * len(log):
        records = MemoryRecords(b"".join(log[position // 3 :]))
        reader = batches._BatchReader(TopicPartition("in", 0), records, [], position, None, None, True, 1)
        messages += reader
        assert position < reader.next_fetch_offset <= 3 * len(log)
        position = reader.next_fetch_offset
    return messages


def damaged(offset, position, bit):
    batch = batch_at(offset)
    batch[position] ^= 1 << bit
    return batch


@pytest.mark.parametrize("bit", range(8))
def test_no_flipped_bit_hides_an_offset(bit):
    for position in range(CHECKED_FROM, len(batch_at(3))):
        messages = read([batch_at(0), damaged(3, position, bit), batch_at(6)])
        assert [message.offset for message in messages] == [0, 1, 2, 5, 6, 7, 8]
        assert "the offsets 3 to 5 can't be read" in json.loads(messages[3].headers[0][1])["message"]

        messages = read([batch_at(0), damaged(3, position, bit)])
        assert [message.offset for message in messages] == [0, 1, 2, 3, 4, 5]
        assert all(isinstance(message, batches.UnreadableBatch) for message in messages[3:])


def test_a_range_that_ends_within_a_damaged_batch_keeps_its_error():
    messages = read([batch_at(0), damaged(3, CHECKED_FROM, 0), batch_at(6)])
    assert [message.offset for message in batches.before(3, messages)] == [0, 1, 2]
    assert [message.offset for message in batches.before(5, messages)] == [0, 1, 2, 4]
