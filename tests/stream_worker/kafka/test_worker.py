"""The real commands on real Apache Kafka."""

import json

import numpy as np
import pytest

from support.commands import ROOT, json_lines, riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, essence, events
from support.tiny import write_task
from support.videos import write_video


def test_the_worker_answers_as_run_does_with_a_real_model(topics):
    task, path = ROOT / "examples/payments.toml", ROOT / "examples/payments.csv"
    expected = json_lines(riparian("run", task, path).stdout)
    topics.send(path, "--task", task)
    assert essence(topics.finish(topics.start_worker(task), len(expected))) == essence(expected)


def test_windows_bad_records_order_latency_and_metrics(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'window = { size = 3, expire = "1ms" }')
    path = write_lines(tmp_path / "events.jsonl", events(300))
    with path.open("ab") as file:
        file.write('keyless é\n{"broken\n\nkeyless too\n'.encode() + b"a\0b\n" + b'{"state": null, "key": "k1"}\n')
    expected = json_lines(riparian("run", task, path, status=1).stdout)
    worker = topics.start_worker(task)
    worker.wait_for("waiting for the topic")
    assert "305 events" in topics.send(path, status=1).stderr
    wait_until(lambda: worker.decided() == 305)
    metrics = worker.metrics()
    decisions = topics.finish(worker, 305)

    assert len(decisions) == sum(topics.committed().values()) == 305
    assert essence(decisions) == essence(expected)
    assert len({decision["source"]["partition"] for decision in decisions}) > 1
    for key in {decision["key"] for decision in expected}:
        assert [d["id"] for d in decisions if d["key"] == key] == [d["id"] for d in expected if d["key"] == key]
    for decision in decisions:
        assert decision["message_key"] == (decision["key"] and decision["key"].encode())
        assert set(decision["latency"]) == {"queue_ms", "compute_ms", "total_ms", "end_to_end_ms", "batch_events"}
    assert metrics['riparian_events_total{status="error"}'] == 3
    assert metrics['riparian_errors_total{code="invalid_json"}'] == 1
    assert sum(value for name, value in metrics.items() if name.startswith("riparian_answers_total")) == 3 * 302
    assert "the card" not in worker.log.read_text()
    assert metrics["riparian_computed_tokens_total"] == sum(d["usage"]["computed_tokens"] for d in decisions)

    watch = ["watch", "--brokers", topics.brokers, "--topic", topics.output]
    assert essence(json_lines(riparian(*watch, "--from-beginning", "--count", 305).stdout)) == essence(expected)
    assert "urgency" in riparian(*watch, "--count", 5, "--format", "table").stdout


def test_another_producers_records_use_kafkas_key_time_and_offset(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'window = { size = 3, expire = "1m" }')
    topics.create(topics.input)
    now = 1_700_000_000_000
    values = [(b"a", now), (None, now), (b"b", now + 1), (b"c", now + 100_000)]
    topics.produce(*({"value": value, "key": b"k\xff", "timestamp_ms": time} for value, time in values))
    decisions = topics.finish(topics.start_worker(task), 4)
    assert [(d["id"], d["key"], d["status"]) for d in decisions[:2]] == [
        ("0:0", "k\\xff", "ok"),
        ("0:1", "k\\xff", "error"),
    ]
    assert [decision["window"]["last"] for decision in decisions[2:]] == [1, 0]


def test_a_record_too_large_for_the_topic_still_gets_a_decision(topics, tmp_path, task_file):
    path = write_lines(tmp_path / "events.jsonl", [{"state": "a"}, {"id": "big", "state": "x" * 2**21}, {"state": "b"}])
    assert "max.message.bytes" in topics.send(path, status=1).stderr
    decisions = topics.finish(topics.start_worker(task_file), 3)
    assert [(d["id"], d["status"]) for d in decisions] == [("1", "ok"), ("big", "error"), ("3", "ok")]


each_delivery = pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])


@each_delivery
def test_sigterm_loses_nothing_repeats_nothing_and_keeps_windows(topics, tmp_path, model, delivery):
    task, path = write_task(tmp_path / "task.toml", model, "window = { size = 2 }"), tmp_path / "events.jsonl"
    topics.send(write_lines(path, events(1000)))
    topics.finish(topics.start_worker(task, "--delivery", delivery, fault="slow=0.2"), 20)
    done = sum(topics.committed().values())
    assert done < 1000
    assert_as_run_gives(topics.finish(topics.start_worker(task, "--delivery", delivery), 1000 - done, 1000), task, path)


def test_at_least_once_repeats_only_the_same_answers_after_a_kill(topics, tmp_path, model):
    task, path = write_task(tmp_path / "task.toml", model, "window = { size = 2 }"), tmp_path / "events.jsonl"
    topics.send(write_lines(path, events(1000)))
    worker = topics.start_worker(task, "--delivery", "at-least-once", fault="slow=0.05")
    wait_until(lambda: worker.decided() > 50)
    worker.kill()
    topics.start_worker(task, "--delivery", "at-least-once")
    wait_until(lambda: sum(topics.committed().values()) == 1000)
    expected = essence(json_lines(riparian("run", task, path).stdout))
    assert {pair for decision in topics.decisions() for pair in essence([decision]).items()} == expected.items()


@each_delivery
def test_a_second_worker_shares_the_load_and_windows_move_with_partitions(topics, tmp_path, model, delivery):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }")
    topics.send(write_lines(tmp_path / "first.jsonl", events(400, keys=20)))
    first = topics.start_worker(task, "--delivery", delivery, fault="slow=0.05")
    wait_until(first.decided)
    second = topics.start_worker(task, "--delivery", delivery)
    first.wait_for(r"partitions (\[\d, \d\])")
    topics.send(write_lines(tmp_path / "second.jsonl", events(40, keys=20, start=400)))
    wait_until(lambda: sum(topics.committed().values()) == 440 and second.decided())
    assert_as_run_gives(topics.decisions(count=440), task, write_lines(tmp_path / "all.jsonl", events(440, keys=20)))


def test_state_holds_only_whats_in_a_window_and_an_operators_rewind_clears_it(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2, max_keys = 2 }")
    topics.send(write_lines(tmp_path / "events.jsonl", events(3, keys=3) + events(6, keys=1)), "--partitions", 1)
    first = topics.finish(topics.start_worker(task), 9)
    state = {message.key: message.value for message in topics.messages(f"{topics.group}.{topics.input}.state")}
    assert sorted(json.loads(key)[2:] for key, value in state.items() if value) == [["k0", 4], ["k0", 5], ["k2", 0]]

    topics.set_offset(0)
    again = topics.finish(topics.start_worker(task), 9, 18)[9:]
    assert [(d["window"], d["answers"]) for d in again] == [(d["window"], d["answers"]) for d in first]


def test_a_video_gets_the_answers_that_run_gives(topics, tmp_path, vision_model):
    """Its frames are 4K noise, which no format compresses, and its own timestamps expire a window."""
    task = write_task(tmp_path / "task.toml", vision_model, 'window = { size = 2, expire = "3s" }')
    frames = [
        np.random.default_rng(n).integers(0, 256, (216, 384, 3), np.uint8).repeat(10, 0).repeat(10, 1) for n in range(4)
    ]
    path = write_video(tmp_path / "camera.mkv", frames, seconds=[0, 0.5, 1, 9])
    options = ["--fps", 1, "--key", "gate"]
    expected = json_lines(riparian("run", task, path, *options).stdout)
    assert [(d["id"], d["key"], d["window"]["last"]) for d in expected] == [
        ("0", "gate", 0),
        ("2", "gate", 1),
        ("3", "gate", 0),
    ]
    topics.send(path, *options)
    decisions = topics.finish(topics.start_worker(task), 3)
    assert essence(decisions) == essence(expected)
    assert [decision["frame"] for decision in decisions] == [{"seconds": 0}, {"seconds": 1}, {"seconds": 9}]


def test_a_decision_goes_to_the_partition_that_kafkas_own_producer_would_choose(topics, task_file):
    topics.create(topics.input, 7)
    topics.produce(*({"key": f"key {number}".encode(), "value": b"x"} for number in range(50)))
    topics.finish(topics.start_worker(task_file), 50)
    chosen = {message.key: message.partition for message in topics.messages(topics.input)}
    assert {message.key: message.partition for message in topics.messages(topics.output)} == chosen
