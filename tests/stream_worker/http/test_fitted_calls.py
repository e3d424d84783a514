"""What a call keeps of a fit, and what it is refused for lack of earlier events. `Judge` gives the right answers."""

import shutil
import statistics
import tomllib
import urllib.request
from json import dumps

import pytest

from riparian import Judge
from riparian.schemas.decision import likeliest
from support import qwen
from support.fits import with_made_up_fit
from support.server import Server, call
from support.tiny import make_task, save_task
from support.two_stages import judged_answers

TEAM = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "money", "cards": "plastic"}}
SPAM = {"type": "noul", "instructions": "Spam?", "criteria": {"true": "an advert", "false": "a letter"}}
OWN = {"team": TEAM | {"actions": {"act": 0.5}}, "spam": SPAM}
STATES = [f"the card {number * 7919}" for number in range(6)]
AMOUNT = {"amount": {"op": "value", "field": "amount"}}


def reworded(question):
    return question | {"instructions": "In other words?"}


def unworded(question):
    return {key: value for key, value in question.items() if key != "instructions"}


def reply_to(server, questions, state="hello", **more):
    status, reply, _ = call(server.url, {"state": state, "questions": questions} | more)
    assert status == 200, reply
    return reply


def refusal_of(server, **body):
    status, reply, _ = call(server.url, {"state": "hello"} | body)
    assert status == 422, reply
    return reply["detail"][0]


def served(task, folder):
    return Server(save_task(folder / "task.toml", task))


def test_an_encoder_keeps_its_fit_under_any_instructions_and_says_when_it_is_lost(encoder, tmp_path):
    task = with_made_up_fit(make_task(encoder, questions=OWN), tmp_path / "fitted", OWN)
    (expected,) = judged_answers(task, ["hello"])
    with served(task, tmp_path) as server:
        for change in (reworded, unworded):
            reply = reply_to(server, {"team": change(TEAM), "spam": change(SPAM)})
            assert (reply["answers"], reply.get("warnings")) == (expected, None)
            assert reply_to(server, {"team": change(TEAM)})["answers"] == {"team": expected["team"]}

        (warning,) = reply_to(server, {"team": TEAM | {"criteria": ["billing", "cards"]}, "spam": SPAM})["warnings"]
        assert warning.startswith("questions.team: it was answered without the task's fit, because its type or its cri")
        (warning,) = reply_to(server, {"mine": reworded(TEAM)})["warnings"]
        assert 'the fit belongs to the name "team"' in warning
        assert "warnings" not in reply_to(server, {"mine": TEAM | {"criteria": ["sales", "legal"]}})

        body = dumps({"questions": {"team": reworded(TEAM)}}).encode()
        with urllib.request.urlopen(f"{server.url}/v1/task", body) as file:
            assert tomllib.load(file)["questions"]["team"]["instructions"] == "In other words?"


def test_reworded_instructions_keep_a_blend_and_reach_a_second_model_only_without_one(encoder, model, tmp_path):
    firsts = Judge(with_made_up_fit(make_task(encoder, questions=OWN), tmp_path / "first", ["spam"])).decide(STATES)
    below = {name: statistics.median(likeliest(first.answers[name])[1] for first in firsts) for name in OWN}
    escalate = {"below": below, "model": {"path": str(model)}}
    task = with_made_up_fit(make_task(encoder, questions=OWN, escalate=escalate), tmp_path / "fitted", ["spam"])
    in_other_words = make_task(encoder, questions=OWN | {"team": reworded(OWN["team"])}, escalate=escalate)
    spams = [answers["spam"] for answers in judged_answers(task, STATES)]
    teams = [answers["team"] for answers in judged_answers(in_other_words, STATES)]
    assert {"escalated" in spam for spam in spams} == {"escalated" in team for team in teams} == {True, False}
    with served(task, tmp_path) as server:
        for state, spam, team in zip(STATES, spams, teams, strict=True):
            reply = reply_to(server, {"team": reworded(TEAM), "spam": reworded(SPAM)}, state)
            assert reply["answers"] == {"team": team, "spam": spam}
            told = ["spam: the second model read the task's instructions" in one for one in reply.get("warnings", [])]
            assert told == ([True] if "escalated" in spam else [])


def test_a_language_model_keeps_its_fit_without_instructions_and_says_what_loses_it(model, tmp_path):
    task = with_made_up_fit(make_task(model, questions=OWN, layout="questions-first"), tmp_path / "fitted", ["spam"])
    (expected,) = judged_answers(task, ["hello"])
    with served(task, tmp_path) as server:
        reply = reply_to(server, {"team": unworded(TEAM), "spam": unworded(SPAM)})
        assert (reply["answers"], reply.get("warnings")) == (expected, None)
        (warning,) = reply_to(server, {"team": TEAM, "spam": reworded(SPAM)})["warnings"]
        assert "its instructions are not the task's" in warning
        (warning,) = reply_to(server, {"spam": SPAM})["warnings"]
        assert "the other questions that it asks" in warning


@pytest.mark.slow
def test_a_fit_is_not_applied_to_the_prompt_of_another_none_check(hybrid_model, tmp_path):
    decision_model = qwen.write_decision_config(shutil.copytree(hybrid_model, tmp_path / "model"))
    plain = {"questions": {"team": TEAM}}
    task = with_made_up_fit(make_task(decision_model, none_check=True, **plain), tmp_path / "fitted", ["team"])
    (unfitted,) = judged_answers(make_task(decision_model, none_check=False, **plain), ["hello"])
    with served(task, tmp_path) as server:
        reply = reply_to(server, None, none_check=False)
    assert reply["answers"] == unfitted
    assert "none_check" in reply["warnings"][0]


def test_facts_that_need_a_history_refuse_every_call(encoder, tmp_path):
    with served(make_task(encoder, questions=OWN, facts=AMOUNT | {"all": {"op": "count"}}), tmp_path) as server:
        for questions in (None, {"mine": TEAM}):
            problem = refusal_of(server, questions=questions, amount=5)
            assert problem["type"] == "needs_history"
            assert all(words in problem["msg"] for words in ("(all)", "/v1/stream", "/v1/events"))


def test_plain_values_give_a_call_the_answers_of_its_record_and_none_may_be_missing(encoder, tmp_path):
    task = make_task(encoder, questions=OWN, facts=AMOUNT, input={"state": "text"}, history={"dedupe": True})
    task = with_made_up_fit(task, tmp_path / "fitted", ["team"], trees=["spam"])
    amounts = [5, "500", None]
    expected = judged_answers(task, [{"text": "hello", "amount": amount} for amount in amounts])
    assert len({answers["spam"]["noul"] for answers in expected}) == 3
    with served(task, tmp_path) as server:
        for questions in (None, {"spam": reworded(SPAM), "team": unworded(TEAM)}):
            assert [reply_to(server, questions, amount=amount)["answers"] for amount in amounts] == expected
        for state in ("hello", {"text": "hello", "amount": 5}):  # In a stream the model doesn't read the amount.
            problem = refusal_of(server, state=state)
            assert (problem["type"], problem["loc"]) == ("missing", ["body", "amount"])
        assert refusal_of(server, amount="five")["type"] == "invalid_field"


def test_a_language_model_reads_the_plain_values_of_a_calls_state(model, tmp_path):
    task = make_task(model, questions=OWN, facts=AMOUNT)
    state = {"text": "hello", "amount": 5}
    with served(task, tmp_path) as server:
        assert [reply_to(server, None, state)["answers"]] == judged_answers(task, [state])


def test_a_question_that_was_fitted_to_windows_is_refused_and_the_others_are_answered(encoder, tmp_path):
    task = make_task(encoder, questions=OWN | {"spam": SPAM | {"scope": "event"}}, window={"size": 3})
    task = with_made_up_fit(task, tmp_path / "fitted", OWN)
    in_a_stream = judged_answers(task, [*STATES, "hello"])[-1]
    with served(task, tmp_path) as server:
        for questions in (None, {"team": reworded(TEAM)}):
            problem = refusal_of(server, questions=questions)
            assert (problem["type"], problem["loc"]) == ("needs_history", ["body", "questions", "team"])
        assert reply_to(server, {"spam": SPAM})["answers"] == {"spam": in_a_stream["spam"]}
