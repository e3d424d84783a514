"""Unsure answers go to a second model. Each stage is judged by a task that has its model alone."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Judge, RiparianError, Settings
from riparian.engine.cascade.escalation import second_opinion
from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.blends import Blend
from riparian.engine.scoring.kinds import open_models
from riparian.schemas.decision import likeliest, probabilities_of
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.state.stream_state import StreamState
from support.invariance import streams
from support.pictures import frame_event
from support.tiny import DESCRIBED, make_task, write_llama


def escalating(first, second, below, escalate=None, **keys):
    """The second model overrules the first, so that a test can tell whose an answer is."""
    usual = {"below": below, "model": {"path": str(second)}, "overrule": True}
    return make_task(first, escalate=usual | (escalate or {}), **keys)


def escalated(answer):
    return msgspec.structs.replace(answer, escalated=True)


def job_of(judge, state, key=None):
    return judge._pipeline.admit(judge._loaded_task, [record_of_value({"state": state, "key": key}, 1)], StreamState())


def blend_alone(question, blend):
    return fitted_file.Fitted(escalations=[fitted_file.FittedEscalation(blends={question: blend})])


@pytest.mark.slow
@given(events=streams, below=st.sampled_from([0, 0.5, 0.7, 0.9, 1]), window=st.sampled_from([None, {"size": 2}]))
@pytest.mark.parametrize("layout", ["evidence-first", "questions-first"])
def test_each_answer_is_the_first_models_if_that_is_sure_and_else_the_seconds(
    encoder, model, layout, events, below, window
):
    firsts = Judge(make_task(encoder, questions=DESCRIBED, window=window, none_check="learnt")).decide(events)
    seconds = Judge(make_task(model, questions=DESCRIBED, window=window, layout=layout)).decide(events)
    task = escalating(encoder, model, below, {"layout": layout}, questions=DESCRIBED, window=window)
    for both, first, second in zip(Judge(task).decide(events), firsts, seconds, strict=True):
        assert list(both.answers.items()) == [
            (name, answer if likeliest(answer)[1] >= below else escalated(second.answers[name]))
            for name, answer in first.answers.items()
        ]
        assert both.window == first.window


def test_only_the_unsure_questions_cost_the_second_model_anything(encoder, model):
    (first,) = Judge(make_task(encoder, questions=DESCRIBED)).decide(["the card"])
    (second,) = Judge(make_task(model, questions={"urgency": DESCRIBED["urgency"]})).decide(["the card"])
    (both,) = Judge(escalating(encoder, model, {"urgency": 1}, questions=DESCRIBED)).decide(["the card"])
    assert [answer.escalated for answer in both.answers.values()] == [False, False, True]
    assert both.usage.computed_tokens == first.usage.computed_tokens + second.usage.computed_tokens
    assert both.usage.input_tokens == first.usage.input_tokens + second.usage.input_tokens


def test_a_sure_event_overtakes_escalated_ones_and_even_the_rest_of_a_long_one(encoder, model):
    unsure = Judge(escalating(encoder, model, 1, questions=DESCRIBED, overflow="truncate"))
    sure = Judge(escalating(encoder, model, 0, questions=DESCRIBED))
    pipeline, long = unsure._pipeline, job_of(unsure, "x " * 180, "a")
    pipeline.put(long)
    assert [pipeline.step(), pipeline.step()] == [[], []]  # the first model, and a part of the second
    pipeline.put(quick := job_of(sure, "hello", "b"))
    assert pipeline.step() == [quick]
    while not pipeline.step():
        pass
    assert long.decisions[0].answers["intent"] == escalated(
        Judge(make_task(model, questions=DESCRIBED)).decide(["x " * 180])[0].answers["intent"]
    )


def test_a_flood_of_sure_events_does_not_starve_an_escalated_one(encoder, model):
    unsure, sure = (Judge(escalating(encoder, model, below, questions=DESCRIBED)) for below in (1, 0))
    pipeline, waiting = unsure._pipeline, job_of(unsure, "hello")
    pipeline.put(waiting)
    for number in range(20):
        pipeline.put(job_of(sure, str(number)))
        pipeline.step()
    assert waiting.is_done


def test_the_backlog_of_the_second_model_is_bounded(encoder, model):
    judge = Judge(escalating(encoder, model, 1, questions=DESCRIBED), Settings(max_batch_tokens=64))
    for number in range(100):
        judge._pipeline.put(job_of(judge, str(number)), waits=False)
    backlogs = []
    while judge._pipeline.batcher.has_items():
        judge._pipeline.step()
        backlogs.append(judge._pipeline.escalated.cost)
    one_batch = 64 // 3 * (3 + judge._loaded_task.stages[1].scorer.question_tokens)
    assert 4 * 64 <= max(backlogs) <= 4 * 64 + one_batch


def test_texts_that_only_the_second_model_tells_apart_are_not_answered_from_each_others_memory(encoder, model):
    judge = Judge(escalating(encoder, model, 1, questions=DESCRIBED, overflow="truncate"))
    for pair in (["a " * 150 + "card", "a " * 150 + "pin"], [{"state": {"a": 1}}, {"state": '{"a": 1}'}]):
        one, other = (judge.decide([event])[0] for event in pair)
        assert one.answers != other.answers
        again = judge.decide([pair[0]])[0]
        assert (again.answers, again.truncated, again.usage.computed_tokens) == (one.answers, one.truncated, 0)


def test_what_the_second_model_cannot_fit_is_an_error_or_said_in_the_decision(model, tmp_path):
    roomy = write_llama(tmp_path / "roomy", max_position_embeddings=4096)
    fits, too_long, after = Judge(escalating(roomy, model, 1, window={"size": 3})).decide(["a", "x" * 600, "b"])
    assert (too_long.error.code, "for the second model" in too_long.error.message) == ("overflow", True)
    assert (fits.window.shortened, after.window.shortened, after.window.last) == (False, True, 2)
    assert after.answers["intent"] == escalated(
        Judge(make_task(model, window={"size": 3})).decide(["a", "b"])[1].answers["intent"]
    )
    assert Judge(escalating(roomy, model, 0)).decide(["x" * 600])[0].status == "ok"
    assert Judge(escalating(roomy, model, 1, overflow="truncate")).decide(["x" * 600])[0].truncated


def test_a_fault_in_tokenising_for_the_second_model_fails_that_event_alone(encoder, model, monkeypatch):
    judge = Judge(escalating(encoder, model, 1, questions=DESCRIBED))
    prompt = judge._loaded_task.stages[1].prompt
    sound_event = prompt.event

    def faulty_event(state, pixels=None):
        if state == "poison":
            raise RuntimeError
        return sound_event(state, pixels)

    monkeypatch.setattr(prompt, "event", faulty_event)
    before, failed, after = judge.decide(["a", "poison", "b"])
    assert (before.status, failed.error.code, after.status) == ("ok", "engine_failure", "ok")
    assert "for the second model, reading the event failed with RuntimeError" in failed.error.message


def test_the_second_model_sees_the_same_still_frames(frame_encoder, vision_model):
    keys = {"questions": DESCRIBED, "window": {"size": 3, "still": 6}}
    events = [frame_event(0), frame_event(0, brighter=2), frame_event(1)]
    both = Judge(escalating(frame_encoder, vision_model, 1, **keys)).decide(events)
    shown = Judge(make_task(vision_model, questions=DESCRIBED, window={"size": 3})).decide([events[0], *events[::2]])
    assert [decision.frame and decision.frame.repeat_of for decision in both] == [None, 0, None]
    assert [d.answers["intent"] for d in both] == [escalated(d.answers["intent"]) for d in shown]


def test_a_fitted_blend_weighs_both_models(encoder, model, tmp_path):
    keys = {"questions": {"upset": DESCRIBED["upset"]}}
    task = escalating(encoder, model, 1, **keys)
    (tmp_path / "f").write_bytes(fitted_file.encode(blend_alone("upset", Blend(0.25, 2)), open_models(task)))

    def log_odds(task):
        yes, no = probabilities_of(Judge(task).decide(["the card"])[0].answers["upset"]).values()
        return math.log(yes / no)

    expected = 0.25 * log_odds(make_task(encoder, **keys)) + 2 * log_odds(make_task(model, **keys))
    assert log_odds(msgspec.structs.replace(task, fitted=str(tmp_path / "f"))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "escalate"), [({"prior": "content-free"}, {"prior": "none"}), ({}, {"layout": "questions-first"})]
)
def test_a_blend_of_plain_readouts_is_refused_for_another_wording_of_either_stage(encoder, model, keys, escalate):
    models = open_models(escalating(encoder, model, 1, questions=DESCRIBED))
    data = fitted_file.encode(blend_alone("upset", Blend(0.25, 2)), models)
    with pytest.raises(RiparianError, match='another wording of "upset"'):
        fitted_file.decode(data, open_models(escalating(encoder, model, 1, escalate, questions=DESCRIBED, **keys)))


@given(events=streams)
def test_an_unfitted_second_model_moves_the_probabilities_and_never_the_likeliest_option(encoder, model, events):
    task = make_task(encoder, questions=DESCRIBED, escalate={"below": 1, "model": {"path": str(model)}})
    firsts = Judge(make_task(encoder, questions=DESCRIBED, none_check=False)).decide(events)
    for both, first in zip(Judge(task).decide(events), firsts, strict=True):
        for name, answer in both.answers.items():
            option, probability = likeliest(first.answers[name])
            assert likeliest(answer)[0] == option
            assert answer.escalated == (likeliest(answer)[1] != probability) == (probability < 1)


@pytest.mark.parametrize(
    ("first", "second", "blended"),
    [
        ([1, 0], [5, 0], [3, 0]),
        ([2, 0], [0, 6], [1.75, 0.75]),
        ([0, 2, 1], [0, 0, 3], [0, 1.75, 1.25]),
        ([1, 1], [0, 9], [1, 1]),
    ],
)
def test_an_unfitted_second_model_takes_at_most_half_of_the_firsts_lead(first, second, blended):
    assert second_opinion(first, second).logits(first, second) == blended


def test_two_language_models_divide_the_cache(model, vision_model):
    def budget(task):
        stages = Judge(task, Settings(cache_mb=64))._loaded_task.stages
        return sum(stage.engine.stats().cache_budget_bytes for stage in stages)

    assert budget(escalating(model, vision_model, 0.9)) == pytest.approx(64 << 20, rel=0.01)


def test_the_fingerprint_covers_the_second_stage_and_no_path(model, tmp_path):
    copy, other = write_llama(tmp_path / "copy"), write_llama(tmp_path / "other", rope_theta=5)
    tasks = [
        escalating(model, model, 0.9),
        make_task(model),
        escalating(model, model, 0.8),
        escalating(model, other, 0.9),
        escalating(model, model, 0.9, {"layout": "questions-first"}),
        escalating(model, model, 0.9, {"model": {"path": str(model), "precision": "int8"}}),
    ]
    fingerprints = [Judge(task).fingerprint for task in tasks]
    assert len(set(fingerprints)) == len(tasks)
    assert Judge(escalating(model, copy, 0.9)).fingerprint == fingerprints[0]


def test_a_wrong_escalation_stops_the_task(model, frame_encoder):
    with pytest.raises(msgspec.ValidationError, match=r'escalate\.below: there is no question "intnet"'):
        escalating(model, model, {"intnet": 0.5})
    with pytest.raises(RiparianError, match="one of its models reads only text, and the other only frames"):
        Judge(escalating(frame_encoder, model, 0.9, questions=DESCRIBED))
