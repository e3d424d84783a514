"""The real commands on real Apache Kafka."""

import json
from collections import Counter

import numpy as np

from support.commands import ROOT, json_lines, riparian, wait_until, write_lines
from support.pictures import write_video
from support.tiny import write_task


def events(count, keys=7, start=0):
    return [{"id": n, "key": f"k{n % keys}", "state": f"the card {n * 7919}"} for n in range(start, start + count)]


def essence(decisions):
    parts = ("key", "status", "answers", "window", "fingerprint")
    return {d["id"]: json.dumps([*map(d.get, parts), d.get("error", {}).get("code")]) for d in decisions}


def finish(topics, worker, count):
    wait_until(lambda: worker.decided() >= count)
    worker.stop()
    return topics.decisions()


def test_the_worker_answers_as_run_does_with_a_real_model(topics):
    task, path = ROOT / "examples/payments.toml", ROOT / "examples/payments.csv"
    expected = json_lines(riparian("run", task, path).stdout)
    topics.send(path, "--task", task)
    assert essence(finish(topics, topics.start_worker(task), len(expected))) == essence(expected)


def test_windows_bad_records_order_latency_and_metrics(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'window = { size = 3, expire = "1ms" }')
    path = write_lines(tmp_path / "events.jsonl", events(300))
    with path.open("ab") as file:
        file.write('keyless é\n{"broken\n\nkeyless too\n'.encode() + b"\xff\n" + b'{"state": null, "key": "k1"}\n')
    expected = json_lines(riparian("run", task, path, status=1).stdout)
    worker = topics.start_worker(task)
    worker.wait_for("waiting for the topic")
    assert "305 events" in topics.send(path, status=1).stderr
    wait_until(lambda: worker.decided() == 305)
    metrics = worker.metrics()
    decisions = finish(topics, worker, 305)

    assert len(decisions) == sum(topics.committed().values()) == 305
    assert essence(decisions) == essence(expected)
    assert len({decision["source"]["partition"] for decision in decisions}) > 1
    for key in {decision["key"] for decision in expected}:
        assert [d["id"] for d in decisions if d["key"] == key] == [d["id"] for d in expected if d["key"] == key]
    for decision in decisions:
        assert decision["message_key"] == (decision["key"] and decision["key"].encode())
        assert set(decision["latency"]) == {"queue_ms", "compute_ms", "total_ms", "end_to_end_ms", "batch_events"}
    assert metrics['riparian_events_total{status="error"}'] == 3
    assert metrics["riparian_computed_tokens_total"] == sum(d["usage"]["computed_tokens"] for d in decisions)

    watch = ["watch", "--brokers", topics.brokers, "--topic", topics.output]
    assert essence(json_lines(riparian(*watch, "--from-beginning", "--count", 305).stdout)) == essence(expected)
    assert "urgency" in riparian(*watch, "--count", 5, "--format", "table").stdout


def test_another_producers_records_use_kafkas_key_time_and_offset(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'window = { size = 3, expire = "1m" }')
    topics.send(write_lines(tmp_path / "none.jsonl", []), "--partitions", 1)
    now = 1_700_000_000_000
    values = [(b"a", now), (None, now), (b"b", now + 1), (b"c", now + 100_000)]
    topics.produce(*({"value": value, "key": b"k\xff", "timestamp_ms": time} for value, time in values))
    decisions = finish(topics, topics.start_worker(task), 4)
    assert [(d["id"], d["key"], d["status"]) for d in decisions[:2]] == [
        ("0:0", "k\\xff", "ok"),
        ("0:1", "k\\xff", "error"),
    ]
    assert [decision["window"]["last"] for decision in decisions[2:]] == [1, 0]


def test_a_record_too_large_for_the_topic_still_gets_a_decision(topics, tmp_path, task_file):
    path = write_lines(tmp_path / "events.jsonl", [{"state": "a"}, {"id": "big", "state": "x" * 2**21}, {"state": "b"}])
    assert "max.message.bytes" in topics.send(path, status=1).stderr
    decisions = finish(topics, topics.start_worker(task_file), 3)
    assert [(d["id"], d["status"]) for d in decisions] == [("1", "ok"), ("big", "error"), ("3", "ok")]


def test_sigterm_loses_nothing_and_repeats_nothing(topics, tmp_path, task_file):
    topics.send(write_lines(tmp_path / "events.jsonl", events(3000)))
    done = len(finish(topics, topics.start_worker(task_file, "--isa", "portable"), 20))
    assert done == sum(topics.committed().values()) < 3000
    decisions = finish(topics, topics.start_worker(task_file), 3000 - done)
    assert Counter(decision["id"] for decision in decisions) == Counter(map(str, range(3000)))


def test_a_killed_worker_has_committed_only_what_it_published(topics, tmp_path, task_file):
    topics.send(write_lines(tmp_path / "events.jsonl", events(3000)))
    worker = topics.start_worker(task_file, "--isa", "portable")
    wait_until(lambda: worker.decided() > 50 and topics.committed())
    worker.kill()
    published = {(d["source"]["partition"], d["source"]["offset"]) for d in topics.decisions()}
    assert {(part, offset) for part, end in topics.committed().items() for offset in range(end)} <= published
    assert len(published) < 3000
    topics.start_worker(task_file)
    wait_until(lambda: sum(topics.committed().values()) == 3000)
    assert {decision["id"] for decision in topics.decisions()} == set(map(str, range(3000)))


def test_a_second_worker_shares_the_load_and_kept_partitions_keep_their_windows(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }")
    topics.send(write_lines(tmp_path / "first.jsonl", events(400, keys=20)))
    first = topics.start_worker(task, "--isa", "portable")
    wait_until(first.decided)
    second = topics.start_worker(task)
    kept = json.loads(first.wait_for(r"partitions (\[\d, \d\])").group(1))
    topics.send(write_lines(tmp_path / "second.jsonl", events(40, keys=20, start=400)))
    wait_until(lambda: sum(topics.committed().values()) == 440)
    assert second.decided() > 0
    decisions = topics.decisions()
    assert Counter(decision["id"] for decision in decisions) == Counter(map(str, range(440)))
    assert all(d["window"]["last"] == int(d["id"]) // 20 for d in decisions if d["source"]["partition"] in kept)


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
    decisions = finish(topics, topics.start_worker(task), 3)
    assert essence(decisions) == essence(expected)
    assert [decision["frame"] for decision in decisions] == [{"seconds": 0}, {"seconds": 1}, {"seconds": 9}]
