"""Events and state that are gone before the worker has read them."""

import json

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from support.commands import wait_until
from support.tiny import write_task


@pytest.fixture
def task(tmp_path, model):
    return write_task(tmp_path / "task.toml", model, "window = { size = 3, hop = 1 }")


def produce(topics, name, count, **options):
    values = (json.dumps({"id": f"{name}{number}", "key": "k", "state": "the card"}) for number in range(count))
    topics.produce(*({"value": value.encode()} for value in values), **options)


def remove_records(topics, before):
    topics.administer("delete_records", {TopicPartition(topics.input, 0): RecordsToDelete(before)})


def window_sizes(decisions):
    return {decision["id"]: decision["window"]["last"] - decision["window"]["first"] + 1 for decision in decisions}


def logged_gaps(worker):
    return [line["message"] for line in worker.lines() if "gap" in line]


def test_records_that_were_removed_unread_are_reported_and_end_the_windows(topics, task):
    topics.create(topics.input)
    produce(topics, "read", 3)
    topics.finish(topics.start_worker(task), 3)
    produce(topics, "removed", 4)
    produce(topics, "kept", 2)
    remove_records(topics, before=7)

    worker = topics.start_worker(task)
    wait_until(lambda: worker.decided() == 2)
    assert worker.gaps() == {"retention": 1}
    assert window_sizes(topics.finish(worker, 2, 5)[3:]) == {"kept0": 1, "kept1": 2}
    (line,) = logged_gaps(worker)
    assert "the offsets 3 to 6 were removed unread" in line

    produce(topics, "later", 1)
    successor = topics.start_worker(task)
    assert window_sizes(topics.finish(successor, 1, 6)[5:]) == {"later0": 3}
    assert logged_gaps(successor) == []


def test_a_partition_that_has_only_been_empty_has_gaps_too(topics, task):
    topics.create(topics.input)
    first = topics.start_worker(task)
    wait_until(lambda: topics.committed() == {0: 0})
    first.stop()
    produce(topics, "removed", 2)
    remove_records(topics, before=2)
    second = topics.start_worker(task)
    wait_until(lambda: second.gaps() == {"retention": 1})
    assert "the offsets 0 to 1 were removed unread" in logged_gaps(second)[0]


def test_a_new_group_and_removed_markers_are_no_gap(topics, task):
    topics.create(topics.input)
    produce(topics, "old", 2)
    remove_records(topics, before=2)
    produce(topics, "read", 2, transactional_id=topics.input)
    first = topics.start_worker(task)
    wait_until(lambda: topics.committed() == {0: 5})  # past the transaction's marker
    first.stop()
    remove_records(topics, before=5)
    produce(topics, "later", 1)
    second = topics.start_worker(task)
    assert window_sizes(topics.finish(second, 1, 3)) == {"read0": 1, "read1": 2, "later0": 3}
    assert logged_gaps(first) == logged_gaps(second) == []


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("count", [2, 9])  # The new topic ends before the old offset, or after it.
def test_an_input_that_was_made_again_is_read_from_its_start(topics, task, is_running, count):
    topics.create(topics.input)
    produce(topics, "old", 5)
    worker = topics.start_worker(task)
    wait_until(lambda: worker.decided() == 5)
    if not is_running:
        worker.stop()
    topics.delete(topics.input)
    topics.create(topics.input)
    produce(topics, "new", count)
    if not is_running:
        worker = topics.start_worker(task)

    decisions = topics.decisions(count=5 + count)
    assert worker.gaps() == {"input_replaced": 1}
    worker.stop()
    assert len(topics.decisions()) == 5 + count
    assert window_sizes(decisions[5:]) == {f"new{number}": min(3, number + 1) for number in range(count)}
    assert "deleted and made again" in logged_gaps(worker)[0]


@pytest.mark.parametrize("is_running", [True, False])
def test_a_lost_state_topic_is_reported(topics, task, is_running):
    topics.create(topics.input)
    produce(topics, "old", 3)
    worker = topics.start_worker(task)
    wait_until(lambda: worker.decided() == 3)
    if not is_running:
        worker.stop()
    topics.delete(f"{topics.group}.{topics.input}.state")
    if not is_running:
        worker = topics.start_worker(task)

    wait_until(worker.gaps)
    produce(topics, "new", 2)
    decisions = topics.decisions(count=5)
    assert worker.gaps() == {"state_lost": 1}
    worker.stop()
    assert window_sizes(decisions[3:]) == {"new0": 1, "new1": 2}
    assert "its state topic was deleted" in logged_gaps(worker)[0]
