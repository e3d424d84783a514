"""Triggers, carried fields, kept tasks and backfills, through real workers."""

import json

import pytest

from support import release
from support.commands import json_lines, riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, essence, events
from support.tiny import write_task
from support.triggers import triggers_toml

WINDOW = "window = { size = 3, hop = 2 }\n"
NINE_MS = 1767603600_000  # 2026-01-05T09:00Z


def record(topics, path, *flags):
    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    return riparian("record", *route, "-o", path, "--force", *flags).stderr


def test_a_decision_reaches_its_triggers_topic_with_its_fields_headers_and_time(topics, tmp_path, model):
    more = """
        triggers.a = { question = "upset", above = 0.0 }
        triggers.b = { question = "upset", option = "no", above = 0.0 }
        output = { carry = ["note"], headers = ["tenant"] }
    """
    write_task(tmp_path / "task.toml", model, more)
    (tmp_path / "worker.toml").write_text(f"""
        [[routes]]
        input = "{topics.input}"
        output = "{topics.output}"
        task = "task.toml"
        shadow = {{ task = "task.toml", output = "{topics.output}.shadow" }}
    """)
    topics.create(topics.input)
    value = json.dumps({"state": "x", "note": "\x1b[31m[red]"}).encode()
    topics.produce({"value": value, "timestamp_ms": NINE_MS, "headers": [("Tenant", b"7"), ("secret", b"s")]})
    worker = topics.start_worker(None, "--config", tmp_path / "worker.toml")
    wait_until(worker.decided)
    assert worker.metrics()['riparian_triggers_total{change="fired",task="tiny",trigger="b"}'] == 1
    [decision] = topics.finish(worker, 1)
    assert (decision["time"], decision["triggers"]) == ("2026-01-05T09:00:00Z", {"a": "fired", "b": "fired"})
    assert topics.decisions(f"{topics.output}.triggers", 1) == [decision]
    [message] = topics.messages(f"{topics.output}.triggers")
    assert dict(message.headers).keys() == {"Tenant", "riparian-edition"}
    [shadow] = topics.decisions(f"{topics.output}.shadow", 1)
    assert "triggers" not in shadow and shadow["fields"] == decision["fields"] == {"note": "\x1b[31m[red]"}
    flags = ["--topic", f"{topics.output}.triggers", "--count", 1, "--format", "table"]
    shown = riparian("watch", "--brokers", topics.brokers, *flags).stdout
    assert "[a fired] [b fired]" in shown and "[red]" in shown and "\x1b" not in shown

    topics.output += ".shadow"
    record(topics, tmp_path / "shadow.rec")
    assert riparian("replay", tmp_path / "shadow.rec").stdout.startswith("1 decision agrees")


def test_a_burst_a_warm_up_and_the_known_kinds_outlast_a_crash_and_an_edit(topics, tmp_path, model):
    more = """
        input.mask = "log"
        facts = { unseen = { op = "is_new" }, amount = { op = "value", field = "amount" } }
        triggers.burst = { fact = "amount", above = ABOVE, after = 4, within = "1m" }
        triggers.novel = { fact = "unseen", warm_up = "2s" }
    """
    lines = ["card 1", "pin 2", "card 3", "pin 4", "lost 5"]
    sent = [{"key": "a", "state": line, "time": NINE_MS + 1000 * n, "amount": 9} for n, line in enumerate(lines)]
    topics.create(topics.input)
    for above, some, count in ((1, sent[:3], 3), (2, sent[3:], 5)):
        topics.produce(*({"value": json.dumps(event).encode()} for event in some))
        worker = topics.start_worker(write_task(tmp_path / "task.toml", model, more.replace("ABOVE", str(above))))
        worker.wait_for("ready")
        decisions = topics.decisions(count=count)
        worker.kill()
    assert [list(one.get("triggers", ())) for one in decisions] == [[], [], [], ["burst"], ["burst", "novel"]]


def test_a_trigger_may_not_write_the_input(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, triggers_toml(model, review_topic=topics.input))
    flags = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    assert "a topic of its own" in riparian("worker", task, *flags, status=2).stderr


def test_windows_and_triggers_outlast_edits_under_load_and_an_audit_needs_no_file(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, WINDOW + triggers_toml(model))
    labelled = [event | {"labels": {"urgency": "high" if event["id"] < 10 else "low"}} for event in events(20)]
    stricter = write_task(tmp_path / "stricter.toml", model, WINDOW + triggers_toml(model, above=0.7))
    riparian("fit", stricter, write_lines(tmp_path / "labelled.jsonl", labelled), "-o", tmp_path / "fitted.toml")
    path = write_lines(tmp_path / "events.jsonl", events(1500))
    unbroken = json_lines(riparian("run", task, path).stdout)
    topics.create(topics.input)
    topics.send(path)
    worker = topics.start_worker(task, fault="slow=0.05")
    for count, edit in enumerate([stricter, tmp_path / "fitted.toml"], 1):
        before = worker.decided()
        wait_until(lambda: worker.decided() > before + 60)  # noqa: B023
        task.write_text(edit.read_text())
        wait_until(lambda: worker.log.read_text().count('"cause": "file change"') == count)  # noqa: B023
    decisions = sorted(topics.finish(worker, 1500), key=lambda decision: int(decision["id"]))

    assert len({decision["fingerprint"] for decision in decisions}) == 2
    for part in (lambda d: d["window"], lambda d: d["answers"]["intent"], lambda d: d.get("triggers", {}).get("ever")):
        assert list(map(part, decisions)) == list(map(part, unbroken))
    assert [d.get("triggers") for d in decisions] != [d.get("triggers") for d in unbroken]

    for file in (*tmp_path.glob("*.toml"), *tmp_path.glob("*.safetensors")):
        file.unlink()
    assert record(topics, tmp_path / "all.rec") == "recorded 1,500 events\n"
    assert riparian("replay", tmp_path / "all.rec").stdout.startswith("1,500 decisions agree")
    # The trigger "ever" is on for every key by then, and would fire again if the replay didn't know.
    record(topics, tmp_path / "part.rec", "--from", 40, "--to", 140)
    assert (
        "\n100 decisions agree byte for byte and 0 differ" in riparian("replay", tmp_path / "part.rec", "--vary").stdout
    )


def test_a_window_that_the_release_stored_outlasts_an_edit_after_the_upgrade(topics, tmp_path):
    folder, kafka = release.users_folder(tmp_path / "user"), release.pinned("kafka.json")
    state = f"{topics.group}.{topics.input}.state"
    topics.create(topics.input)
    topics.create(state, **{"cleanup.policy": "compact"})
    topics.produce(*map(release.message_of, kafka["sent"]))
    topics.produce(*(release.message_of(one) | {"topic": state} for one in kafka["state"]))
    topics.set_offset(kafka["offset"], kafka["offset_note"])
    task = folder / "task.toml"
    upgraded = topics.start_worker(task)
    upgraded.wait_for("ready")
    upgraded.stop()

    task.write_text(task.read_text().replace('prior = "content-free"', 'prior = "none"'))
    later = json_lines((folder / "events.jsonl").read_text())[kafka["offset"] :]
    topics.send(write_lines(folder / "later.jsonl", later), "--task", task)
    decisions = topics.finish(topics.start_worker(task), len(later))
    unbroken = json_lines(riparian("run", task, folder / "events.jsonl", status=1).stdout)
    assert essence(decisions) == essence(unbroken[kafka["offset"] :])


def test_a_recordings_context_is_sent_marked_and_gets_no_decision(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, WINDOW + 'triggers.all = { question = "upset", above = 0.0 }')
    topics.create(topics.input)
    topics.send(write_lines(tmp_path / "events.jsonl", events(40, keys=3)))
    live = {d["id"]: d["answers"] for d in topics.finish(topics.start_worker(task), 40) if d["source"]["offset"] >= 25}
    path = tmp_path / "part.rec"
    assert "for context" in record(topics, path, "--from", 25)

    topics.input, topics.output = f"{topics.input}.again", f"{topics.output}.again"
    topics.send(path)
    again = topics.finish(topics.start_worker(task), 15)
    assert {d["id"]: d["answers"] for d in again} == live
    assert len(again) == len(topics.decisions(f"{topics.output}.triggers", 15)) == 15
    assert_as_run_gives(again, task, path)
    riparian("run", task, path, "--record", tmp_path / "again.rec")
    assert riparian("replay", tmp_path / "again.rec").stdout.startswith("15 decisions agree")


@pytest.mark.parametrize("window", [WINDOW, ""])
def test_a_backfill_gives_the_live_answers_through_a_kill_and_leaves_the_live_group(topics, tmp_path, model, window):
    task = write_task(tmp_path / "task.toml", model, window)
    topics.create(topics.input, 3)
    messages = [
        {
            "value": json.dumps(event).encode(),
            "key": event["key"].encode(),
            "timestamp_ms": NINE_MS + 1000 * event["id"],
        }
        for event in events(400)
    ]
    for part in (messages[:360], messages[360:]):  # The range ends with a transaction's marker.
        topics.produce(*part, transactional_id=topics.group)
    live = topics.finish(topics.start_worker(task), 400)
    committed = topics.committed()

    topics.output += ".backfill"
    flags = ["--from", "2026-01-05T09:01:00Z", "--to", "2026-01-05T09:06:00Z", "--deadline", "1s"]
    worker = topics.start_worker(task, *flags, fault="slow=0.1")
    wait_until(worker.decided)
    worker.kill()
    assert len(topics.decisions(count=1)) < 300
    assert topics.start_worker(task, *flags).wait(90) == 0
    again = topics.start_worker(task, *flags)
    assert again.wait(90) == 0 and "has decided this range before" in again.log.read_text()
    decisions = topics.decisions(count=300)
    assert len(decisions) == 300
    assert essence(decisions) == essence(d for d in live if 60 <= int(d["id"]) < 360)
    assert topics.committed() == committed
    for wrong, message in [("7:0", "has no partition 7"), ("2030-01-01", "no event between")]:
        refused = topics.start_worker(task, "--from", wrong)
        assert refused.wait(90) == 2 and message in refused.log.read_text()


def test_a_backfill_writes_to_the_triggers_topics_only_when_it_is_told_to(topics, tmp_path, model):
    alerts = f"{topics.output}.triggers"
    task = write_task(tmp_path / "task.toml", model, 'triggers.any = { question = "upset", above = 0 }')
    topics.create(topics.input)
    topics.create(alerts)
    topics.send(write_lines(tmp_path / "events.jsonl", events(4)))
    assert topics.start_worker(task, "--from", 0, "--to", 2).wait(90) == 0
    assert topics.start_worker(task, "--from", 2, "--triggers").wait(90) == 0
    assert [decision["triggers"] for decision in topics.decisions(count=4)] == [{"any": "fired"}] * 4
    assert [decision["id"] for decision in topics.decisions(alerts, count=2)] == ["2", "3"]
