"""A worker takes over what the release left in Kafka. The files are described in tests/release/README.md."""

import json

import pytest

from support import release
from support.commands import json_lines, riparian, wait_until, write_lines
from support.kafka import essence
from support.server import call

KAFKA = release.pinned("kafka.json")


@pytest.fixture
def folder(tmp_path):
    return release.users_folder(tmp_path / "user")


def stored_decisions(folder, task):
    return json_lines((folder / f"{task}.decisions.jsonl").read_text())


def test_windows_go_on_from_the_stored_state_and_the_metrics_keep_their_names(topics, folder):
    state = f"{topics.group}.{topics.input}.state"
    topics.create(topics.input)
    topics.create(state, **{"cleanup.policy": "compact"})
    topics.produce(*map(release.message_of, KAFKA["sent"]))
    topics.produce(*(release.message_of(one) | {"topic": state} for one in KAFKA["state"]))
    topics.set_offset(KAFKA["offset"], KAFKA["offset_note"])
    later = json_lines((folder / "events.jsonl").read_text())[KAFKA["offset"] :]
    topics.send(write_lines(folder / "later.jsonl", later), "--task", folder / "task.toml")

    worker = topics.start_worker(folder / "task.toml", "--http-port", 0)
    call(worker.wait_for(r'serving at ([^"]+)')[1], {"state": "x"})
    names = release.pinned("interface.json")["metrics"]
    wait_until(lambda: names.keys() <= release.metric_labels(worker.get("/metrics")[1]).keys())
    assert names.items() <= release.metric_labels(worker.get("/metrics")[1]).items()
    decisions = topics.finish(worker, len(later) + 1, len(later))
    assert essence(decisions) == essence(stored_decisions(folder, "task")[KAFKA["offset"] :])


def test_the_config_routes_the_messages_that_were_sent(topics, folder):
    topics.input, topics.output = f"{topics.group}.tickets", f"{topics.group}.decisions"
    config = (folder / "worker.toml").read_text()
    for key in ("input", "output", "dead_letters"):
        config = config.replace(f'{key} = "', f'{key} = "{topics.group}.')
    (folder / "worker.toml").write_text(config)
    topics.create(topics.input)
    topics.create(f"{topics.group}.archive")
    topics.produce(*map(release.message_of, KAFKA["sent"]))

    count = len(KAFKA["sent"])
    decisions = topics.finish(topics.start_worker(None, "--config", folder / "worker.toml"), count)
    by_task = {task: stored_decisions(folder, task)[:count] for task in ("task", "task-int8", "fitted")}
    in_canary = {"a0": "task-int8", "a1": "fitted", "a2": "task-int8"}
    expected = [one for key, task in in_canary.items() for one in by_task[task] if one["key"] == key]
    assert essence(decisions) == essence(expected)
    assert essence(topics.decisions(f"{topics.output}.shadow", count)) == essence(by_task["task"])


def test_a_dead_letter_is_sent_again(topics):
    letters = f"{topics.output}.dead-letters"
    topics.create(letters)
    topics.produce(*(release.message_of(one) | {"topic": letters} for one in KAFKA["dead_letters"]))
    flags = ["--topic", letters, "--to", topics.input, "--code", "missing_field"]
    assert "sent 1 dead letters" in riparian("resend", "--brokers", topics.brokers, *flags).stderr
    (message,) = wait_until(lambda: topics.messages(topics.input))
    assert (json.loads(message.value)["ticket"], dict(message.headers)["riparian-id"]) == ("t-5", b"t-5")


@pytest.fixture
def second_release(topics, tmp_path):
    """Puts what a worker of 2ab6674 left into the topics, and returns its user's folder."""
    stored = release.pinned("kafka.json", release.SECOND)
    topics.create(topics.input)
    topics.produce(*map(release.message_of, stored["sent"]))
    topics.create(topics.output)
    for message in map(release.message_of, stored["decisions"]):
        value = message["value"].replace(b'"topic":"payments"', f'"topic":"{topics.input}"'.encode())
        topics.produce(message | {"topic": topics.output, "value": value})
    for name, topic in (
        ("state", f"{topics.group}.{topics.input}.state"),
        ("kept_tasks", f"{topics.output}.riparian-tasks"),
    ):
        topics.create(topic, **{"cleanup.policy": "compact"})
        topics.produce(*(release.message_of(one) | {"topic": topic} for one in stored[name]))
    topics.set_offset(stored["offset"], stored["offset_note"].partition(";")[0])  # The topics' ids are others here.
    return release.users_folder(tmp_path / "user", release.SECOND)


@pytest.mark.parametrize("edit", ["", "max_keys = 50\n"])
def test_windows_histories_and_triggers_go_on_and_the_upgrade_replays(topics, second_release, edit):
    task, payments = second_release / "stream.toml", second_release / "payments.jsonl"
    task.write_text(task.read_text().replace("[window]\n", f"[window]\n{edit}"))
    topics.send(write_lines(second_release / "later.jsonl", json_lines(payments.read_text())[10:]))
    decisions = topics.finish(topics.start_worker(task), 140, 150)

    unbroken = json_lines(riparian("run", task, payments).stdout)
    assert essence(decisions[10:]) == essence(unbroken[10:])
    assert (decisions[-1]["facts"]["recent"], decisions[141]["facts"]["new_shop"]) == (131, False)
    assert [d["id"] for d in decisions if "triggers" in d] == ["p0", "p1"]

    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", *route, "-o", "all.rec", cwd=second_release)
    replayed = riparian("replay", "all.rec", "--model", "model", cwd=second_release).stdout
    assert replayed == "150 decisions agree byte for byte and 0 differ\n"
