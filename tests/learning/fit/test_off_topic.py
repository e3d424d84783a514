"""Fitting and measuring the none check, and telling drift, with the real MiniLM."""

import random
from pathlib import Path

import numpy as np
import pytest

from riparian import Judge, Task
from riparian.learning.fit.cross_validation import (
    OffTopic,
    QuestionLabels,
    folds_of_off_topic,
    forward_folds,
    make_folds,
)
from riparian.learning.fit.methods.none_check import Sample, fit_none_check, has_catch_all
from riparian.schemas.decision import likeliest
from support import bank, tiny
from support.commands import riparian
from support.fitting import command, evaluation, write_events


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(task, events, *flags):
    written = tiny.save_task(Path("task.toml"), task), write_events("train.jsonl", events)
    return command("fit", *written, "-o", "fitted.toml", "--force", "--forget", *flags)


def as_labelled(texts, label):
    return [{"state": text, "labels": {"intent": label}} for text in texts]


def clusters(centres, count, pick, spread=0.1):
    points = np.repeat(centres, count, axis=0) + spread * pick.normal(size=(count * len(centres), centres.shape[1]))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def turned_away(check, vectors):
    return (check.logits(vectors @ check.rows.T, []) > 0).mean()


def fitted_check(vectors, truth, descriptions, off_topic=()):
    folds = make_folds(truth, range(len(truth)), [set()] * len(truth))
    labels = QuestionLabels(list(range(len(truth))), truth, folds, truth, off_topic=OffTopic(range(len(off_topic))))
    others = Sample(np.reshape(off_topic, (-1, 64)), folds_of_off_topic(labels))
    return fit_none_check(Sample(vectors, folds), truth, descriptions, others, is_default=True).check


def test_a_rare_option_and_one_with_no_label_are_not_the_ones_that_are_turned_away():
    pick, centres = np.random.default_rng(0), np.eye(64)[:5]
    vectors = np.vstack([clusters(centres[:2], 200, pick), clusters(centres[2:3], 4, pick)])
    check = fitted_check(vectors, np.repeat([0, 1, 2], [200, 200, 4]), centres[:4])
    shares = [turned_away(check, clusters(centres[one : one + 1], 500, pick)) for one in range(5)]
    assert max(shares[:4]) < 0.15
    assert shares[4] > 0.9


def test_labels_of_none_catch_more_of_their_kind():
    pick, centres = np.random.default_rng(0), np.eye(64)[:3]
    near = centres[:1] + 0.5 * np.eye(64)[9]
    vectors, truth = clusters(centres, 30, pick), np.repeat([0, 1, 2], 30)
    plain, taught = (
        fitted_check(vectors, truth, centres),
        fitted_check(vectors, truth, centres, clusters(near, 20, pick)),
    )
    real, off_topic = clusters(centres, 300, pick), clusters(near, 500, pick)
    assert turned_away(taught, off_topic) > turned_away(plain, off_topic) + 0.3
    assert turned_away(taught, real) < 0.1


def test_in_a_stream_no_off_topic_example_is_learnt_from_before_its_time():
    folds, tested = forward_folds(100)
    off_topic = OffTopic(range(5), positions=[3, 45, 60, 90, 100])
    labels = QuestionLabels(list(range(100)), np.zeros(100), folds, tested, "forward", off_topic=off_topic)
    later_folds = [(train.tolist(), test.tolist()) for train, test in folds_of_off_topic(labels)[4:]]
    assert later_folds == [([0], [1]), ([0, 1], [2]), ([0, 1, 2], []), ([0, 1, 2], [3, 4])]


def test_a_fit_keeps_the_check_that_a_trigger_watches_and_leaves_a_catch_all_its_events(encoder):
    pick = random.Random(0)

    def answer_after_fit(options, labels, **keys):
        events = [{"state": f"{pick.random()}", "labels": {"intent": label}} for label in labels * 8]
        fit(tiny.make_task(encoder, questions={"intent": bank.INTENT | {"criteria": options}}, **keys), events)
        return Judge(Task.load("fitted.toml")).decide(["x"])[0].answers["intent"]

    options, review = ["card", "pin", "late"], {"review": {"question": "intent", "option": "(none)", "above": 0.5}}
    assert answer_after_fit(options, options).none_probability is None
    assert answer_after_fit(options, options, triggers=review).none_probability is not None
    assert answer_after_fit(["card", "pin"], ["card", "pin", "(none)"]).none_probability is not None
    assert answer_after_fit(["card", "pin", "other"], ["card", "pin", "(none)"]).none_probability is None


def test_options_that_are_no_topics_are_told_from_their_events():
    pick, centres = np.random.default_rng(0), np.eye(64)[:3]
    truth = np.repeat([0, 1, 2], 20)
    assert not has_catch_all(clusters(centres, 20, pick), truth)
    assert has_catch_all(np.vstack([clusters(centres[:2], 20, pick), clusters(0 * centres[:1], 20, pick)]), truth)


@pytest.mark.slow
def test_a_promise_says_what_it_covers_and_eval_counts_both_kinds():
    assert "holds only for events that fit an option" in fit(bank.task(), bank.labelled(), "--target-precision", 0.9)
    said = fit(bank.task(), bank.labelled(with_none=True), "--target-precision", 0.9)
    assert "holds while at most 14% of the events fit no option" in said

    events = bank.labelled()[:30] + as_labelled(bank.home_requests(40), "(None)")
    figures = evaluation("fitted.toml", write_events("test.jsonl", events))["questions"]["intent"]
    decisions = Judge(Task.load("fitted.toml")).decide(events)
    away = [likeliest(one.answers["intent"])[0] == "(none)" for one in decisions]
    expected = {"real": 30, "turned_away": sum(away[:30]), "off_topic": 40, "caught": sum(away[30:])}
    assert figures["none"] == expected | {"is_on": True, "choice_accuracy": 1}
    assert sum(away[30:]) >= 38
    assert figures["accuracy"] == (30 - sum(away[:30]) + sum(away[30:])) / 70
    assert not any(
        one.answers["intent"].action == "act" for one, is_away in zip(decisions, away, strict=True) if is_away
    )


@pytest.mark.slow
def test_without_a_check_off_topic_labels_still_count_against_a_promise():
    task = bank.task(none_check=False)
    fit(task, bank.labelled(), "--target-precision", 0.9)
    trusting = Task.load("fitted.toml").questions["intent"].actions.act
    said = fit(task, bank.labelled() + as_labelled(bank.home_requests(100), "(none)"), "--target-precision", 0.9)
    assert "will get an option too" in said
    assert Task.load("fitted.toml").questions["intent"].actions.act > trusting + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("options", [["pin", "not about the pin"], ["pin", "close", "other"], ["pin", "close", "chat"]])
def test_options_that_cover_everything_lose_no_accuracy(options):
    events = bank.labelled(with_none=True)
    for event in events:
        event["labels"]["intent"] = own if (own := event["labels"]["intent"]) in options else options[-1]
    fit(bank.task(questions={"intent": bank.INTENT | {"criteria": options}}), events)
    decisions = Judge(Task.load("fitted.toml")).decide(bank.home_requests(5))
    assert [one.answers["intent"].none_probability for one in decisions] == [None] * 5


@pytest.mark.slow
def test_eval_and_doctor_tell_drift_without_labels_and_show_what_no_longer_fits():
    fit(bank.task(), bank.labelled())
    same = write_events("same.jsonl", [{"state": text} for text in bank.tickets(200)])
    changed = write_events("changed.jsonl", [{"state": text} for text in bank.tickets(100) + bank.home_requests(100)])
    assert evaluation("fitted.toml", same)["drift"]["intent"]["findings"] == []
    drift = evaluation("fitted.toml", changed)["drift"]["intent"]
    assert drift["now"]["shares"]["(none)"] == pytest.approx(0.5, abs=0.05)
    assert len({misfit["event"] for misfit in drift["misfits"]} & set(bank.home_requests(100))) >= 4

    assert "have changed" not in riparian("doctor", "fitted.toml", same).stderr
    done = riparian("doctor", "fitted.toml", changed)
    assert "intent: the events have changed" in done.stderr
    assert drift["misfits"][-1]["event"] in done.stdout


@pytest.mark.slow
def test_a_fit_that_is_given_the_stream_beside_its_labels_sees_no_drift_in_that_stream():
    stream = [{"state": text} for text in bank.tickets(100) + bank.home_requests(1200)]
    random.Random(0).shuffle(stream)
    fit(bank.task(), bank.labelled() + stream)
    drift = evaluation("fitted.toml", write_events("later.jsonl", stream[:200]))["drift"]["intent"]
    assert (drift["fitted"]["events"], drift["findings"]) == (1420, [])
