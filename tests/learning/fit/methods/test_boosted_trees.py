"""Trees over facts and the model: their arithmetic, and the whole job of fitting and running them."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

from riparian import Judge, RiparianError, Settings, Task
from riparian.engine.fitted.trees import tree_logits
from riparian.learning.fit.methods.boosted_trees import fit_trees
from support import tiny
from support.commands import json_lines, riparian, write_lines
from support.fitting import command, evaluation
from support.payments import FACTS, with_frauds

FRAUD = {"fraud": {"type": "noul", "instructions": "Fraud?"}}
KEYS = {
    "questions": FRAUD,
    "facts": {"unusual": FACTS["unusual"], "gap": FACTS["gap"]},
    "triggers": {"review": {"question": "fraud", "above": 0.123}},
}


@pytest.mark.parametrize("labelled", [[0, 3], [0, 1, 3]])
def test_trees_give_scikit_learns_probabilities_with_missing_values_and_options(labelled):
    random = np.random.default_rng(0)
    features = random.normal(size=(1200, 4))
    truth = np.array(labelled)[(features[:, 0] > 0).astype(int) + (len(labelled) > 2) * (features[:, 1] > 1)]
    features = features.round(1)  # With so few values, scikit-learn has the same cuts.
    features[random.random(features.shape) < 0.1] = np.nan
    trees = fit_trees(features[:600], truth[:600], 4, reads_model=False)
    booster = HistGradientBoostingClassifier(max_iter=150, max_depth=3, l2_regularization=10, early_stopping=False)
    features[600:] = random.permuted(features[:600], axis=0)
    expected = booster.fit(features[:600], truth[:600]).predict_proba(features[600:])
    logits = tree_logits(trees, features[600:])
    np.testing.assert_allclose(softmax(logits[:, labelled], axis=1), expected, atol=1e-12)
    assert softmax(logits, axis=1)[:, 2].mean() < 0.01
    assert tree_logits(trees, features[700:701]).tobytes() == logits[100].tobytes()


def test_trees_find_the_edge_of_a_rare_option_in_a_long_tail():
    amounts = np.random.default_rng(0).lognormal(3, 1, (60_000, 1))
    is_fraud = amounts[:, 0] > np.quantile(amounts, 0.9985)
    trees = fit_trees(amounts[:40_000], is_fraud[:40_000].astype(int), 2, reads_model=False)
    assert average_precision_score(is_fraud[40_000:], np.diff(tree_logits(trees, amounts[40_000:]))) > 0.9


@pytest.fixture(scope="module")
def folder(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("trees")
    task = tiny.save_task(folder / "task.toml", tiny.make_task(encoder, **KEYS))
    train = write_lines(folder / "train.jsonl", with_frauds(800, 0))
    flags = ["--trigger", "review", "--target-precision", 0.8]
    (folder / "report").write_text(command("fit", task, train, "-o", folder / "new.toml", *flags))
    return folder


@pytest.mark.slow
def test_facts_with_the_model_catch_both_kinds_of_fraud_and_eval_reports_what_a_run_gives(folder):
    events = with_frauds(600, 1, start=800)
    task = Task.load(folder / "new.toml")
    decisions = Judge(task).decide(events)
    is_fraud = np.array([event["labels"]["fraud"] for event in events])
    precision = average_precision_score(is_fraud, [decision.answers["fraud"].noul for decision in decisions])
    assert precision > 0.9  # Either kind alone gives about 0.7.
    has_fired = np.array([decision.triggers is not None for decision in decisions])
    assert task.triggers["review"].above != 0.123 and is_fraud[has_fired].mean() >= 0.8

    figures = evaluation(folder / "new.toml", write_lines(folder / "test.jsonl", events))["questions"]["fraud"]
    assert figures["options"]["yes"]["average_precision"] == pytest.approx(precision)
    assert figures["triggers"]["review"]["precision"] == is_fraud[has_fired].mean()
    report = (folder / "report").read_text()
    assert "tested on later events" in report and "always the commonest answer" in report


def test_trees_give_the_same_bits_in_any_batch_and_replay_without_their_files(folder):
    events = with_frauds(100, 2)
    task = Task.load(folder / "new.toml")
    alone = Judge(task, Settings(max_batch_tokens=16, cache_mb=0, isa="portable"))
    assert [alone.decide([event])[0].answers for event in events] == [d.answers for d in Judge(task).decide(events)]
    riparian("run", folder / "new.toml", write_lines(folder / "some.jsonl", events), "--record", folder / "rec")
    assert riparian("replay", folder / "rec").stdout.startswith("100 decisions agree")


def test_explain_names_the_fact_that_made_the_answer(folder):
    usual = [event | {"key": "a", "amount": 10, "state": "1 the card"} for event in with_frauds(5, 3)]
    usual[-1]["amount"] = 90
    path = write_lines(folder / "usual.jsonl", usual)
    (explanation,) = json_lines(command("explain", folder / "new.toml", path, "--id", "p4"))
    changes = {gone["name"]: gone["changes"]["fraud"] for gone in explanation["without"]}
    assert explanation["answers"]["fraud"]["noul"] > 0.5
    assert changes["unusual"] < -0.3 < changes["gap"]


@pytest.mark.slow
def test_a_trigger_that_misses_its_target_leaves_the_task_that_it_would_replace(folder):
    before = [(folder / name).read_bytes() for name in ("new.toml", "new.safetensors")]
    few = write_lines(folder / "few.jsonl", with_frauds(200, 2))
    flags = ["-o", folder / "new.toml", "--force", "--trigger", "review", "--target-precision", 0.999]
    assert "as it was" in command("fit", folder / "task.toml", few, *flags, status=1)
    assert [(folder / name).read_bytes() for name in ("new.toml", "new.safetensors")] == before


@pytest.mark.slow
def test_explain_warns_of_a_recording_that_another_fit_made(folder):
    events = write_lines(folder / "two.jsonl", with_frauds(2, 3))
    riparian("run", folder / "new.toml", events, "--record", folder / "two.rec")
    (folder / "later.toml").write_text((folder / "new.toml").read_text().replace("version = 2", "version = 3"))
    for task, is_another in (("new.toml", False), ("later.toml", True)):
        assert ("another task or fit" in riparian("explain", folder / task, folder / "two.rec").stderr) == is_another


def test_trees_are_refused_with_other_facts(folder):
    (folder / "edited.toml").write_text((folder / "new.toml").read_text().replace("ratio_to_median", "max"))
    with pytest.raises(RiparianError, match=r"\[facts\] or \[history\]"):
        Judge(Task.load(folder / "edited.toml"))


def test_where_the_facts_are_enough_the_model_is_not_run_and_a_refit_names_the_threshold_that_it_keeps(folder):
    events = [event | {"state": "x"} for event in with_frauds(400, 4) if "zzzz" not in event["state"]]
    path = write_lines(folder / "numbers.jsonl", events)
    report = command("fit", folder / "task.toml", path, "-o", folder / "numbers.toml")
    assert "the trigger review keeps above = 0.123, which was set before this fit" in report
    decisions = Judge(Task.load(folder / "numbers.toml")).decide(events)
    assert {decision.usage.input_tokens for decision in decisions} == {0}
    assert (
        np.mean(
            [(d.answers["fraud"].noul > 0.5) == e["labels"]["fraud"] for d, e in zip(decisions, events, strict=True)]
        )
        > 0.95
    )


def test_a_task_that_catches_nothing_is_called_useless_and_gets_no_actions(tmp_path, encoder):
    task = tiny.save_task(tmp_path / "task.toml", tiny.make_task(encoder, questions=FRAUD))
    events = [{"state": f"{n * 7919 % 10007} the card", "labels": {"fraud": n % 50 == 7}} for n in range(600)]
    flags = ["-o", tmp_path / "new.toml", "--target-precision", 0.95]
    report = command("fit", task, write_lines(tmp_path / "in.jsonl", events), *flags, status=1)
    assert 'it is no better than always answering "no"' in report and "no precision is promised" in report
    assert Task.load(tmp_path / "new.toml").questions["fraud"].actions is None
