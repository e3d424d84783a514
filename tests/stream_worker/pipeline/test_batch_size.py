"""The size of a batch follows the model's work, and changes no decision."""

import itertools
import threading

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.task import Input
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.pipeline.batch_size import MOST_BYTES, MOST_RECORDS, BatchSize, in_batches
from riparian.stream_worker.pipeline.input_warnings import InputWarnings
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_run import decide_in_order
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.pipeline.read_ahead import as_they_arrive
from riparian.stream_worker.state.stream_state import StreamState
from support.tiny import DESCRIBED, make_task

PAYMENTS = st.fixed_dictionaries(
    {
        "id": st.sampled_from([None, None, 1, 2]),  # Equal ones are duplicates.
        "key": st.sampled_from("abc"),
        "time": st.sampled_from([1_767_603_600, 1_767_603_630, 1_767_609_000, "never"]),
        "text": st.sampled_from(["card 1", "card 22", "pin 3", "refund", {"a": "pin 4"}, "", "word " * 600]),
        "amount": st.sampled_from([5, 70.5, "1.200,5", "$1,200", None]),
    }
)
STREAMS = st.lists(PAYMENTS | st.sampled_from([b"{", b"\xff", b"{}"]), min_size=8, max_size=30)
PARTS = {
    "window": {"window": {"size": 2, "expire": "1m", "max_keys": 2}},
    "facts": {"facts": {"spent": {"op": "sum", "field": "amount", "within": "1m"}, "gap": {"op": "since_last"}}},
    "triggers": {"triggers": {"upset": {"question": "upset", "above": 0.5, "clear_below": 0.5, "clear_after": 1}}},
    "output": {"output": {"carry": ["amount"]}},
}


@pytest.fixture(scope="module", params=["", "facts triggers output", "window facts triggers output"])
def loaded_task(request, model, encoder):
    keys = {key: value for part in request.param.split() for key, value in PARTS[part].items()}
    escalate = {"below": 0.6, "model": {"path": str(model)}}
    task = make_task(encoder, questions=DESCRIBED, input={"state": "text", "mask": "log"}, escalate=escalate, **keys)
    return LoadedTask(task, EnginePool(Settings(threads=1)))


def decisions_of(loaded_task, events, sizes, pipeline):
    """Returns the bytes of each decision, less the parts that measure the work."""
    records, state = [record_of_value(event, number) for number, event in enumerate(events, 1)], StreamState()
    for record in records[::7]:
        record.is_context = True

    def jobs():
        for size in itertools.cycle(sizes):
            if not records:
                return
            job = pipeline.admit(loaded_task, records[:size], state)
            del records[: len(job.batch)]
            yield job

    lines = [line for job in decide_in_order(pipeline, jobs()) for line in job.encoded_decisions()]
    decisions = [msgspec.json.decode(line, type=dict[str, msgspec.Raw]) for line in lines]
    return [
        [(name, bytes(part)) for name, part in one.items() if name not in ("usage", "latency")] for one in decisions
    ]


@settings(max_examples=15)
@given(STREAMS, st.lists(st.integers(2, 12), max_size=4), st.sampled_from([8, 512, 100_000]))
def test_the_size_of_a_batch_changes_no_decision(loaded_task, events, sizes, step_tokens):
    one_by_one = decisions_of(loaded_task, events, [1], Pipeline(Settings(result_seconds=0)))
    batched = decisions_of(loaded_task, events, [*sizes, len(events)], Pipeline(Settings(max_batch_tokens=step_tokens)))
    assert len(batched) == len(events)
    assert batched == one_by_one


def test_batches_grow_while_the_answers_are_known_and_shrink_at_once_to_a_step_of_the_model():
    size, seen = BatchSize(step_tokens=512), []
    for tokens_each in [0] * 6 + [100, 100, 5000]:
        seen.append(size.records)
        size.observe(size.records, size.records * tokens_each)
    assert [*seen, size.records] == [1, 4, 16, 64, MOST_RECORDS, MOST_RECORDS, MOST_RECORDS, 5, 5, 1]


def large_size():
    size = BatchSize(512)
    size.records = MOST_RECORDS
    return size


@pytest.mark.parametrize("batches_of", [in_batches, as_they_arrive])
def test_large_records_make_small_batches_and_all_that_was_read_comes_before_an_error(batches_of):
    def records():
        yield from (record_of_value(bytes(MOST_BYTES // 2), number) for number in range(5))
        raise OSError

    batches = []
    with pytest.raises(OSError):
        batches.extend(batches_of(records(), large_size()))
    assert max(map(len, batches)) <= 2
    assert [record.id for batch in batches for record in batch] == list("01234")


def test_a_record_from_a_pipe_does_not_wait_for_the_next():
    is_written = threading.Event()

    def records():
        yield record_of_value("first", 1)
        is_written.wait()
        yield record_of_value("second", 2)

    batches = as_they_arrive(records(), large_size())
    assert [record.value for record in next(batches)] == [b"first"]
    is_written.set()
    assert [record.value for batch in batches for record in batch] == [b"second"]


def test_new_events_after_known_ones_end_their_batch_early_and_leave_the_state_of_the_rest_alone(model):
    loaded_task = LoadedTask(make_task(model, window={"size": 2}), EnginePool(Settings(threads=1)))
    records = [record_of_value({"key": number, "state": f"new {number}"}, number) for number in range(MOST_RECORDS)]
    state = StreamState()
    job = Pipeline(Settings(max_batch_tokens=512)).admit(loaded_task, records, state)
    assert 1024 <= job.tokens < 1024 + job.tokens / len(job.batch) * 1.5
    assert len(state.windows) == len(job.batch) < 20


def test_the_items_of_a_large_record_share_its_size():
    items = items_of(record_of_value({"all": ["x" * 200] * 2500}, 1), Input(each="all"))
    assert len(next(in_batches(iter(items), large_size()))) == MOST_RECORDS


def test_a_list_whose_path_also_names_a_field_is_judged(model):
    decisions = Judge(make_task(model)).decide(["good", {"a": {"b": [{}, {}]}, "a.b": 1}])
    assert [decision.status for decision in decisions] == ["ok", "ok"]


def test_an_unexpected_fault_in_checking_one_event_costs_no_other(model, monkeypatch):
    monkeypatch.setattr(InputWarnings, "check_fields", lambda _, record, content, mapping: 1 / content["n"])
    judge = Judge(make_task(model))
    judge._batch_size.records = 3
    decisions = judge.decide({"n": number} for number in (1, 0, 2))
    assert [decision.error and decision.error.code for decision in decisions] == [None, "engine_failure", None]
