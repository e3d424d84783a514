"""Several topics and tasks in one worker, and changing them while it runs."""

import itertools
import signal
import time

import pytest

from riparian import RiparianError, Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.routes import read_routes
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from support.commands import json_lines, riparian, wait_until, write_lines
from support.kafka import essence, events
from support.tiny import make_task, write_task


def versioned(path, model, version):
    return write_task(path, model, f'version = {version}\nsystem = "v{version}"\nwindow = {{ size = 2 }}')


def test_routes_canary_shadow_and_deadline(topics, tmp_path, model):
    for version in (1, 2, 3):
        versioned(tmp_path / f"v{version}.toml", model, version)
    source, out = topics.input, topics.output
    (tmp_path / "worker.toml").write_text(f"""
        [[routes]]
        input = "{source}"
        output = "{out}"
        task = "v1.toml"
        when = {{ field = "meta.kind", equals = ["ticket", 7] }}
        canary = {{ task = "v2.toml", share = 0.5 }}
        shadow = {{ task = "v3.toml", output = "{out}.shadow" }}
        [[routes]]
        input = "{source}"
        output = "{out}.urgent"
        task = "v1.toml"
        when = {{ header = "urgent", equals = true }}
        [[routes]]
        input = "{source}.old"
        output = "{out}.old"
        task = "v1.toml"
        lane = "bulk"
        deadline = "1m"
    """)
    tickets = write_lines(tmp_path / "t.jsonl", [e | {"meta": {"kind": "ticket"}} for e in events(60, keys=20)])
    topics.send(tickets)
    topics.produce({"value": b"now", "headers": [("urgent", b"true")]}, {"value": b"other", "key": b"x"})
    topics.create(f"{source}.old")
    stale = {"topic": f"{source}.old", "value": b"first", "timestamp_ms": int(time.time() - 100) * 1000}
    topics.produce(stale, {"topic": f"{source}.old", "value": b"second"})
    worker = topics.start_worker(None, "--config", tmp_path / "worker.toml")
    wait_until(lambda: worker.decided() == 64)
    weights = worker.metrics()["riparian_weight_bytes"]
    decisions = topics.finish(worker, 64, 61)

    bare = write_lines(tmp_path / "bare.jsonl", events(60, keys=20))  # No route reads "meta" of a file.
    runs = {v: essence(json_lines(riparian("run", tmp_path / f"v{v}.toml", bare).stdout)) for v in (1, 2, 3)}
    assert [d["error"]["code"] for d in decisions if d["key"] == "x"] == ["no_route"]
    decisions = [decision for decision in decisions if decision["key"] != "x"]
    assert essence(decisions) == {d["id"]: runs[d["task_version"]][d["id"]] for d in decisions}
    assert 15 <= sum(decision["task_version"] == 2 for decision in decisions) <= 45
    assert essence(topics.decisions(f"{out}.shadow", 60)) == runs[3]
    assert [decision["status"] for decision in topics.decisions(f"{out}.urgent", 1)] == ["ok"]
    skipped, second = topics.decisions(f"{out}.old", 2)
    assert (skipped["status"], skipped["reason"], "answers" in skipped) == ("skipped", "deadline", False)
    unhurried = json_lines(riparian("run", tmp_path / "v1.toml", "-", input="first\nsecond").stdout)
    assert second["answers"] == unhurried[1]["answers"]
    one_copy = LoadedTask(make_task(model), EnginePool(Settings(threads=1))).stages[0].engine.stats().weight_bytes
    assert 0 < weights == one_copy < 3e6


def test_a_task_is_reloaded_refused_and_rolled_back_under_load(topics, tmp_path, model):
    task, everything = versioned(tmp_path / "task.toml", model, 1), events(1500)
    topics.send(write_lines(tmp_path / "events.jsonl", everything))
    worker = topics.start_worker(task, fault="slow=0.05")

    def goes_on():
        before = worker.decided()
        wait_until(lambda: worker.decided() > before + 60)

    goes_on()
    versioned(task, model, 2)
    worker.wait_for('"cause": "file change".*"version": 2')
    goes_on()
    task.write_text("nmae = 3")
    worker.wait_for('unknown key .*"audit": "refused"')
    assert worker.metrics()["riparian_reload_refused"] == 1
    versioned(task, model, 1)
    worker.send_signal(signal.SIGHUP)
    worker.wait_for('"cause": "SIGHUP".*"version": 1')
    assert worker.metrics()["riparian_reload_refused"] == 0
    decisions = topics.finish(worker, 1500)

    assert sorted(int(decision["id"]) for decision in decisions) == list(range(1500))
    tasks = {v: versioned(tmp_path / f"v{v}.toml", model, v) for v in (1, 2)}
    of_one_key = [decision["task_version"] for decision in decisions if decision["key"] == "k0"]
    assert [version for version, _ in itertools.groupby(of_one_key)] == [1, 2, 1]
    # Windows go on through each change, so every decision is the one that its task gives in an unbroken run.
    runs = {v: essence(json_lines(riparian("run", tasks[v], tmp_path / "events.jsonl").stdout)) for v in tasks}
    assert essence(decisions) == {d["id"]: runs[d["task_version"]][d["id"]] for d in decisions}


ROUTE = '[[routes]]\ninput = "a"\noutput = "b"\ntask = "t.toml"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROUTE + 'lame = "bulk"', 'routes[0]: unknown key "lame". Did you mean "lane"?'),
        (ROUTE + 'deadline = "soon"', 'deadline is "soon"'),
        (ROUTE + 'canary = { task = "c.toml", share = 10 }', "routes[0].canary.share"),
        (ROUTE + 'when = { equals = "x" }', "either a field or a header"),
        (ROUTE + 'shadow = { task = "c.toml", output = "b" }', "a topic of their own"),
        (ROUTE + ROUTE, "routes[1] is never reached"),
        (ROUTE + ROUTE.replace('"a"', '"b"').replace('output = "b"', 'output = "c"'), "the same topic, b"),
        ("schema = 2\n" + ROUTE, "config files of schema 1"),
    ],
)
def test_a_wrong_config_is_explained(tmp_path, text, message):
    (tmp_path / "worker.toml").write_text(text)
    with pytest.raises(RiparianError) as raised:
        read_routes(str(tmp_path / "worker.toml"))
    assert message in str(raised.value)
