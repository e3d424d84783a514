"""`fit`, `eval` and `explain` with an encoder, alone and with a second model. A run of the task is the judge."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.special import softmax

from riparian import Judge, RiparianError, Task
from riparian.learning.fit.cross_validation import QuestionLabels, make_folds
from riparian.learning.fit.methods.blend import fit_blend
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.methods.encoder_features import Features
from riparian.learning.fit.methods.encoder_head import HeadSearch, Setting
from riparian.learning.fit.thresholds.escalation import thresholds_for_share
from riparian.reports.fit_views import worth_of_escalating
from riparian.schemas.decision import likeliest, probabilities_of
from support import tiny
from support.commands import json_lines, riparian, write_lines
from support.fitting import command, evaluation
from support.invariance import all_settings, check_invariance, streams

INTENT = {"type": "choice", "instructions": "What?", "criteria": ["card", "pin"]}
UPSET = {"type": "noul", "instructions": "Upset?"}
URGENCY = {"type": "score", "instructions": "Urgent?", "criteria": ["low", "high"]}
WORDS = {"card": "the card", "pin": "zzzz 0000"}


def labelled(count, seed, noise=0.0):
    pick = random.Random(seed)
    events = []
    for number, intent in enumerate(list(WORDS) * (count // 2)):
        words = WORDS[pick.choice(list(WORDS)) if pick.random() < noise else intent]
        labels = {"intent": intent, "upset": intent == "pin", "urgency": int(intent == "pin")}
        events.append({"key": str(number), "state": f"{pick.randrange(10**4)} {words}", "labels": labels})
    return events


def two_stages(path, first, second, below=0.9, **keys):
    escalate = {"below": below, "model": {"path": str(second)}}
    return tiny.save_task(path, tiny.make_task(first, escalate=escalate, **{"questions": {"intent": INTENT}} | keys))


def folds_of(truth):
    return make_folds(truth, range(len(truth)), [set()] * len(truth))


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, {"size": 2}])
def test_all_three_types_of_question_are_fitted_even_a_noul_without_criteria(tmp_path, encoder, window):
    questions = {"intent": INTENT, "upset": UPSET, "urgency": URGENCY}
    task = tiny.save_task(tmp_path / "task.toml", tiny.make_task(encoder, questions=questions, window=window))
    command("fit", task, write_lines(tmp_path / "train.jsonl", labelled(60, 0)), "-o", tmp_path / "new.toml")
    result = evaluation(tmp_path / "new.toml", write_lines(tmp_path / "test.jsonl", labelled(60, 1)))
    assert [one["accuracy"] > 0.9 for one in result["questions"].values()] == [True] * 3


def test_fit_refuses_to_write_a_task_that_could_not_start(tmp_path, encoder):
    task = tiny.make_task(encoder, questions={"intent": INTENT, "unlabelled": UPSET})
    path, train = tiny.save_task(tmp_path / "task.toml", task), write_lines(tmp_path / "in.jsonl", labelled(20, 0))
    with pytest.raises(RiparianError, match="Describe both"):
        command("fit", path, train, "-o", tmp_path / "new.toml")
    assert not (tmp_path / "new.toml").exists()


def clusters(options, each, seed):
    """Returns noisy vectors around one direction for each option, their labels, and those directions."""
    directions = np.eye(64)[:options]
    truth = np.repeat(range(options), each)
    return directions[truth] + np.random.default_rng(seed).normal(0, 0.3, (len(truth), 64)), truth, directions


def best_head(vectors, truth, unfitted):
    rows = np.arange(len(truth))
    search = HeadSearch(QuestionLabels(rows.tolist(), truth, folds_of(truth), rows), unfitted, 1)
    settings = [Setting(share, penalty) for share in (0, 0.5, 1) for penalty in (1, 0.1)]
    return search.readout(search.best(Features(vectors), settings, search.labels_alone))


def answers_of(readout, vectors):
    return (readout.scale * vectors @ readout.head.T + readout.bias).argmax(1)


def test_descriptions_help_a_head_that_has_few_labels():
    vectors, truth, directions = clusters(6, 3, 0)
    new_vectors, new_truth, _ = clusters(6, 100, 1)
    described, bare = (
        (answers_of(best_head(vectors, truth, rows), new_vectors) == new_truth).mean()
        for rows in (10 * directions, 0 * directions)
    )
    assert described > bare + 0.1


def test_an_option_without_a_label_is_told_by_its_description():
    vectors, truth, directions = clusters(6, 12, 0)
    kept = truth < 5
    head = best_head(vectors[kept], truth[kept], 10 * directions)
    new_vectors, new_truth, _ = clusters(6, 100, 1)
    is_right = answers_of(head, new_vectors) == new_truth
    assert is_right[new_truth == 5].mean() > 0.6
    assert is_right[new_truth < 5].mean() > 0.85


def stage_with_skill(truth, skill, seed):
    logits = skill * (np.eye(2)[truth] * skill + np.random.default_rng(seed).normal(size=(len(truth), 2)))
    return Candidate("a stage", None, np.arange(len(truth)), softmax(logits, axis=1))


@pytest.mark.parametrize(("second_is_useful", "doesnt_pay"), [(True, False), (False, True)])
def test_a_blend_weighs_each_model_by_its_worth_and_fit_says_when_escalating_doesnt_pay(second_is_useful, doesnt_pay):
    truth = np.arange(600) % 2
    first = stage_with_skill(truth, 1.5, 0)
    second = stage_with_skill(truth, 3, 1) if second_is_useful else stage_with_skill(1 - truth, 1, 1)
    blend_fit = fit_blend(first, second, truth, folds_of(truth))
    assert (blend_fit.blend.second > 0.5) == second_is_useful
    labels = QuestionLabels(list(range(600)), truth, folds_of(truth), comparable=np.arange(600))
    assert ("doesn't pay" in worth_of_escalating(blend_fit, 0.8, labels)) == doesnt_pay


@given(st.integers(1, 4), st.floats(0.05, 0.9), st.integers(0, 100))
def test_thresholds_escalate_the_share_of_events_whatever_the_number_of_questions(questions, share, seed):
    tops = np.random.default_rng(seed).uniform(0.5, 1, (questions, 400))
    thresholds = thresholds_for_share({str(name): dict(enumerate(row)) for name, row in enumerate(tops)}, share)
    escalated = (tops < np.array(list(thresholds.values()))[:, None]).any(0)
    assert escalated.mean() == pytest.approx(share, abs=0.011)


def test_questions_that_are_labelled_on_different_events_divide_the_share():
    tops = np.linspace(0.5, 1, 100)
    thresholds = thresholds_for_share({"a": dict(enumerate(tops)), "b": dict(enumerate(tops, 100))}, 0.2)
    assert [(tops < below).sum() for below in thresholds.values()] == [10, 10]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, encoder, model):
    folder = tmp_path_factory.mktemp("both")
    task = two_stages(folder / "task.toml", encoder, model)
    train = write_lines(folder / "train.jsonl", labelled(120, 0, noise=0.3))
    report = command("fit", task, train, "-o", folder / "new.toml", "--escalate-share", 0.3)
    (folder / "report").write_text(report)
    return folder


@pytest.mark.slow
def test_eval_reports_what_a_run_of_both_fitted_stages_answers(folder):
    events = labelled(200, 1, noise=0.3)
    result = evaluation(folder / "new.toml", write_lines(folder / "test.jsonl", events))
    answers = [decision.answers["intent"] for decision in Judge(Task.load(folder / "new.toml")).decide(events)]
    is_right = np.array([a.choice == event["labels"]["intent"] for a, event in zip(answers, events, strict=True)])
    escalated = np.array([answer.escalated for answer in answers])
    figures = result["questions"]["intent"]
    assert figures["accuracy"] == is_right.mean() > 0.75
    assert figures["escalation"]["share"] == result["escalation"]["share"] == escalated.mean()
    assert figures["escalation"]["sure_accuracy"] == is_right[~escalated].mean()
    assert figures["escalation"]["escalated_accuracy"] == is_right[escalated].mean()
    assert 0.15 < escalated.mean() < 0.45
    assert "second model: a head on layer" in (folder / "report").read_text()
    assert "each model's time" in command("eval", folder / "new.toml", folder / "test.jsonl")


@settings(max_examples=10)
@given(streams, all_settings, st.randoms())
def test_two_fitted_stages_are_as_invariant_as_any_task(folder, events, chosen, random):
    check_invariance(Task.load(folder / "new.toml"), events, chosen, random)


def test_a_second_model_is_shown_only_its_questions_and_keeps_its_fit_when_one_is_added(tmp_path, encoder, model):
    escalate = {"below": 1, "model": {"path": str(model)}, "layout": "questions-first", "questions": ["intent"]}
    task = tiny.make_task(encoder, escalate=escalate, questions={"intent": INTENT, "upset": UPSET})
    train = write_lines(tmp_path / "train.jsonl", labelled(40, 0, noise=0.3))
    flags = ["-o", tmp_path / "new.toml", "--escalate-share", 0.9]
    command("fit", tiny.save_task(tmp_path / "task.toml", task), train, *flags)
    fitted = Task.load(tmp_path / "new.toml")
    more = replace(fitted, questions=fitted.questions | {"again": fitted.questions["intent"]})
    before, after = ([one.answers for one in Judge(task).decide(labelled(10, 1))] for task in (fitted, more))
    assert {name for answers in after for name, answer in answers.items() if answer.escalated} == {"intent"}
    assert [answers["intent"] for answers in after] == [answers["intent"] for answers in before]
    assert evaluation(tmp_path / "new.toml", train)["questions"].keys() == {"intent", "upset"}


def test_escalating_leaves_an_option_without_a_label_its_probability(tmp_path, encoder, model):
    questions = {"intent": INTENT | {"criteria": ["card", "late", "pin"]}}
    task = two_stages(tmp_path / "task.toml", encoder, model, below=1, questions=questions)
    train = write_lines(tmp_path / "train.jsonl", labelled(40, 0, noise=0.3))
    assert "told by its description" in command("fit", task, train, "-o", tmp_path / "new.toml")
    both = Task.load(tmp_path / "new.toml")
    first, escalated = (
        Judge(one).decide(["late"])[0].answers["intent"] for one in (replace(both, escalate=None), both)
    )
    assert escalated.escalated
    assert escalated.probabilities["late"] == pytest.approx(first.probabilities["late"], rel=1e-9)
    assert escalated.probabilities["card"] != pytest.approx(first.probabilities["card"])


def test_held_out_answers_are_blended_as_a_run_blends_them():
    truth = np.arange(600) % 2 * 2  # the option in the middle has no label
    noise = np.random.default_rng(0).normal(size=(2, len(truth), 3))
    logits = [np.eye(3)[truth] + noise[0], 2 * np.eye(3)[truth] + noise[1] - [0, 20, 0]]
    first, second = (Candidate("a stage", None, np.arange(len(truth)), softmax(one, axis=1)) for one in logits)
    blend_fit = fit_blend(first, second, truth, folds_of(truth))
    assert blend_fit.blended[:, 1] == pytest.approx(first.held_out[:, 1])
    run = [blend_fit.blend.logits(one.tolist(), other.tolist()) for one, other in zip(*logits, strict=True)]
    assert softmax(run, axis=1) == pytest.approx(blend_fit.blended, abs=0.1)  # each fold has its own weights


def test_fit_names_a_question_that_escalates_on_top_of_the_share(tmp_path, encoder, model):
    task = two_stages(tmp_path / "task.toml", encoder, model, questions={"intent": INTENT, "other": INTENT})
    train = write_lines(tmp_path / "train.jsonl", labelled(20, 0))
    warnings = riparian("fit", task, train, "-o", tmp_path / "new.toml", "--escalate-share", 0.2).stderr
    assert "other wasn't fitted and still escalates under 0.9" in warnings
    assert "intent wasn't fitted" not in warnings


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "is_measured"), [("evidence-first", True), ("questions-first", False)])
def test_eval_reverses_a_choice_only_if_that_leaves_it_the_same_models(tmp_path, encoder, model, layout, is_measured):
    questions = {"intent": INTENT, "urgency": URGENCY}
    task = two_stages(tmp_path / "task.toml", encoder, model, below=1, questions=questions, layout=layout)
    events = labelled(20, 0)
    train = [event | {"labels": {"urgency": event["labels"]["urgency"]}} for event in events]
    command("fit", task, write_lines(tmp_path / "train.jsonl", train), "-o", tmp_path / "new.toml")
    result = evaluation(tmp_path / "new.toml", write_lines(tmp_path / "test.jsonl", events))
    assert (result["questions"]["intent"]["order_flips"] is not None) == is_measured


def test_a_share_needs_a_second_model(task_file, tmp_path):
    arguments = ("fit", task_file, write_lines(tmp_path / "in.jsonl", labelled(20, 0)), "-o", tmp_path / "new.toml")
    with pytest.raises(RiparianError, match="needs a second model"):
        command(*arguments, "--escalate-share", 0.2)
    with pytest.raises(RiparianError, match="between 0 and 1"):
        command(*arguments, "--escalate-share", 20)


@pytest.mark.slow
def test_an_event_that_the_second_model_cannot_read_is_named_and_left_out(tmp_path, encoder, model):
    task = two_stages(tmp_path / "task.toml", model, encoder, below=1)
    long = {"id": "long", "state": "x " * 140, "labels": {"intent": "pin"}}
    path = write_lines(tmp_path / "in.jsonl", [*labelled(20, 0), long])
    assert "long: for the second model" in riparian("fit", task, path, "-o", tmp_path / "new.toml", status=1).stderr
    result = evaluation(task, path, status=1)
    assert (result["labelled"], result["refused"]) == (20, 1)


@pytest.mark.parametrize("below", [0, 1])
def test_an_explanation_is_the_change_in_a_run_without_that_part(tmp_path, encoder, model, below):
    task = two_stages(tmp_path / "task.toml", encoder, model, below, window={"size": 3})
    states = ["first", "second", {"shop": "the card", "amount": 5}]
    path = write_lines(tmp_path / "in.jsonl", [{"state": state} for state in states])
    (explanation,) = json_lines(command("explain", task, path, "--id", 3))
    assert explanation["answers"]["intent"].get("escalated", False) == bool(below)

    def answer(some):
        return Judge(Task.load(task)).decide({"state": state} for state in some)[-1].answers["intent"]

    choice, probability = likeliest(answer(states))
    runs = [[*states[:2], {"amount": 5}], [*states[:2], {"shop": "the card"}], states[1:], states[::2]]
    assert [gone["name"] for gone in explanation["without"]] == ["shop", "amount", "1", "2"]
    assert [gone["changes"]["intent"] for gone in explanation["without"]] == [
        probabilities_of(answer(run))[choice] - probability for run in runs
    ]
