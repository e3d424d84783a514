"""Events that were seen before cost no model and no tokeniser, and get the same bytes."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, Settings
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.state.stream_state import StreamState
from support.tiny import DESCRIBED, answer_bytes, make_task

MASKED = {"mask": "log"}
lines = st.lists(
    st.fixed_dictionaries(
        {
            "key": st.sampled_from("ab"),
            "state": st.sampled_from(
                ["card 1", "card 22", "pin 3", "pin", '"pin"', {"a": "pin 4"}, {"a": 1}, {"a": 1.0}]
            ),
        }
    ),
    max_size=20,
)


@settings(max_examples=20)
@given(lines, st.sampled_from([None, {"size": 2}]), st.sampled_from([8, 512]))
@pytest.mark.parametrize("kind", ["language model", "encoder", "both"])
def test_answers_are_the_same_with_the_answer_cache_on_and_off(model, encoder, kind, events, window, batch_tokens):
    escalate = {"below": 0.8, "model": {"path": str(model)}} if kind == "both" else None
    first = model if kind == "language model" else encoder
    task = make_task(first, questions=DESCRIBED, input=MASKED, window=window, escalate=escalate)
    remembering = Judge(task, Settings(max_batch_tokens=batch_tokens))
    forgetting = Judge(task, Settings(result_seconds=0))
    for _ in range(2):
        assert answer_bytes(remembering.decide(events)) == answer_bytes(forgetting.decide(events))


def test_the_model_sees_the_masked_line(model):
    (masked,) = Judge(make_task(model, input=MASKED)).decide(["card 17 at 09:30"])
    (by_hand,) = Judge(make_task(model)).decide(["card # at #"])
    assert masked.answers == by_hand.answers
    assert masked.fingerprint != by_hand.fingerprint


def test_lines_of_one_kind_are_tokenised_and_computed_once_even_in_one_batch(model, monkeypatch):
    judge = Judge(make_task(model, input=MASKED), Settings(max_batch_tokens=4096))
    prompt = judge._loaded_task.stages[0].prompt
    tokenised = []
    tokenise = prompt.event
    monkeypatch.setattr(prompt, "event", lambda state: tokenised.append(state) or tokenise(state))
    judge._batch_size.records = 5
    decisions = judge.decide(f"card {number}" for number in range(5))
    assert {decision.latency.batch_events for decision in decisions} == {5}
    assert [decision.usage.computed_tokens > 0 for decision in decisions] == [True, False, False, False, False]
    assert tokenised == ["card #"]
    assert judge._pipeline.remembered_events == 4


def test_a_caller_that_changes_a_decision_changes_no_later_one(model):
    judge = Judge(make_task(model))
    (first,) = judge.decide(["card"])
    expected = msgspec.json.encode(first.answers)
    for _ in range(2):
        first.answers["intent"].probabilities.clear()
        first.usage.input_tokens = -1
        (first,) = judge.decide(["card"])
        assert (msgspec.json.encode(first.answers), first.usage.input_tokens > 0) == (expected, True)


def test_a_batch_of_known_events_is_decided_without_the_engines_thread_or_the_tokeniser(model, monkeypatch):
    judge = Judge(make_task(model, input=MASKED))
    (first,) = judge.decide(["card 1"])
    monkeypatch.delattr(type(judge._loaded_task.stages[0].prompt.tokenizer), "text")
    job = judge._pipeline.admit(judge._loaded_task, [record_of_value(f"card {n}", n) for n in range(3)], StreamState())
    judge._pipeline.put(job)
    assert [decision.answers for decision in job.decisions] == [first.answers] * 3
    assert not judge._pipeline.batcher.has_items()


@pytest.mark.parametrize("escalates", [False, True])
def test_a_known_text_with_other_facts_is_judged_again_if_any_model_reads_facts(model, encoder, escalates):
    keys = {"input": {"state": "text"}, "facts": {"amount": {"op": "value", "field": "amount"}}}
    if escalates:
        keys["escalate"] = {"below": 1.0, "overrule": True, "model": {"path": str(model)}}
    task = make_task(encoder if escalates else model, questions=DESCRIBED, **keys)
    events = [{"text": "card", "amount": amount} for amount in (5, 900, 5)]
    small, large, small_again = Judge(task).decide(events)
    assert small.answers == small_again.answers != large.answers
    assert large.answers == Judge(task).decide(events[1:2])[0].answers
