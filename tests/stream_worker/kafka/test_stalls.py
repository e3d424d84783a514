"""Topics and batches that could hold up a partition for ever, and how one that is held up shows."""

import asyncio
import json
import time

from aiokafka import AIOKafkaProducer
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from riparian.stream_worker.kafka import batches
from support.brokers import ask
from support.commands import riparian, wait_until, write_lines
from support.kafka import Topics, events
from support.tiny import write_task

CRC = slice(17, 21)  # in a record batch. It covers all that follows it.


def test_a_backlog_passes_through_topics_that_take_only_small_messages(topics, tmp_path, model):
    small = {"max.message.bytes": "4000"}
    for topic in (topics.input, topics.output, f"{topics.output}.dead-letters"):
        topics.create(topic, **small)
    too_long = [{"id": f"long{number}", "state": "x" * 600} for number in range(30)]
    topics.send(write_lines(tmp_path / "events.jsonl", events(300) + too_long))
    worker = topics.start_worker(write_task(tmp_path / "task.toml", model))
    assert [decision["status"] for decision in topics.finish(worker, 330)] == ["ok"] * 300 + ["error"] * 30
    resent = riparian("resend", "--brokers", topics.brokers, "--topic", f"{topics.output}.dead-letters")
    assert "sent 30 " in resent.stderr


def test_a_marker_that_compaction_has_emptied_is_passed(topics, task_file, monkeypatch):
    # An earlier test may have installed Riparian's reader in this process. The plain client needs aiokafka's own.
    monkeypatch.setattr(fetcher, "PartitionRecords", batches._BatchReader.__base__)
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "0"}
    topics.create(topics.input, **{"cleanup.policy": "compact"} | eager)

    async def fence_an_open_transaction():
        """Leaves a marker with a new epoch. The cleaner empties that one, and keeps it."""
        first, second = (
            AIOKafkaProducer(bootstrap_servers=topics.brokers, transactional_id=topics.input) for _ in range(2)
        )
        async with first:
            await first.begin_transaction()
            await first.send_and_wait(topics.input, b"aborted", b"a")
            async with second:
                pass

    asyncio.run(fence_an_open_transaction())

    def stops_a_plain_client():
        topics.produce({"key": b"a", "value": b"again"})
        time.sleep(0.2)
        try:
            topics.messages(topics.input)
        except KafkaError as error:
            return "Control batch did not contain any records" in str(error)
        return False

    wait_until(stops_a_plain_client)
    topics.produce({"key": b"last", "value": b"x"})
    worker = topics.start_worker(task_file)
    wait_until(lambda: worker.decided() and topics.decisions()[-1:] and topics.decisions()[-1]["key"] == "last")
    worker.stop()
    assert {decision["status"] for decision in topics.decisions()} == {"ok"}


def batch_of(values, header_name=b"name"):
    """Returns a record batch whose second record has a header with this name, of four bytes."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for offset, value in enumerate(values):
        builder.append(offset, None, None, value, [("name", b"")] if offset == 1 else [])
    batch = bytearray(builder.build().replace(b"name", header_name))
    batch[CRC] = calc_crc32c(bytes(batch[CRC.stop :])).to_bytes(4)
    return bytes(batch)


def test_a_batch_that_cannot_be_parsed_gets_one_error_for_its_range(java, local_broker, tmp_path, task_file):
    with Topics(local_broker.brokers, tmp_path) as topics:
        topics.create(topics.input)
        topics.produce({"value": b"first"})
        for batch in (batch_of([b"a", b"b", b"c"], b"\xff\xfe\xfd\xfc"), batch_of([b"rotting", b"e"])):
            ask(local_broker.brokers, ProduceRequest(None, -1, 10_000, [(topics.input, [(0, batch)])]))
        topics.produce({"value": b"last"})
        (segment,) = (local_broker.data / "log" / f"{topics.input}-0").glob("*.log")
        with segment.open("r+b") as file:
            file.seek(segment.read_bytes().index(b"rotting"))
            file.write(b"R")

        decisions = topics.finish(topics.start_worker(task_file), 5)
        assert [decision["source"]["offset"] for decision in decisions] == [0, 1, 3, 5, 6]
        assert [decision["status"] for decision in decisions] == ["ok", "ok", "error", "error", "ok"]
        assert "the offsets 2 to 3 can't be read: a header's name is not UTF-8" in decisions[2]["error"]["message"]
        assert "the offsets 4 to 5 can't be read: its checksum is wrong" in decisions[3]["error"]["message"]
        letters = topics.messages(f"{topics.output}.dead-letters")
        assert [json.loads(letter.headers[-1][1])["source"]["offset"] for letter in letters] == [3, 5]


def test_an_open_transaction_upstream_shows_as_a_stall(topics, task_file):
    topics.create(topics.input)
    worker = topics.start_worker(task_file, "--stuck-seconds", 3)

    async def hold_a_transaction_open():
        options = {"transactional_id": topics.input, "transaction_timeout_ms": 300_000}
        async with AIOKafkaProducer(bootstrap_servers=topics.brokers, **options) as producer, producer.transaction():
            await producer.send_and_wait(topics.input, b"held")
            await asyncio.to_thread(worker.wait_for, "it waits for an open transaction on its input to end")

    asyncio.run(hold_a_transaction_open())
    assert len(topics.finish(worker, 1)) == 1


def test_a_partition_that_commits_nothing_shows_with_its_cause(kafka, tmp_path, task_file):
    with Topics(kafka.brokers, tmp_path) as topics:
        topics.create(topics.input)
        topics.produce({"value": b"a"})
        worker = topics.start_worker(task_file, "--stuck-seconds", 3)
        metric = f'riparian_stalled_seconds{{partition="0",topic="{topics.input}"}}'
        wait_until(lambda: worker.decided() and worker.metrics().get(metric, 1) < 1)

        kafka.freeze()
        worker.wait_for(r"partition 0, has committed nothing for \d+ s: it waits for (its leader|a rebalance)")
        assert worker.metrics()[metric] > 3
        kafka.thaw()
        wait_until(lambda: worker.metrics().get(metric, 1) < 1)

        # Not even an error decision fits this output.
        topics.delete(topics.output)
        topics.create(topics.output, **{"max.message.bytes": "100"})
        topics.produce({"value": b"b"})
        worker.wait_for(r"has committed nothing for \d+ s: .* last failed with: .*MessageSizeTooLargeError")
        assert worker.metrics()[metric] > 3
