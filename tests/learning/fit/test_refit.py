"""A fit of a task that has one: its examples, its corrections and its thresholds."""

import random
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from riparian import Judge, RiparianError, Task
from riparian.engine.fitted import fitted_file
from support import release
from support.commands import ROOT, json_lines
from support.fitting import INTENT, UPSET, command, evaluation, tickets, write_events, write_task

TRIGGER = {"question": "intent", "option": "pin", "above": 0.9, "clear_below": 0.45}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def relabelled(events, **labels):
    return [event | {"labels": labels} for event in events]


def learnt(name):
    return {key: array.tolist() for key, array in load_file(name).items() if key.startswith(("head/", "bias/"))}


@pytest.fixture(scope="module")
def first_fit(tmp_path_factory, encoder):
    """Returns a folder in which task.toml was fitted on old.jsonl, into fitted.toml."""
    folder = tmp_path_factory.mktemp("first-fit")
    task, events = write_task(encoder, folder / "task.toml"), write_events(folder / "old.jsonl", tickets(40, noise=0.2))
    command("fit", task, events, "-o", folder / "fitted.toml")
    write_events(folder / "new.jsonl", tickets(10, seed=1))
    return folder


@pytest.fixture
def old(first_fit, tmp_path):
    """Copies the first fit into the working directory, and returns its events."""
    shutil.copytree(first_fit, tmp_path, dirs_exist_ok=True)
    return json_lines((tmp_path / "old.jsonl").read_text())


def test_a_fit_that_lacks_examples_is_refused_unless_it_may_forget(old):
    with pytest.raises(RiparianError, match=r'40 of the 40 examples that "intent" was fitted on are missing.*--forget'):
        command("fit", "fitted.toml", "new.jsonl", "-o", "next.toml")
    with pytest.raises(RiparianError, match="1 of the 40"):
        command("fit", "fitted.toml", write_events("most.jsonl", old[1:]), "new.jsonl", "-o", "next.toml")
    assert not Path("next.toml").exists()
    command("fit", "fitted.toml", "new.jsonl", "-o", "next.toml", "--forget")
    command("fit", "next.toml", "new.jsonl", "-o", "last.toml")


def test_overwriting_a_fit_with_one_on_far_fewer_examples_is_refused(old):
    with pytest.raises(RiparianError, match=r"fitted\.safetensors was fitted on 40 examples"):
        command("fit", "task.toml", "new.jsonl", "-o", "fitted.toml", "--force")
    command("fit", "task.toml", write_events("next-month.jsonl", tickets(30, seed=2)), "-o", "fitted.toml", "--force")


@pytest.mark.parametrize("inputs", [("old.jsonl", "corrections.jsonl"), ("corrections.jsonl", "old.jsonl")])
def test_a_correction_wins_wherever_it_stands_and_in_every_later_fit(old, inputs):
    corrections = relabelled(old[:1], intent="pin")
    write_events("corrections.jsonl", corrections)
    command("fit", "task.toml", write_events("right.jsonl", corrections + old[1:]), "-o", "right.toml")
    assert "1 event has a correction" in command("fit", "fitted.toml", *inputs, "-o", "next.toml")
    command("fit", "next.toml", *inputs, "-o", "again.toml")
    assert learnt("fitted.safetensors") != learnt("right.safetensors")
    assert learnt("next.safetensors") == learnt("again.safetensors") == learnt("right.safetensors")

    command("fit", "again.toml", *inputs, write_events("taken-back.jsonl", old[:1]), "-o", "back.toml")
    assert learnt("back.safetensors") == learnt("fitted.safetensors")


@pytest.mark.parametrize(
    "keys",
    [
        {"questions": {"intent": INTENT | {"instructions": "Which?"}}},
        {"input": {"mask": {"patterns": ["the"]}}},
        {"input": {"state": ["state"]}},
        {"window": {"size": 2}},
        {"facts": {"count": {"op": "count"}}, "history": {"one_key": True}},
        {"model": "language model"},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_an_edit_of_the_task_neither_hides_missing_examples_nor_makes_any(old, encoder, model, keys):
    own = {key: value for key, value in keys.items() if key != "model"}
    task = write_task(model if "model" in keys else encoder, "edited.toml", fitted="fitted.safetensors", **own)
    command("fit", task, "old.jsonl", "-o", "next.toml")
    with pytest.raises(RiparianError, match="examples that"):
        command("fit", task, write_events("half.jsonl", old[:20]), "new.jsonl", "-o", "last.toml")


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_table_corrects_json_events(encoder, has_ids):
    facts = {"facts": {"spent": {"op": "sum", "field": "amount", "within": "1h"}}} if has_ids else {}
    task = write_task(encoder, input={"state": ["state", "amount"]}, **facts)
    events = [
        event | {"id": n if has_ids else None, "key": "a", "time": 1700000000 + n, "amount": n + 0.5}
        for n, event in enumerate(tickets(20))
    ]
    row = f"{0 if has_ids else ''},a,1700000000,{events[0]['state']},0.50,pin"
    Path("fix.csv").write_text(f"id,key,time,state,amount,labels.intent\n{row}\n")
    report = command("fit", task, write_events("old.jsonl", events), "fix.csv", "-o", "next.toml")
    assert "1 event has a correction" in report
    assert ("1 duplicate was skipped" in report) == has_ids


def test_a_question_needs_only_its_own_examples(encoder):
    task = write_task(encoder, questions={"intent": INTENT, "upset": UPSET})
    moods = [event | {"labels": {"upset": n % 2}} for n, event in enumerate(tickets(20, seed=1))]
    command("fit", task, write_events("a.jsonl", tickets(20)), write_events("b.jsonl", moods), "-o", "fitted.toml")
    command("fit", "fitted.toml", "a.jsonl", "-o", "next.toml")
    with pytest.raises(RiparianError, match='10 of the 20 examples that "upset"'):
        command("fit", "next.toml", "a.jsonl", write_events("c.jsonl", moods[:10]), "-o", "last.toml")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Puts the fits that a release wrote into the working directory."""
    pinned = ROOT / "tests/release/2ab6674"
    shutil.copytree(pinned, tmp_path, dirs_exist_ok=True)
    release.write_model("llama", tmp_path / "model")
    monkeypatch.setattr(release, "pinned_models", lambda: release.pinned(str(pinned / "models.json.gz")))
    release.write_model("bert", tmp_path / "encoder")


@pytest.mark.parametrize(
    ("task", "events"),
    [("encoder.toml", "tickets.jsonl"), ("language-model.toml", "tickets.jsonl"), ("trees.toml", "payments.jsonl")],
)
def test_a_released_fit_is_not_forgotten_and_a_whole_refit_has_todays_defaults(released, task, events):
    few = write_events("few.jsonl", json_lines(Path(events).read_text())[:20])
    with pytest.raises(RiparianError, match="are missing"):
        command("fit", task, few, "-o", "next.toml")
    command("fit", task, few, events, "-o", "next.toml")
    assert fitted_file.provenance(Path("next.safetensors").read_bytes(), Task.load("next.toml")).defaults > 1


def test_a_correction_that_comes_first_wins_over_a_released_fits_label(released):
    events = json_lines(Path("tickets.jsonl").read_text())
    corrections = write_events("corrections.jsonl", relabelled(events[:1], intent="card"))
    command("fit", "encoder.toml", corrections, "tickets.jsonl", "-o", "first.toml")
    right = write_events("right.jsonl", relabelled(events[:1], intent="card") + events[1:])
    command("fit", "encoder.toml", right, "-o", "right.toml")
    assert learnt("first.safetensors") == learnt("right.safetensors") != learnt("encoder.safetensors")


def test_a_question_that_keeps_its_released_fit_keeps_its_answers(released):
    moods = [event | {"labels": {"upset": n % 2}} for n, event in enumerate(tickets(12))]
    command("fit", "language-model.toml", write_events("moods.jsonl", moods), "-o", "next.toml")
    before, after = (evaluation(task, "tickets.jsonl")["questions"] for task in ("language-model.toml", "next.toml"))
    assert before == after
    explained = json_lines(command("explain", "next.toml", "tickets.jsonl", "--id", "t-0"))[0]["answers"]["intent"]
    decided = Judge(Task.load("language-model.toml")).decide(["my pin 582"])[0].answers["intent"]
    assert explained["probabilities"] == decided.probabilities


@pytest.mark.slow
def test_a_threshold_that_a_released_fit_chose_needs_its_target(released):
    with pytest.raises(RiparianError, match=r'below = 0\.987959329 of "intent" needs --escalate-share'):
        command("fit", "escalating.toml", "tickets.jsonl", "-o", "next.toml")
    edit("encoder.toml", 'type = "choice"', 'type = "choice"\nactions = { act = 0.623, review = 0.5 }')
    with pytest.raises(RiparianError, match=r'act = 0\.623 of "intent" needs --target-precision'):
        command("fit", "encoder.toml", "tickets.jsonl", "-o", "next.toml")
    edit("trees.toml", "above = 0.5\n\n", "above = 0.971\n\n")
    with pytest.raises(RiparianError, match=r"above = 0\.971 needs --trigger review"):
        command("fit", "trees.toml", "payments.jsonl", "-o", "next.toml")
    command("fit", "encoder.toml", "tickets.jsonl", "-o", "next.toml", "--target-precision", 0.7)
    edit("trees.toml", "above = 0.971", "above = 0.98")
    assert "keeps above = 0.98" in command("fit", "trees.toml", "payments.jsonl", "-o", "kept.toml")


@pytest.mark.slow
def test_a_refit_sets_each_threshold_as_its_flag_would(encoder, model):
    escalate = {"model": {"path": str(model)}}
    task = write_task(encoder, triggers={"pins": TRIGGER}, escalate=escalate)
    old, new = write_events("old.jsonl", tickets(60)), write_events("new.jsonl", tickets(80, seed=1, noise=0.3))
    for_act = ["--target-precision", 0.8, "--escalate-share", 0.3]
    for_trigger = ["--trigger", "pins", "--target-recall", 0.8]
    command("fit", task, old, "-o", "1.toml", *for_act)
    command("fit", "1.toml", old, "-o", "2.toml", *for_trigger)
    command("fit", "2.toml", old, new, "-o", "3.toml")
    command("fit", task, old, new, "-o", "asked.toml", *for_act)
    command("fit", "asked.toml", old, new, "-o", "asked.toml", "--force", *for_trigger)

    def thresholds(task):
        return task.questions["intent"].actions.act, task.triggers["pins"].above, task.escalate.below["intent"]

    before, refitted, asked = (Task.load(name) for name in ("2.toml", "3.toml", "asked.toml"))
    assert thresholds(refitted) == thresholds(asked)
    assert all(one != other for one, other in zip(thresholds(before), thresholds(refitted), strict=True))
    assert refitted.triggers["pins"].clear_below == pytest.approx(refitted.triggers["pins"].above / 2, rel=1e-2)

    command("fit", "3.toml", old, new, "-o", "4.toml", "--trigger", "pins", "--target-precision", 0.7)
    trigger = Task.load("4.toml").triggers["pins"]
    assert (trigger.precision, trigger.recall) == (0.7, None)


def test_a_refit_that_misses_a_kept_target_keeps_no_old_threshold(encoder):
    questions = {"intent": INTENT | {"actions": {"act": 0.9, "precision": 0.9}}}
    old = write_events("old.jsonl", tickets(80))
    pick = random.Random(0)
    noise = write_events("noise.jsonl", [e | {"state": str(pick.random())} for e in tickets(20)])
    command("fit", write_task(encoder, questions=questions), old, "-o", "acts.toml")
    before = Path("acts.toml").read_text()
    assert "as it was" in command("fit", "acts.toml", noise, "-o", "acts.toml", "--force", "--forget", status=1)
    assert Path("acts.toml").read_text() == before
    command("fit", "acts.toml", noise, "-o", "next.toml", "--forget", status=1)
    assert not Path("next.toml").exists() and not Path("next.safetensors").exists()

    command("fit", write_task(encoder, triggers={"pins": TRIGGER | {"precision": 0.9}}), old, "-o", "fires.toml")
    assert "wrote nothing" in command("fit", "fires.toml", noise, "-o", "last.toml", "--forget", status=1)
    assert not Path("last.toml").exists()


def test_a_threshold_without_a_target_is_the_users_own_and_stays(old):
    edit("fitted.toml", "[questions.intent]", "[questions.intent]\nactions = { act = 0.925, review = 0.5 }")
    assert "it keeps act = 0.925" in command("fit", "fitted.toml", "old.jsonl", "new.jsonl", "-o", "next.toml")
    assert Task.load("next.toml").questions["intent"].actions.act == 0.925
