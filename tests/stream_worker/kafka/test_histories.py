"""Histories in the state topic, and in recordings of a range."""

from datetime import datetime, timedelta

import pytest

from support.commands import json_lines, riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, events
from support.payments import as_payment, facts_toml, reference_facts
from support.tiny import write_task


@pytest.mark.parametrize("window", ["", "window = { size = 2 }\n"])
def test_facts_outlast_a_kill_and_a_range_replays_and_backfills_with_its_history(topics, tmp_path, model, window):
    task = write_task(tmp_path / "task.toml", model, window + facts_toml(4, dedupe=True))
    payments = list(map(as_payment, events(150, keys=3)))
    with_retries = [payment for payment in payments for _ in range(1 + (payment["id"] % 10 == 0))]
    path = write_lines(tmp_path / "events.jsonl", with_retries)
    topics.create(topics.input)
    topics.send(path)
    worker = topics.start_worker(task, fault="slow=0.1")
    wait_until(lambda: sum(topics.committed().values()))
    worker.kill()
    assert sum(topics.committed().values()) < len(with_retries)
    worker = topics.start_worker(task)
    decisions = topics.decisions(count=len(with_retries))
    worker.stop()
    assert_as_run_gives(decisions, task, path)
    judged = [decision for decision in decisions if decision["status"] == "ok"]
    assert [(d["facts"], d.get("facts_cut_short", [])) for d in judged] == reference_facts(payments, 4)

    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", *route, "--from", 100, "--to", 130, "-o", tmp_path / "part.rec")
    assert riparian("replay", tmp_path / "part.rec").stdout.startswith("30 decisions agree")
    live = [decision.get("facts") for decision in decisions[100:130]]
    assert [d.get("facts") for d in json_lines(riparian("run", task, tmp_path / "part.rec").stdout)] == live

    topics.output += ".backfill"
    assert topics.start_worker(task, "--from", 100, "--to", 130).wait(90) == 0
    assert [decision.get("facts") for decision in topics.decisions(count=30)] == live


def test_times_without_a_year_cross_new_year_in_a_restored_worker_and_in_a_replayed_range(topics, tmp_path, model):
    keys = 'input.time_format = "%b %d %H:%M:%S"\nwindow = { size = 2, expire = "10m" }\n'
    task = write_task(tmp_path / "task.toml", model, keys + facts_toml(3, facts={"gap": {"op": "since_last"}}))
    start = datetime(2025, 12, 31, 23, 59, 24)
    lines = [e | {"time": f"{start + timedelta(seconds=6 * e['id']):%b %d %H:%M:%S}"} for e in events(30, keys=2)]
    topics.create(topics.input)
    topics.send(write_lines(tmp_path / "december.jsonl", lines[:6]))
    topics.finish(topics.start_worker(task), 6)
    topics.send(write_lines(tmp_path / "january.jsonl", lines[6:]))
    decisions = topics.finish(topics.start_worker(task), 24, total=30)
    assert [d["facts"]["gap"] for d in decisions] == [None] * 2 + [12] * 28
    assert [d["window"]["last"] for d in decisions] == [number // 2 for number in range(30)]

    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", *route, "--from", 24, "-o", tmp_path / "part.rec")
    assert riparian("replay", tmp_path / "part.rec").stdout.startswith("6 decisions agree")
