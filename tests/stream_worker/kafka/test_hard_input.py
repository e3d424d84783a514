"""Records, logs and engines that try to stall a partition."""

import json
import time

from support.commands import riparian, wait_until
from support.tiny import write_task


def test_gaps_tombstones_and_every_compression_lose_no_neighbour(topics, task_file):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
    topics.create(topics.input, **config)

    def produce(name, **options):
        topics.produce(*({"key": f"{name}{n}".encode(), "value": b"the card " * 30} for n in range(3)), **options)

    produce("same")
    produce("same")
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        time.sleep(0.15)  # a new segment, which lets the cleaner at the last
        produce(codec, compression_type=codec)
    wait_until(lambda: len(topics.messages(topics.input)) == 15)
    produce("aborted", transactional_id=topics.input, aborts=True)
    produce("committed", transactional_id=topics.input)
    topics.produce({"key": b"tombstone", "value": None}, {"key": b"broken", "value": b"{\xff"})
    produce("last")
    worker = topics.start_worker(task_file)
    wait_until(lambda: worker.decided() == 23 and any(k.startswith("riparian_lag") for k in worker.metrics()))
    wait_until(lambda: sum(value for name, value in worker.metrics().items() if name.startswith("riparian_lag")) == 0)
    kinds = [(d["key"].rstrip("012"), d["status"]) for d in topics.finish(worker, 23)]
    good = [(name, "ok") for name in ("same", "gzip", "snappy", "lz4", "zstd", "committed") for _ in range(3)]
    assert kinds == [*good, ("tombstone", "error"), ("broken", "error"), *[("last", "ok")] * 3]


def test_a_batch_slower_than_the_group_timeout_causes_no_rebalance_but_fails_the_probe(topics, task_file):
    topics.create(topics.input)
    worker = topics.start_worker(task_file, "--group-timeout", 2, "--stuck-seconds", 1, fault="slow=5")
    assert worker.get("/readyz")[0] == 503 or "ready" in worker.log.read_text()
    worker.wait_for("ready")
    assert worker.get("/readyz")[0] == worker.get("/healthz")[0] == 200
    topics.produce({"value": b"x"})
    wait_until(lambda: worker.get("/healthz")[0] == 503)
    wait_until(worker.decided)
    assert worker.get("/healthz")[0] == 200
    assert worker.metrics()["riparian_partition_restarts_total"] == 0
    assert sum(line["message"].startswith("ready") for line in worker.lines()) == 1


def test_dead_letters_keep_all_and_are_sent_again_once(topics, tmp_path, model):
    letters = f"{topics.output}.dead-letters"
    topics.create(topics.input)
    topics.create(letters, **{"max.message.bytes": "5000"})
    headers = [("traceparent", b"00-abc-def-01"), ("mine", b"\xff")]
    topics.produce({"value": b"x" * 600, "key": b"k", "headers": headers}, {"value": b"y" * 9000}, {"value": b"fine"})
    task = write_task(tmp_path / "task.toml", model)
    worker = topics.start_worker(task)
    assert [decision["status"] for decision in topics.finish(worker, 3)] == ["error", "error", "ok"]
    assert topics.messages(topics.output)[0].headers == (headers[0],)
    whole, pointer = topics.messages(letters)
    assert (whole.key, whole.value, list(whole.headers[:2])) == (b"k", b"x" * 600, headers)
    facts = [json.loads(letter.headers[-1][1]) for letter in (whole, pointer)]
    assert [(f["error"]["code"], f["source"]["offset"], f["is_pointer"]) for f in facts] == [
        ("overflow", 0, False),
        ("overflow", 1, True),
    ]

    resend = ["resend", "--brokers", topics.brokers, "--topic", letters]
    assert "sent 0 " in riparian(*resend, "--code", "empty").stderr
    assert ["sent 2 " in riparian(*resend).stderr, "sent 0 " in riparian(*resend).stderr] == [True, True]
    again = topics.finish(
        topics.start_worker(write_task(task, model, 'overflow = "truncate"'), "--deadline", "1s"), 2, 5
    )[3:]
    assert [(decision["id"], decision["status"]) for decision in again] == [("0:0", "ok"), ("0:1", "ok")]


def test_a_decision_too_large_for_its_topic_becomes_an_error(topics, tmp_path, model):
    topics.create(topics.input)
    topics.create(topics.output, **{"max.message.bytes": "900", "cleanup.policy": "compact"})
    topics.produce({"value": b"x"})
    (decision,) = topics.finish(topics.start_worker(write_task(tmp_path / "task.toml", model)), 1)
    assert decision["error"]["code"] == "too_large"


def test_an_event_that_kills_the_process_is_no_crash_loop(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }")
    topics.create(topics.input)
    topics.produce(*({"value": value} for value in (b"a", b"poison", b"b")))
    for _ in range(10):  # it takes six, unless a rebalance comes between
        worker = topics.start_worker(task, "--group-timeout", 1, fault="crash")
        wait_until(lambda worker=worker: worker.poll() or topics.committed() == {0: 3})
        if not worker.poll():
            break
    decisions = topics.decisions(count=3)
    assert [(d["status"], d["window"]["last"]) for d in decisions] == [("ok", 0), ("error", 1), ("ok", 2)]
    assert decisions[1]["error"]["code"] == "engine_failure"
