"""A broker that goes away under a running worker. It needs one of its own."""

from support.commands import wait_until, write_lines
from support.kafka import Topics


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
        assert {decision["id"] for decision in topics.decisions(count=9)} == {f"new{n}" for n in range(9)}
