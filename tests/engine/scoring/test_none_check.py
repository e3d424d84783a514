"""The probability that no option fits: who gets one, what acts on it, and that its bits never change."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from riparian import ChoiceAnswer, Judge, RiparianError, Task
from riparian.engine.scoring.answers import AnswerForm
from riparian.schemas.decision import likeliest, probabilities_of, trigger_probability
from riparian.schemas.task import Actions, Choice
from support import bank, tiny
from support.commands import ROOT, json_lines, riparian, write_lines
from support.fitting import command
from support.invariance import all_settings, check_invariance, streams

THREE = {"type": "choice", "instructions": "What?", "criteria": ["card", "pin", "late"]}


def answer(task, text="my card"):
    return Judge(task).decide([text])[0].answers["q"]


@pytest.mark.parametrize(
    ("question", "of_task", "is_checked"),
    [
        ({}, None, True),
        ({}, False, False),
        ({}, "learnt", False),
        ({"none_check": False}, True, False),
        ({"none_check": True}, False, True),
        ({"criteria": ["card"]}, None, True),
        ({"criteria": ["spam", "ham"]}, None, False),
        ({"criteria": ["spam", "ham"]}, True, True),
        ({"criteria": ["card", "pin", "Other"]}, None, False),
        ({"criteria": ["card", "pin", "other_questions"]}, None, False),
        ({"criteria": ["card", "pin", "other fees"]}, None, True),
        ({"criteria": ["card", "default", "a transfer to any other account"]}, None, True),
        ({"criteria": ["glad", "angry", "neutral"]}, None, False),
        ({"criteria": {"card": "", "pin": "", "x": "a joke, or anything else"}}, None, False),
        ({"criteria": ["card", "pin", "(none)"]}, True, False),
    ],
)
def test_a_choice_is_checked_unless_it_covers_everything_or_the_task_says_no(encoder, question, of_task, is_checked):
    task = tiny.make_task(encoder, questions={"q": THREE | question}, none_check=of_task)
    assert (answer(task).none_probability is not None) == is_checked


def test_the_check_changes_the_fingerprint_and_no_options_probability(encoder):
    on, off = (tiny.make_task(encoder, questions={"q": THREE}, none_check=own) for own in (None, "learnt"))
    assert answer(on).probabilities == answer(off).probabilities
    assert Judge(on).fingerprint != Judge(off).fingerprint


def test_a_task_that_relies_on_a_check_that_it_lacks_is_refused(encoder, model, tmp_path):
    with pytest.raises(RiparianError, match="none_check needs a text encoder"):
        Judge(tiny.make_task(model, questions={"q": THREE | {"none_check": True}}))
    trigger = {"t": {"question": "q", "option": "(none)", "above": 0.5}}
    with pytest.raises(RiparianError, match=r'watches \(none\), and "q" has no none check'):
        Judge(tiny.make_task(encoder, questions={"q": THREE}, none_check=False, triggers=trigger))
    with pytest.raises(RiparianError, match="Use true or false"):
        Task.load(tiny.write_task(tmp_path / "task.toml", encoder, 'none_check = "off"'))


def test_actions_confidence_and_triggers_use_what_is_left_for_the_options():
    form = AnswerForm(Choice(instructions="?", criteria=["a", "b"], actions=Actions(act=0.8)))
    assert form.answer([0.9, 0.1], 0.0).action == "act"
    doubted = form.answer([0.9, 0.1], 0.25)
    assert (doubted.action, doubted.confidence) == ("review", pytest.approx(2 * 0.675 - 1))
    assert probabilities_of(doubted) == pytest.approx({"a": 0.675, "b": 0.075, "(none)": 0.25})
    assert trigger_probability(doubted, "a") == pytest.approx(0.675)

    turned_away = form.answer([0.9, 0.1], 0.6)
    assert turned_away == ChoiceAnswer("a", 0.0, {"a": 0.9, "b": 0.1}, "abstain", 0.6)
    assert likeliest(turned_away) == ("(none)", 0.6)
    assert [trigger_probability(turned_away, option) for option in ("a", "(none)")] == [0, 0.6]


@pytest.fixture(scope="module")
def checked_tasks(encoder, tmp_path_factory):
    """One task has checks of descriptions, and the other fitted ones. Each has a question of the window."""
    folder = tmp_path_factory.mktemp("checked")
    questions = {"q": THREE, "alone": THREE | {"scope": "event"}}
    task = tiny.make_task(encoder, "int8", questions=questions, window={"size": 2}, none_check=True)
    pick = random.Random(0)
    events = [
        {"key": str(number), "state": f"{word} {pick.randrange(999)}", "labels": dict.fromkeys(questions, word)}
        for number, word in enumerate(["card", "pin", "late", "(none)"] * 8)
    ]
    written = tiny.save_task(folder / "task.toml", task), write_lines(folder / "events.jsonl", events)
    command("fit", *written, "-o", folder / "fitted.toml")
    return [task, Task.load(folder / "fitted.toml")]


@settings(max_examples=12)
@given(streams, all_settings, st.randoms(use_true_random=False), st.sampled_from([0, 1]))
def test_its_bits_are_the_same_in_any_batch_with_any_threads_and_instruction_set(
    checked_tasks, events, chosen, order, which
):
    assert answer(checked_tasks[which]).none_probability is not None
    check_invariance(checked_tasks[which], events, chosen, order)


@pytest.mark.slow
def test_an_event_that_fits_nothing_does_not_escalate_and_another_keeps_its_check(model):
    escalating = bank.task(none_check=None, escalate={"below": 1.0, "model": {"path": str(model)}})
    texts = ["Who wrote Hamlet?", "I want a refund, since my card was stolen"]
    alone = [one.answers["intent"] for one in Judge(replace(escalating, escalate=None)).decide(texts)]
    both = [one.answers["intent"] for one in Judge(escalating).decide(texts)]
    assert [one.escalated for one in both] == [False, True]
    assert [one.none_probability for one in both] == [one.none_probability for one in alone]


@pytest.mark.slow
def test_a_follow_up_fits_if_its_window_does():
    events = [{"key": "a", "state": "My new card has not arrived."}, {"key": "a", "state": "Any news?"}]
    decisions = Judge(bank.task(window={"size": 2})).decide([*events, {"key": "b", "state": "Any news?"}])
    assert [likeliest(one.answers["intent"])[0] for one in decisions] == ["delivery", "delivery", "(none)"]


@pytest.mark.slow
def test_crashes_page_nobody_for_a_full_disk_and_can_go_to_review(tmp_path):
    lines = [
        "panic: assignment to entry in nil map",
        "Out of memory: Killed process 77 (node)",
        "FATAL: role app is not permitted to log in",
        "write /tmp/x: no space left on device",
    ]
    records = [{"@timestamp": 1767603600, "kubernetes": {"container_name": "a"}, "log": line} for line in lines]
    task = tmp_path / "task.toml"
    review = '[triggers.review]\nquestion = "about"\noption = "(none)"\nabove = 0.5\n'
    task.write_text((ROOT / "examples/incidents/incidents.toml").read_text() + review)
    done = riparian("run", task, "-", input="\n".join(map(json.dumps, records)))
    assert [list(one["triggers"]) for one in json_lines(done.stdout)] == [["review"]] * 3 + [["disk_full"]]
    assert "3 fit no option" in done.stderr
