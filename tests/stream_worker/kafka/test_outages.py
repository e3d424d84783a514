"""A broker that goes away under a running worker. These tests need one of their own."""

import shutil

import pytest

from support.commands import skip_or_fail, wait_until, write_lines
from support.kafka import LocalKafka, Topics


@pytest.fixture
def kafka(tmp_path):
    if not (shutil.which("java") and shutil.which("mvn")):
        skip_or_fail("needs Java 17 and Maven")
    with LocalKafka(tmp_path / "kafka") as kafka:
        yield kafka


def test_a_busy_worker_waits_out_a_long_outage(kafka, tmp_path, task_file):
    with Topics(kafka.brokers, tmp_path) as topics:
        topics.send(write_lines(tmp_path / "events.jsonl", [{"state": f"n{n}"} for n in range(15_000)]))
        worker = topics.start_worker(task_file, "--max-batch-tokens", 4096)
        wait_until(worker.decided)
        kafka.kill()
        worker.wait_for("waiting for the broker to take decisions")
        kafka.start()
        wait_until(lambda: worker.decided() >= 15_000)
        assert {decision["id"] for decision in topics.decisions()} == {str(n + 1) for n in range(15_000)}


def test_a_log_that_starts_again_from_0_loses_no_event(kafka, tmp_path, task_file):
    with Topics(kafka.brokers, tmp_path) as topics:
        topics.send(write_lines(tmp_path / "old.jsonl", [{"state": "old"}] * 6), "--partitions", 1)
        worker = topics.start_worker(task_file)
        wait_until(lambda: worker.decided() and topics.committed() == {0: 6})
        kafka.kill()
        kafka.data = tmp_path / "empty"
        kafka.start()
        topics.send(write_lines(tmp_path / "new.jsonl", [{"id": f"new{n}", "state": "x"} for n in range(9)]))
        wait_until(lambda: worker.decided() >= 15)
        assert {decision["id"] for decision in topics.decisions()} == {f"new{n}" for n in range(9)}
