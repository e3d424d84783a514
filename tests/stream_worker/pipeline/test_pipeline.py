"""Failures inside the engine, remembered results, and long bulk work."""

import pytest

from riparian import Judge, RiparianError, Settings
from riparian.engine.scoring import answers
from riparian.schemas.decision import Source
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline import answer_cache, retries
from riparian.stream_worker.state.stream_state import StreamState
from support.tiny import answer_bytes, make_task

STATES = ["one", "two", "a state that is longer than the others", "four"]


@pytest.fixture
def failing(model, monkeypatch):
    """Decisions from an engine that fails whenever `fails(requests)`."""
    monkeypatch.setattr(retries, "_PAUSES", (0, 0))

    def decide(fails):
        judge = Judge(make_task(model))
        engine, run = judge._loaded_task.stages[0].engine, judge._loaded_task.stages[0].engine._run
        engine._run = lambda requests: 1 / 0 if fails(requests) else run(requests)
        return judge.decide(STATES)

    return decide


def test_a_passing_failure_is_retried(failing):
    failures = iter([True] * 4)
    assert answer_bytes(failing(lambda _: next(failures, False))) == answer_bytes(failing(lambda _: False))


def test_a_lasting_failure_is_narrowed_to_its_event(failing):
    decisions, expected = failing(lambda requests: any(len(r.trunk) > 55 for r in requests)), failing(lambda _: False)
    assert [decision.error and decision.error.code for decision in decisions] == [None, None, "engine_failure", None]
    assert answer_bytes(decisions[:2] + decisions[3:]) == answer_bytes(expected[:2] + expected[3:])


def test_no_event_is_blamed_for_an_engine_that_fails_on_all(failing):
    with pytest.raises(RiparianError, match="whatever it is given: ZeroDivisionError"):
        failing(lambda _: True)


def test_probabilities_that_do_not_sum_to_1_are_never_published(model, monkeypatch):
    monkeypatch.setattr(answers, "softmax", lambda scores: [0.6] * len(scores))
    (decision,) = Judge(make_task(model)).decide(["x"])
    assert (decision.error.code, decision.answers) == ("invalid_answer", None)


@pytest.mark.parametrize(
    ("settings", "remembers"), [({}, True), ({"cache_mb": 0}, False), ({"result_seconds": 0}, False)]
)
def test_a_repeated_window_is_answered_from_memory(model, settings, remembers):
    judge = Judge(make_task(model, window={"size": 2}), Settings(**settings))
    first, again = (judge.decide({"key": key, "state": state} for state in "xy") for key in "ab")
    assert [decision.answers for decision in again] == [decision.answers for decision in first]
    assert [decision.usage.computed_tokens == 0 for decision in again] == [remembers] * 2
    assert again[1].usage.input_tokens == first[1].usage.input_tokens
    assert judge.decide([{"key": "c", "state": "y"}])[0].answers != first[1].answers


def test_remembered_answers_are_bounded_in_size_and_age(model, monkeypatch):
    clock = [0]
    monkeypatch.setattr(answer_cache.time, "monotonic", lambda: clock[0])
    judge = Judge(make_task(model), Settings(cache_mb=1, result_seconds=10))

    def is_remembered(number):
        return judge.decide([str(number)])[0].usage.computed_tokens == 0

    judge.decide(map(str, range(200)))
    assert 2**15 < judge._pipeline.answer_cache.bytes <= 2**16
    assert (is_remembered(0), is_remembered(199)) == (False, True)
    clock[0] = 11
    assert not is_remembered(199)


def test_a_live_event_overtakes_a_long_bulk_event_between_its_chunks(model):
    judge = Judge(make_task(model), Settings(max_batch_tokens=64))
    loaded_task, pipeline = judge._loaded_task, judge._pipeline
    bulk, live = (
        pipeline.admit(loaded_task, [Record(value=value, source=Source(), id="1")], StreamState())
        for value in (b"x" * 300, b"y")
    )
    pipeline.put(bulk, "bulk")
    assert pipeline.step() == []
    pipeline.put(live)
    assert pipeline.step() == [live]
    while not pipeline.step():
        pass
    (alone,) = Judge(make_task(model)).decide(["x" * 300])
    assert (bulk.decisions[0].answers, bulk.decisions[0].usage) == (alone.answers, alone.usage)
