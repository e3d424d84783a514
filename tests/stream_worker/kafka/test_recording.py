"""Recordings of real workers."""

from support.commands import riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, essence, events
from support.tiny import write_task


def record(topics, task, path, *flags, status=0):
    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    return riparian("record", task, *route, "-o", path, "--force", *flags, status=status).stderr


def test_two_workers_with_a_kill_replay_whole_and_from_mid_window(topics, tmp_path, model):
    task, path = write_task(tmp_path / "task.toml", model, "window = { size = 3 }"), tmp_path / "stream.rec"
    topics.create(topics.input, 4)
    workers = [topics.start_worker(task, fault="slow=0.1") for _ in range(2)]
    for worker in workers:
        worker.wait_for(r"partitions \[\d, \d\]")
    topics.send(write_lines(tmp_path / "events.jsonl", events(300, keys=11)))
    wait_until(workers[0].decided)
    workers[0].kill()
    assert sum(topics.committed().values()) < 300
    decisions = topics.decisions(count=300)
    committed, rebalances = topics.committed(), workers[1].log.read_text().count("ready")

    assert record(topics, task, path) == "recorded 300 events\n"
    assert "300 decisions agree byte for byte and 0 differ" in riparian("replay", path).stdout
    inside = sum(17 <= decision["source"]["offset"] < 40 for decision in decisions)
    assert "for context" in record(topics, task, path, "--from", 17, "--to", 40)
    assert f"\n{inside} decisions agree byte for byte and 0 differ" in riparian("replay", path, "--vary").stdout
    assert (topics.committed(), workers[1].log.read_text().count("ready")) == (committed, rebalances)


def test_a_fitted_task_runs_in_the_worker(topics, tmp_path, task_file):
    labelled = [event | {"labels": {"upset": event["id"] < 10}} for event in events(20)]
    path, task = write_lines(tmp_path / "events.jsonl", labelled), tmp_path / "fitted.toml"
    riparian("fit", task_file, path, "-o", task)
    topics.send(path)
    assert_as_run_gives(topics.finish(topics.start_worker(task), 20), task, path)
    record(topics, task, tmp_path / "stream.rec")
    assert riparian("replay", tmp_path / "stream.rec").stdout.startswith("20 decisions agree")


def test_times_changed_tasks_and_sending_again(topics, tmp_path, model):
    tasks = [write_task(tmp_path / f"{n}.toml", model, f"version = {n}\nwindow = {{ size = 2 }}") for n in (1, 2)]
    path, nine = tmp_path / "stream.rec", 1767603600_000  # 2026-01-05T09:00Z
    topics.create(topics.input)
    for number, task in enumerate(tasks):
        numbers = range(5 * number, 5 * number + 5)
        topics.produce(*({"value": b"event %d" % n, "timestamp_ms": nine + 1000 * n} for n in numbers))
        decisions = topics.finish(topics.start_worker(task), 5, numbers.stop)
    topics.produce({"topic": f"{topics.output}.riparian-tasks", "key": f"{decisions[-1]['fingerprint']}/".encode()})
    assert "version 2, with the fingerprint" in record(topics, tasks[0], path, status=2)
    summary = record(topics, tasks[0], path, "--also", tasks[1], "--from", "2026-01-05T09:00:03Z")
    assert summary == "recorded 7 events, and 1 for context\n"
    assert riparian("replay", path).stdout.startswith("7 decisions agree")

    record(topics, tasks[0], path, "--to", "0:5")
    topics.input, topics.output = f"{topics.input}.again", f"{topics.output}.again"
    topics.send(path, "--speed", 4)
    times = [message.timestamp for message in topics.messages(topics.input)]
    assert times[-1] - times[0] >= 500  # of a second, less what connecting takes from the first
    assert essence(topics.finish(topics.start_worker(tasks[0]), 5)) == essence(decisions[:5])


def test_a_recording_that_is_sent_again_keeps_the_times_that_expire_used(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'window = { size = 4, expire = "10m" }')
    topics.create(topics.input)
    topics.produce(*({"value": b"event %d" % n, "timestamp_ms": 1767603600_000 + 3_600_000 * n} for n in range(4)))
    live = topics.finish(topics.start_worker(task), 4)
    record(topics, task, tmp_path / "stream.rec")
    topics.input, topics.output = f"{topics.input}.again", f"{topics.output}.again"
    topics.send(tmp_path / "stream.rec")
    again = topics.finish(topics.start_worker(task), 4)
    assert [decision["window"]["last"] for decision in again] == [0, 0, 0, 0]
    assert essence(again) == essence(live)


def test_a_binary_key_stays_its_bytes_in_a_decision_and_through_a_recording(topics, tmp_path, task_file):
    def places(topic):
        return {message.key: message.partition for message in topics.messages(topic)}

    keys = [number.to_bytes(8) for number in (7, *range(200, 206))] + [b"\0\0\0\0\x01\x90\x03", b"text"]
    topics.create(topics.input, 4)
    topics.produce(*({"key": key, "value": b"the card"} for key in keys[2:]))
    topics.produce(*({"key": key, "value": b'{"key": %d, "state": "x"}' % int.from_bytes(key)} for key in keys[:2]))
    topics.finish(topics.start_worker(task_file), len(keys))
    assert places(topics.output) == places(topics.input)
    record(topics, task_file, tmp_path / "stream.rec")
    first_places, topics.input = places(topics.input), f"{topics.input}.again"
    topics.send(tmp_path / "stream.rec")
    assert places(topics.input) == first_places
