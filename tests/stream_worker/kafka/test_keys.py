"""A key's state is whole in its partition, and is removed or counted when it must go."""

import json

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from support.commands import riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, events
from support.payments import NINE_S
from support.tiny import write_task

COUNTED = 'facts.all = { op = "count" }\n'


def stored_keys(topics):
    values = {message.key: message.value for message in topics.messages(f"{topics.group}.{topics.input}.state")}
    return [json.loads(key) for key, value in values.items() if value is not None]


def test_a_message_without_a_key_is_an_error_that_resend_fixes(topics, tmp_path, model):
    topics.create(topics.input, 3)
    values = [json.dumps(event).encode() for event in events(3, keys=1)]
    keys = [None, None, b"2"]  # The last is its event's id.
    topics.produce(*({"value": value, "key": keys[number], "partition": number} for number, value in enumerate(values)))
    topics.produce({"value": b"a line that has no key", "partition": 0})
    worker = topics.start_worker(write_task(tmp_path / "task.toml", model, COUNTED))
    by_id = {decision["id"]: decision for decision in topics.decisions(count=4)}
    assert by_id.pop("0:1")["facts"] == {"all": 1}
    assert {decision["error"]["code"] for decision in by_id.values()} == {"unkeyed_message"}
    assert 'key each message by "key"' in by_id["0"]["error"]["message"]

    riparian("resend", "--brokers", topics.brokers, "--topic", f"{topics.output}.dead-letters")
    decisions = topics.finish(worker, 7)
    assert sorted(d["facts"]["all"] for d in decisions if d["key"] == "k0" and d["status"] == "ok") == [1, 2, 3]


def test_a_message_needs_no_key_for_a_task_without_state(topics, task_file):
    topics.create(topics.input, 2)
    topics.produce(*({"value": json.dumps(event).encode()} for event in events(2)))
    assert [decision["status"] for decision in topics.finish(topics.start_worker(task_file), 2)] == ["ok", "ok"]


def test_the_events_of_expired_and_retired_windows_leave_the_state_topic(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'window = { size = 3, expire = "10m" }')
    steps = [("gone", 0), ("gone", 1), ("late", 2), ("busy", 3), ("busy", 60), ("busy", 61), ("late", 4)]
    some = [{"id": n, "key": key, "time": NINE_S + 60 * minute, "state": "x"} for n, (key, minute) in enumerate(steps)]
    path = write_lines(tmp_path / "in.jsonl", some)
    topics.create(topics.input)
    topics.send(path)
    assert_as_run_gives(topics.finish(topics.start_worker(task), len(some)), task, path)
    assert sorted(key[2:] for key in stored_keys(topics)) == [["busy", 0], ["busy", 1], ["late", 0], ["late", 1]]

    task.write_text(task.read_text().replace('"tiny"', '"renamed"'))
    worker = topics.start_worker(task)
    wait_until(lambda: not stored_keys(topics))
    assert worker.metrics()['riparian_forgotten_keys_total{cause="edit",state="window",task="tiny"}'] == 2
    assert "has the state of the task tiny, which no route has now" in worker.log.read_text()


def test_forgotten_keys_are_counted_and_a_range_replays_with_a_long_history(topics, tmp_path, model):
    facts = 'facts.recent = { op = "count", within = "150s" }\nhistory.max_keys = 2\n'
    facts += 'facts.new = { op = "is_new", field = "shop" }'
    some = [event | {"time": NINE_S + event["id"], "shop": event["id"] % 398} for event in events(400, keys=1)]
    some += [event | {"time": NINE_S} for event in events(3, keys=5, start=401)]
    topics.create(topics.input)
    topics.send(write_lines(tmp_path / "in.jsonl", some))
    worker = topics.start_worker(write_task(tmp_path / "task.toml", model, facts))
    wait_until(lambda: worker.decided() == len(some))
    assert worker.metrics()['riparian_forgotten_keys_total{cause="max_keys",state="history",task="tiny"}'] == 2
    assert topics.finish(worker, len(some))[399]["facts"] == {"recent": 151, "new": False}
    assert [key["key"] for key in stored_keys(topics)] == ["k2", "k3"]

    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", *route, "--from", 390, "--to", 400, "-o", tmp_path / "part.rec")
    assert riparian("replay", tmp_path / "part.rec").stdout.startswith("10 decisions agree")

    # Only the last two decisions rest on the key's first events.
    topics.administer("delete_records", {TopicPartition(topics.input, 0): RecordsToDelete(50)})
    riparian("record", *route, "--from", 390, "--to", 400, "-o", tmp_path / "later.rec", status=1)
    assert riparian("replay", tmp_path / "later.rec").stdout.startswith("8 decisions agree byte for byte and 0 differ")


def test_a_history_that_the_state_topic_has_no_room_for_is_refused_at_the_start(topics, tmp_path, model):
    topics.create(topics.input)
    topics.create(
        f"{topics.group}.{topics.input}.state", **{"cleanup.policy": "compact", "max.message.bytes": "100000"}
    )
    worker = topics.start_worker(write_task(tmp_path / "task.toml", model, COUNTED))
    assert worker.wait(90) == 2
    assert "max.message.bytes, or set a lower [history] size" in worker.log.read_text()


def test_send_gives_each_item_of_a_mixed_batch_to_its_own_keys_partition(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, f'{COUNTED}input.each = "items"')
    some = [{"key": event["key"], "state": event["state"]} for event in events(12, keys=5)]
    path = write_lines(tmp_path / "in.jsonl", [{"items": some[start : start + 3]} for start in range(0, 12, 3)])
    topics.send(path, "--task", task)
    assert_as_run_gives(topics.finish(topics.start_worker(task), 12), task, path)
