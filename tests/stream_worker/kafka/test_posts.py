"""`POST /v1/events` on workers: each reply is the decision in the topic, whatever fails."""

import base64
import io
import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import numpy as np
from PIL import Image

from support.commands import riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, events
from support.payments import FACTS, as_payment, facts_toml
from support.server import call
from support.tiny import make_task, save_task, write_task

COUNTING = facts_toml(1000, facts={"all": FACTS["all"]}) + 'triggers.often = { fact = "all", above = 9 }\n'
COUNTING += 'input.state = "state"'


def start(topics, task, *flags, fault=None):
    worker = topics.start_worker(task, "--http-port", 0, *flags, fault=fault)
    worker.url = worker.wait_for(r'serving at ([^"]+)')[1]
    worker.wait_for("ready")
    return worker


def post(worker, record, query=""):
    return call(worker.url, record, f"/v1/events{query}")[:2]


def in_topic(topics):
    return [json.loads(message.value) for message in topics.messages(topics.output)]


def test_a_worker_is_killed_under_load_and_no_payment_counts_twice(topics, tmp_path, model):
    """The task doesn't look for duplicates, so a record that entered the log twice would count twice."""
    task = write_task(tmp_path / "task.toml", model, COUNTING)
    topics.create(topics.input, 4)
    workers = [start(topics, task, "--http-timeout", 2, fault="slow=0.02") for _ in range(2)]
    workers[1].wait_for(r"partitions \[\d, \d\]")
    payments, replies, failures = list(map(as_payment, events(400, keys=16))), {}, []

    def pay(key):
        for payment in payments[key::16]:
            for worker in itertools.islice(itertools.cycle(workers), payment["id"] // 16 % 2, 200):
                try:
                    status, reply = post(worker, payment)
                except (OSError, HTTPException) as error:
                    status = reply = error
                if status == 200:
                    replies[reply["id"]] = reply
                    break
                failures.append(status)

    with ThreadPoolExecutor(16) as checkouts:
        paying = checkouts.map(pay, range(16))
        wait_until(lambda: len(replies) > 100)
        workers[0].kill()
        list(paying)
    assert any(isinstance(failure, ConnectionResetError) for failure in failures)  # A post was in flight.
    assert len(topics.messages(topics.input)) == len(payments)
    decisions = in_topic(topics)
    assert {decision["status"] for decision in decisions} == {"ok"}
    assert {decision["id"]: decision for decision in decisions} == replies
    assert_as_run_gives(decisions, task, write_lines(tmp_path / "all.jsonl", payments))
    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", *route, "-o", tmp_path / "all.rec")
    assert riparian("replay", tmp_path / "all.rec").stdout.startswith("400 decisions agree")

    assert post(start(topics, task), payments[7]) == (200, replies["7"])  # This worker never saw the first try.
    assert len(topics.messages(topics.input)) == len(payments)


def test_a_time_out_says_what_to_do_and_a_payment_from_a_producer_gets_its_first_decision(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'facts.all = { op = "count" }\ninput.state = "state"')
    payments = list(map(as_payment, events(1300, keys=50)))
    topics.create(topics.input, 2, **{"max.message.bytes": "20000"})
    topics.send(write_lines(tmp_path / "earlier.jsonl", payments[:-2]))
    front = start(topics, task, "--http-timeout", 3, "--group-timeout", 30)
    first = next(one for one in topics.decisions(count=1298) if one["id"] == "0")
    assert post(front, payments[0]) == (200, {name: first[name] for name in first.keys() - {"message_key"}})
    assert post(front, {"key": "k", "state": "x" * 30_000})[0] == 413

    owner = start(topics, task, "--group-timeout", 30)
    owner.wait_for(r"partitions \[\d\]")
    owner.send_signal(signal.SIGSTOP)
    others = [payments[-1] | {"key": f"other{number}"} for number in range(9)]
    lost, (_, reply) = next((one, found) for one in others if (found := post(front, one))[0] == 504)
    assert "may still be decided" in reply["detail"][0]["msg"]
    owner.send_signal(signal.SIGCONT)
    assert post(front, lost)[1]["facts"] == {"all": 1}
    assert sum(message.key == lost["key"].encode() for message in topics.messages(topics.input)) == 1


def test_a_post_reaches_the_task_that_it_names_and_no_other(topics, tmp_path, model):
    routes = {"a": 'when = { header = "h", equals = "a" }', "b": 'when = { field = "b", equals = true }', "c": ""}
    lines = []
    for name, when in routes.items():
        save_task(
            tmp_path / f"{name}.toml", make_task(model, name=name, input={"each": "events"} if when == "" else {})
        )
        lines.append(f'[[routes]]\ninput = "{topics.input}"\noutput = "{topics.output}"\ntask = "{name}.toml"\n{when}')
    (tmp_path / "worker.toml").write_text("\n".join(lines))
    worker = topics.start_worker(None, "--config", tmp_path / "worker.toml", "--http-port", 0)
    worker.url = worker.wait_for(r'serving at ([^"]+)')[1]
    assert f"there is no topic {topics.input}" in post(worker, b"x")[1]["detail"][0]["msg"]
    topics.create(topics.input, 3)
    worker.wait_for("ready")
    assert [post(worker, {"state": "x", "b": True}, f"?model={name}")[1]["task"] for name in "ab"] == ["a", "b"]
    assert post(worker, {"events": [], "b": True}, "?model=c")[0] == post(worker, b"x", "?model=b")[0] == 422
    _, decisions = post(worker, {"events": events(6, keys=4)}, "?model=c")
    assert [(one["id"], one["key"]) for one in decisions] == [(str(n), f"k{n % 4}") for n in range(6)]
    assert len(in_topic(topics)) == 8


def test_a_snapshot_shrinks_to_its_topic_and_only_the_triggers_message_has_it(topics, tmp_path, frame_encoder):
    rooms = {f"{topics.output}.{room}": room for room in (10**6, 12_000, 2000)}
    question = {"type": "noul", "instructions": "?", "criteria": {"true": "card", "false": "pin"}}
    triggers = {topic: {"question": "q", "above": 0.0, "snapshot": True, "topic": topic} for topic in rooms}
    task = save_task(tmp_path / "task.toml", make_task(frame_encoder, questions={"q": question}, triggers=triggers))
    for topic, room in rooms.items():
        topics.create(topic, **{"max.message.bytes": str(room)})
    topics.create(topics.input)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (480, 480, 3), np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    status, reply = post(start(topics, task), file.getvalue())
    assert (status, reply["status"], "snapshot" in reply) == (200, "ok", False)
    snapshots = [topics.decisions(topic, 1)[0].get("snapshot") for topic in rooms]
    assert [one and Image.open(io.BytesIO(base64.b64decode(one))).width for one in snapshots] == [480, 120, None]
