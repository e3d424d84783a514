"""Where a group without offsets begins."""

import json

import pytest

from support.commands import wait_until
from support.kafka import events
from support.tiny import write_task


def produce(topics, some):
    topics.produce(*({"key": event["key"].encode(), "value": json.dumps(event).encode()} for event in some))


@pytest.fixture
def task(tmp_path, model):
    return write_task(tmp_path / "task.toml", model, "window = { size = 9 }")


def test_a_new_group_does_not_decide_an_outputs_input_again_unless_it_is_told_where_to_start(topics, task):
    topics.create(topics.input, 2)
    produce(topics, events(6))
    topics.finish(topics.start_worker(task), 6)

    topics.group += "-renamed"
    refused = topics.start_worker(task)
    assert refused.wait(90) == 2
    assert f"{topics.output} already has decisions" in refused.log.read_text()
    assert "--start latest" in refused.log.read_text()

    latest = topics.start_worker(task, "--start", "latest")
    latest.wait_for("ready")
    latest.stop()
    produce(topics, events(2, start=6))  # The flag moves no group that has offsets, so these aren't passed over.
    decisions = topics.finish(topics.start_worker(task, "--start", "latest"), 2, 8)
    assert sorted(int(decision["id"]) for decision in decisions) == list(range(8))

    topics.group += "-again"
    assert len(topics.finish(topics.start_worker(task, "--start", "earliest"), 8, 16)) == 16


@pytest.mark.parametrize(("start", "last_numbers"), [("latest", [3]), ("earliest", [0, 1, 2, 3])])
def test_state_whose_offsets_have_expired_goes_on_only_at_the_latest(topics, task, start, last_numbers):
    topics.create(topics.input)
    produce(topics, events(3, keys=1))
    topics.finish(topics.start_worker(task), 3)
    # Kafka would forget the offsets after a week. Here another group, which has none, gets the same state.
    stored = topics.messages(f"{topics.group}.{topics.input}.state")
    topics.group += "-expired"
    state = f"{topics.group}.{topics.input}.state"
    topics.create(state, **{"cleanup.policy": "compact"})
    topics.produce(*({"topic": state, "key": one.key, "value": one.value, "headers": [*one.headers]} for one in stored))

    worker = topics.start_worker(task, "--start", start)
    wait_until(topics.committed)
    produce(topics, events(1, keys=1, start=3))
    decisions = topics.finish(worker, len(last_numbers), 3 + len(last_numbers))
    assert [decision["window"]["last"] for decision in decisions[3:]] == last_numbers


def test_an_output_that_has_only_other_inputs_decisions_needs_no_flag(topics, task):
    topics.create(topics.input)
    produce(topics, events(2))
    topics.finish(topics.start_worker(task), 2)
    topics.produce({"topic": topics.output, "value": json.dumps(f"{topics.input}-other").encode()})
    topics.input += "-other"
    topics.create(topics.input)
    produce(topics, events(2))
    worker = topics.start_worker(task)
    wait_until(lambda: worker.decided() == 2)
    worker.stop()
