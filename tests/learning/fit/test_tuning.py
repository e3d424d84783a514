"""`fit --tune`, on a tiny encoder whose vectors hardly hold the answer until it is trained."""

import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import riparian
from riparian import RiparianError, Task
from riparian.learning.fit import tuned_events
from riparian.learning.fit.tuning import training, verdict
from support.families import write_classifier
from support.fitting import INTENT, UPSET, command, evaluation, tickets, write_events, write_task

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "_LEARNING_RATE", 2e-3)  # Random weights have far more to learn than real ones.
    monkeypatch.setattr(training, "_FEWEST_STEPS", 300)


def either_or(count, seed):
    """The option is whether two words that lie apart agree, which no sum of words can tell."""
    pick = random.Random(seed)
    events = []
    for number in pick.sample(range(10**4), count):
        first, second = pick.choice(["yes", "no"]), pick.choice(["low", "high"])
        label = "card" if (first == "yes") == (second == "low") else "pin"
        events.append({"state": f"{first} {number} {second}", "labels": {"intent": label}})
    return events


def coin_tosses(count):
    pick = random.Random(0)
    return [
        {"state": " ".join(pick.sample("abcdefghijklmnopqrstuvwxyz", 6)), "labels": {"intent": label}}
        for label in ["card", "pin"] * (count // 2)
    ]


def test_a_tuned_task_is_better_moves_with_its_model_and_runs_without_torch(encoder, tmp_path):
    Path("out").mkdir()
    train = write_events("train.jsonl", either_or(200, 0))
    report = command("fit", write_task(encoder), train, "-o", "out/new.toml", "--tune", "--target-precision", 0.8)
    assert re.search(r"intent: on 40 events that it never saw, tuning took the accuracy from 0\.\d+ to 1\.000", report)
    shutil.move("out", "moved")
    assert sorted(path.name[:10] for path in Path("moved").iterdir()) == ["new.safete", "new.toml", "new.tuned-"]
    modes = {path.stat().st_mode for path in Path("moved").rglob("*")}
    assert modes == {Path("moved").stat().st_mode, Path("train.jsonl").stat().st_mode}
    test = write_events("test.jsonl", either_or(100, 1))
    assert evaluation("moved/new.toml", test)["questions"]["intent"]["accuracy"] > 0.95

    script = """import sys
sys.modules.update(torch=None, transformers=None)
import riparian
print(riparian.Judge(riparian.Task.load("moved/new.toml")).decide(["no 7 low"])[0].answers["intent"].choice)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "pin\n"

    # A later fit, with or without tuning, still knows what the model has seen.
    with_prefix = Path("moved/new.toml").read_text().replace("[model]", '[model]\nprefix = "no "')
    Path("moved/new.toml").write_text(with_prefix)
    again = command("fit", "moved/new.toml", train, "-o", "again.toml")
    assert "the model was tuned on 160 of the events" in again
    assert re.search(r"commonest answer +40 ", again)


def test_labels_that_were_learnt_by_heart_flatter_no_figure(encoder, monkeypatch):
    monkeypatch.setattr(verdict, "is_clear_gain", lambda gains: True)
    events = coin_tosses(200)
    report = command("fit", write_task(encoder), write_events("train.jsonl", events), "-o", "new.toml", "--tune")
    assert "better than always answering" in report
    assert float(re.search(r"a head on the labels +40 +(\S+) +(\S+)", report)[2]) > 0.6


def test_tuning_that_does_not_pay_leaves_the_plain_fit(encoder, monkeypatch):
    monkeypatch.setattr(training, "_LEARNING_RATE", 10.0)  # It wrecks the model.
    task, train = write_task(encoder), write_events("train.jsonl", tickets(100))
    assert "tuning didn't pay, so this is the plain fit" in command("fit", task, train, "-o", "a.toml", "--tune")
    command("fit", task, train, "-o", "b.toml")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    assert Task.load("a.toml").model.path == str(encoder)
    assert not [path for path in Path().iterdir() if path.is_dir()]


def test_the_seed_decides_the_weights(encoder, monkeypatch):
    monkeypatch.setattr(training, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(verdict, "is_clear_gain", lambda gains: True)
    task = Task.load(write_task(encoder))
    first, same, other = (riparian.fit(task, tickets(60), tune=".", seed=seed).model.path for seed in (1, 1, 2))
    assert first == same != other
    Path(first, "config.json").unlink()
    assert riparian.fit(task, tickets(60), tune=".", seed=1).model.path == f"{first}-2"


@pytest.mark.parametrize(
    "keys", [{"window": {"size": 2}}, {"facts": {"n": {"op": "value", "field": "id"}}}, "escalate"]
)
def test_a_stream_with_off_topic_labels_is_tuned_with_a_window_facts_or_a_second_model(
    encoder, model, monkeypatch, keys
):
    monkeypatch.setattr(training, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(verdict, "is_clear_gain", lambda gains: True)
    keys = {"escalate": {"model": {"path": str(model)}}} if keys == "escalate" else keys
    events = [event | {"key": str(number % 12), "id": number} for number, event in enumerate(tickets(120))]
    for event in events[::6]:
        event |= {"state": event["state"][:5] + " ?!", "labels": {"intent": "(none)"}}
    task = write_task(encoder, none_check=True, **keys)
    report = command("fit", task, write_events("train.jsonl", events), "-o", "new.toml", "--tune")
    assert "on 20 events that it never saw" in report
    assert re.search(r"caught \d of the 4 that fit none", report)


def test_what_cannot_be_tuned_is_refused_before_any_work(encoder, model, tmp_path):
    train = write_events("train.jsonl", tickets(60))
    tasks = {
        'each needs 50 different labelled events. "upset" has 0': (encoder, {"intent": INTENT, "upset": UPSET}),
        "only a text encoder": (model, {"intent": INTENT}),
        "that is no classifier": (write_classifier(tmp_path / "classifier"), {"intent": INTENT}),
    }
    for message, (path, questions) in tasks.items():
        with pytest.raises(RiparianError, match=message):
            command("fit", write_task(path, questions=questions), train, "-o", "new.toml", "--tune")
    assert not list(Path().glob(".tuning*"))


def test_events_that_all_begin_alike_are_refused_before_any_work(encoder, monkeypatch):
    monkeypatch.setattr(tuned_events, "TUNED_TOKENS", 8)
    events = [event | {"state": "the card " * 9 + event["state"]} for event in tickets(60)]
    with pytest.raises(RiparianError, match="the same first 8 tokens"):
        riparian.fit(Task.load(write_task(encoder)), events, tune=".")
