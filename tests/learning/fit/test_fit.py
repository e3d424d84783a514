"""`fit`, `eval` and `explain`, around a tiny model."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, RiparianError, Settings, Task
from riparian.engine.fitted import fitted_file
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.readout import Readout
from riparian.schemas.decision import probabilities_of
from support import tiny
from support.commands import json_lines, riparian, write_lines
from support.fitting import command
from support.invariance import all_settings, check_invariance, streams

WORDS = {"card": "the card", "pin": "zzzz 0000"}


def labelled(count, seed):
    pick = random.Random(seed)
    return [
        {"key": str(n), "state": f"{pick.randrange(10**4)} {WORDS[intent]}", "labels": {"intent": intent}}
        for n, intent in enumerate(list(WORDS) * (count // 2))
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("fit")
    task = tiny.write_task(folder / "task.toml", model, "# mine\nwindow = { size = 2 }")
    train = write_lines(folder / "train.jsonl", labelled(80, 0))
    (folder / "out").mkdir()
    report = command("fit", task, train, "-o", folder / "out/new.toml", "--target-precision", 0.9)
    (folder / "report").write_text(report)
    return folder


def evaluate(task, path, **options):
    done = riparian("eval", task, path, "--json", **options)
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_fitting_turns_chance_into_good_answers_and_leaves_the_rest_alone(folder):
    test = write_lines(folder / "test.jsonl", labelled(60, 1))
    (before, warnings), (after, silence) = (evaluate(folder / name, test) for name in ("task.toml", "out/new.toml"))
    assert "than always giving the commonest answer" in warnings
    assert before["questions"]["intent"]["accuracy"] < 0.7 < 0.9 < after["questions"]["intent"]["accuracy"]
    assert after["questions"]["intent"]["actions"]["act"]["precision"] >= 0.9
    assert silence == ""
    assert "80 of these events were used for fitting" in evaluate(folder / "out/new.toml", folder / "train.jsonl")[1]

    old, new = (
        json_lines(riparian("run", folder / n, "-", input="x").stdout)[0] for n in ("task.toml", "out/new.toml")
    )
    assert [old["answers"][name] == new["answers"][name] for name in old["answers"]] == [False, True, True]
    assert (new["task_version"], new["fingerprint"] == old["fingerprint"]) == (2, False)
    assert new["usage"]["computed_tokens"] <= old["usage"]["computed_tokens"]
    assert "# mine" in (folder / "out/new.toml").read_text()
    assert "with 90% confidence" in (folder / "report").read_text()


@pytest.mark.slow
@settings(max_examples=15)
@given(streams, all_settings, st.randoms())
def test_a_fitted_task_is_as_invariant_as_any(folder, events, chosen, random):
    check_invariance(Task.load(folder / "out/new.toml"), events, chosen, random)


def test_it_replays_from_a_recording_without_its_files(folder, tmp_path):
    for name in ("new.toml", "new.safetensors"):
        (tmp_path / name).write_bytes((folder / "out" / name).read_bytes())
    riparian("run", tmp_path / "new.toml", folder / "train.jsonl", "--record", tmp_path / "rec")
    (tmp_path / "new.safetensors").unlink()
    assert riparian("replay", tmp_path / "rec").stdout.startswith("80 decisions agree")


def test_another_model_wording_or_version_is_refused(folder, tmp_path, model):
    text, data = (folder / "out/new.toml").read_text(), (folder / "out/new.safetensors").read_bytes()
    other = tiny.write_llama(tmp_path / "other", lambda weights: weights["model.norm.weight"].fill(2))
    for task, file, message in [
        (text.replace("What?", "Which?"), data, 'another wording of "intent"'),
        (text.replace(str(model), str(other)), data, "another model"),
        (text, data.replace(b'"schema\\":1', b'"schema\\":3'), "of version 3"),
        (text, data[:-9], "is damaged"),
    ]:
        (tmp_path / "new.toml").write_text(task)
        (tmp_path / "new.safetensors").write_bytes(file)
        with pytest.raises(RiparianError, match=message):
            Judge(Task.load(tmp_path / "new.toml"))


def test_a_later_fit_keeps_the_questions_that_it_has_no_labels_for(folder, tmp_path):
    events = [event | {"labels": {"Upset": event["labels"]["intent"] == "pin"}} for event in labelled(20, 2)]
    command("fit", folder / "out/new.toml", write_lines(tmp_path / "more.jsonl", events), "-o", tmp_path / "newer.toml")
    first, second = (
        Judge(Task.load(p)).decide(["x"])[0].answers for p in (folder / "out/new.toml", tmp_path / "newer.toml")
    )
    assert (first["intent"] == second["intent"], first["upset"] == second["upset"]) == (True, False)


@pytest.mark.slow
def test_a_head_is_its_product_with_transformers_hidden_state_and_skips_later_layers(tmp_path, model):
    import torch

    from support import oracle

    questions = {"intent": tiny.QUESTIONS["intent"]}
    loaded_task = Judge(tiny.make_task(model, questions=questions))._loaded_task
    head, bias = tiny.integer_noise(0, 4, 96), np.float32([0, 1, 2, 0])
    file = fitted_file.Fitted({"intent": Readout(0.5, bias, head, layer=1)})
    (tmp_path / "f").write_bytes(fitted_file.encode(file, open_models(loaded_task.task)))
    judge = Judge(tiny.make_task(model, questions=questions, fitted=str(tmp_path / "f")), Settings())
    reference, tokens = (
        oracle.load(model),
        loaded_task.stages[0]
        .prompt.whole(loaded_task.stages[0].prompt.branches["intent"], [loaded_task.stages[0].prompt.event("hello")[0]])
        .tokens,
    )
    with torch.inference_mode():
        hidden = reference.model.norm(reference(torch.tensor([tokens]), output_hidden_states=True).hidden_states[1])
    expected = torch.tensor(0.5 * head @ hidden[0, -1].numpy() + bias).softmax(0)
    ours = probabilities_of(judge.decide(["hello"])[0].answers["intent"])
    np.testing.assert_allclose(list(ours.values()), expected, atol=1e-4)
    assert (
        judge._loaded_task.stages[0].engine.stats().token_bytes == loaded_task.stages[0].engine.stats().token_bytes / 2
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["card"] * 9, 'all 9 labels are "card"'),
        (["card"] * 9 + ["pin"], "too few"),
        (["card", "pni"], 'line 3: the label of "intent": "pni" is none of card, pin'),
        (["", " "], "has no labelled event"),
    ],
)
def test_labels_that_cannot_be_fitted_are_explained(task_file, tmp_path, labels, message):
    (tmp_path / "in.csv").write_text("text,labels.intent\n" + "".join(f"t{n},{x}\n" for n, x in enumerate(labels)))
    assert message in riparian("fit", task_file, tmp_path / "in.csv", "-o", tmp_path / "new.toml", status=2).stderr
    assert not (tmp_path / "new.toml").exists()


def test_too_few_labels_reach_no_target_precision(task_file, tmp_path):
    path, new = write_lines(tmp_path / "in.jsonl", labelled(20, 0)), tmp_path / "new.toml"
    assert "too few to promise" in command("fit", task_file, path, "-o", new, "--target-precision", 0.95, status=1)
    assert Task.load(new).questions["intent"].actions is None


def test_eval_says_when_the_order_of_options_matters(task_file, tmp_path):
    task_file.write_text('readout = "letters"\n' + task_file.read_text())
    path = write_lines(tmp_path / "in.jsonl", [e | {"state": f"<b>{e['state']}"} for e in labelled(20, 0)])
    done = riparian("eval", task_file, path, "--html", tmp_path / "page.html")
    assert "change when the options are listed in reverse" in done.stderr
    assert "the worst mistakes" in done.stdout
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600  # It shows events.
    page = (tmp_path / "page.html").read_text()
    assert ("&lt;b&gt;" in page, "<b>" in page) == (True, False)


def test_an_explanation_is_the_change_in_a_run_without_that_part(tmp_path, model):
    task = tiny.write_task(tmp_path / "task.toml", model, "window = { size = 3 }")
    states = ["first", "second", {"shop": "the card", "amount": 5}]
    path = write_lines(tmp_path / "in.jsonl", [{"state": state} for state in states])
    (explanation,) = json_lines(command("explain", task, path, "--id", 3))
    choice = explanation["answers"]["intent"]["choice"]

    def probability(some):
        return Judge(Task.load(task)).decide({"state": s} for s in some)[-1].answers["intent"].probabilities[choice]

    runs = [[*states[:2], {"amount": 5}], [*states[:2], {"shop": "the card"}], states[1:], states[::2]]
    assert [gone["name"] for gone in explanation["without"]] == ["shop", "amount", "1", "2"]
    assert [gone["changes"]["intent"] for gone in explanation["without"]] == [
        probability(r) - probability(states) for r in runs
    ]
    assert explanation["without"][2]["changes"]["upset"] == 0
    assert "field shop" in command("explain", task, path, "--format", "table")
