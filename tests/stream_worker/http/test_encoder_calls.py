"""Calls to a server of an encoder or an escalating task. Each answer is judged by a task that has one model alone."""

import statistics

import numpy as np
import pytest
from msgspec.structs import replace

from riparian import Judge
from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.blends import Blend
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.readout import Readout
from riparian.schemas.decision import likeliest
from support.pictures import frame_event
from support.server import Server, call
from support.tiny import DESCRIBED, integer_noise, make_task, save_task
from support.two_stages import judged_answers

ASKED = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "money", "cards": None}},
    "spam": {"type": "noul", "instructions": "Spam?", "criteria": {"true": "an advert", "false": "a letter"}},
    "size": {"type": "score", "instructions": "How large?", "criteria": ["a small sum", "a large sum"]},
}
STATES = [f"the card {number * 7919}" for number in range(8)]


def answers_to(server, questions, **evidence):
    status, reply, _ = call(server.url, evidence | {"questions": questions})
    assert status == 200, reply
    return reply["answers"]


def refusal_of(server, questions, **evidence):
    status, reply, _ = call(server.url, evidence | {"questions": questions})
    assert status == 422, reply
    return reply["detail"][0]


def test_an_encoder_answers_a_calls_questions_as_a_task_with_them_does(encoder, tmp_path):
    expected = judged_answers(make_task(encoder, questions=ASKED), STATES)
    with Server(save_task(tmp_path / "task.toml", make_task(encoder, questions=DESCRIBED))) as server:
        assert [answers_to(server, ASKED, state=state) for state in STATES] == expected

        undescribed = refusal_of(server, {"spam": {"type": "noul", "instructions": "Spam?"}}, state="hello")
        assert (undescribed["type"], undescribed["loc"][-1]) == ("unanswerable", "spam")
        assert "Describe both" in undescribed["msg"]
        bare_levels = {"size": ASKED["size"] | {"criteria": ["small", "large"]}}
        assert "describes no event" in refusal_of(server, bare_levels, state="hello")["msg"]
        assert call(server.url, {"state": "card " * 9000, "questions": ASKED})[1]["truncated"]
        assert refusal_of(server, ASKED, images=[frame_event(0)["image"]])["type"] == "image_unsupported"
        server.stop()


@pytest.mark.slow
@pytest.mark.parametrize("escalates", [False, True])
def test_a_calls_image_reaches_a_frame_encoder_and_its_second_model(frame_encoder, vision_model, tmp_path, escalates):
    escalate = {"below": 1, "model": {"path": str(vision_model)}, "overrule": True} if escalates else None
    task = make_task(frame_encoder, questions=DESCRIBED, escalate=escalate)
    (expected,) = judged_answers(
        make_task(vision_model if escalates else frame_encoder, questions=ASKED), [frame_event(0)]
    )
    with Server(save_task(tmp_path / "task.toml", task)) as server:
        answers = answers_to(server, ASKED, images=[frame_event(0)["image"]])
        assert refusal_of(server, ASKED, state="hello")["type"] == "text_unsupported"
        server.stop()
    assert [answer.pop("escalated", False) for answer in answers.values()] == [escalates] * len(ASKED)
    assert answers == expected


def test_a_calls_unsure_answers_come_from_the_second_model(encoder, model, tmp_path):
    first_task = make_task(encoder, questions=ASKED)
    sureness = [{name: likeliest(d.answers[name])[1] for name in ASKED} for d in Judge(first_task).decide(STATES)]
    below = statistics.median(probability for event in sureness for probability in event.values())
    firsts = judged_answers(first_task, STATES)
    seconds = judged_answers(make_task(model, questions=ASKED, layout="questions-first"), STATES)

    escalate = {"below": below, "model": {"path": str(model)}, "layout": "questions-first", "overrule": True}
    task = make_task(encoder, questions=DESCRIBED, escalate=escalate)
    with Server(save_task(tmp_path / "task.toml", task)) as server:
        for state, sure, first, second in zip(STATES, sureness, firsts, seconds, strict=True):
            assert answers_to(server, ASKED, state=state) == {
                name: first[name] if sure[name] >= below else second[name] | {"escalated": True} for name in ASKED
            }
        server.stop()


def test_a_table_of_thresholds_escalates_only_the_questions_that_it_names(encoder, model, tmp_path):
    escalate = {"below": {"intent": 1, "upset": 1}, "model": {"path": str(model)}, "overrule": True}
    task = make_task(encoder, questions=DESCRIBED, escalate=escalate)
    questions = {"intent": DESCRIBED["intent"], "team": ASKED["team"]}
    (first,) = judged_answers(make_task(encoder, questions=questions), ["hello"])
    (second,) = judged_answers(make_task(model, questions=questions), ["hello"])
    with Server(save_task(tmp_path / "task.toml", task)) as server:
        both = answers_to(server, questions, state="hello")
        assert both == {"intent": second["intent"] | {"escalated": True}, "team": first["team"]}
        assert answers_to(server, {"team": ASKED["team"]}, state="hello") == {"team": first["team"]}
        server.stop()


def with_both_stages_fitted(task, path, second_layer):
    """Returns the task with a made-up fit. Without a layer, the second model gets a bias and no head."""
    models = open_models(task)
    fit = fitted_file.Fitted.blank(models)
    for seed, (name, question) in enumerate(task.questions.items()):
        bias = np.arange(len(question.options), dtype=np.float32)
        head = integer_noise(seed, len(bias), models[1].prompt.head_width(name)) / 8 if second_layer else None
        fit.readouts[name] = Readout(0.1, bias)
        fit.escalations[0].readouts[name] = Readout(0.5, -bias, head, second_layer)
        fit.escalations[0].blends[name] = Blend(0.25, 0.75)
    path.write_bytes(fitted_file.encode(fit, models))
    return replace(task, fitted=str(path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "second_layer", "new_question_escalates"),
    [
        ("questions-first", None, False),
        ("questions-first", 1, False),
        ("evidence-first", 1, False),
        ("evidence-first", None, True),
    ],
)
def test_a_fitted_question_has_the_tasks_answer_whatever_is_asked_with_it(
    encoder, model, tmp_path, layout, second_layer, new_question_escalates
):
    own = {name: ASKED[name] for name in ("team", "spam")}
    task = make_task(encoder, questions=own, escalate={"below": 1, "model": {"path": str(model)}, "layout": layout})
    task = with_both_stages_fitted(task, tmp_path / "fitted", second_layer)
    (expected,) = judged_answers(task, ["hello"])
    assert [answer["escalated"] for answer in expected.values()] == [True, True]
    new = {"size": ASKED["size"]}
    (first_alone,) = judged_answers(make_task(encoder, questions=new), ["hello"])
    with Server(save_task(tmp_path / "task.toml", task)) as server:
        for names in (["team"], ["spam"], ["spam", "team"]):
            answers = answers_to(server, {name: own[name] for name in names}, state="hello")
            assert answers == {name: expected[name] for name in names}

        mixed = answers_to(server, new | {"spam": own["spam"]}, state="hello")
        assert mixed["spam"] == expected["spam"]
        assert (mixed["size"] != first_alone["size"]) == new_question_escalates
        alone = answers_to(server, new, state="hello")
        assert ("escalated" in alone["size"]) == (second_layer is None)
        server.stop()


def test_a_question_that_never_escalates_need_not_suit_the_second_model(encoder, model, tmp_path):
    task = make_task(encoder, questions=DESCRIBED, escalate={"below": {"intent": 1}, "model": {"path": str(model)}})
    too_long = {"team": ASKED["team"] | {"instructions": "x" * 2000}}
    (expected,) = judged_answers(make_task(encoder, questions=too_long), ["hello"])
    with Server(save_task(tmp_path / "task.toml", task)) as server:
        assert answers_to(server, too_long, state="hello") == expected
        mixed = answers_to(server, too_long | {"intent": ASKED["team"]}, state="hello")
        assert (mixed["team"], mixed["intent"]["escalated"]) == (expected["team"], True)
        server.stop()
