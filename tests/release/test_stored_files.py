"""Tasks, fitted files, decisions and recordings of the release give the same results today."""

import hashlib

import msgspec
import pytest

from riparian import Decision, Judge, Task
from riparian.engine.scoring.answers import action_for
from riparian.engine.scoring.fingerprint import first_fingerprint
from support import release
from support.commands import json_lines, riparian
from support.release import PINNED

FAMILIES = release.pinned("families.json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return release.users_folder(tmp_path_factory.mktemp("release") / "user")


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_keeps_its_fingerprint_and_its_bits(tmp_path, family, precision):
    task = Task.load(PINNED / "families.toml")
    path = release.write_model(family, tmp_path / "model")
    model = msgspec.structs.replace(task.model, path=str(path), precision=precision)
    judge = Judge(msgspec.structs.replace(task, model=model))
    lines = [line for name in FAMILIES[family]["inputs"] for line in (PINNED / name).read_text().splitlines()]
    decisions = judge.decide(lines)
    fingerprint = judge.fingerprint
    if "frames.jsonl" in FAMILIES[family]["inputs"]:  # A video now gives other frames, but an event the same answers.
        fingerprint = first_fingerprint(judge._loaded_task.task, judge._loaded_task.fingerprint_parts)
        assert fingerprint != judge.fingerprint
    for answer in (one.answers["intent"] for one in decisions):
        if answer.none_probability is not None:  # That release's actions took no account of it.
            answer.action = action_for(task.questions["intent"].actions, max(answer.probabilities.values()))
    assert FAMILIES[family][precision] == {
        "fingerprint": fingerprint,
        "answers_sha256": hashlib.sha256(msgspec.json.encode([one.answers for one in decisions])).hexdigest(),
        "input_tokens": [one.usage.input_tokens for one in decisions],
        "computed_tokens": sum(one.usage.computed_tokens for one in decisions),
    }


@pytest.mark.slow
@pytest.mark.parametrize("task", ["task", "task-int8", "fitted"])
def test_a_task_gives_the_decisions_that_it_gave(folder, tmp_path, task):
    stored, today = folder / f"{task}.decisions.jsonl", tmp_path / "today.jsonl"
    riparian("run", folder / f"{task}.toml", folder / "events.jsonl", "-o", today, status=1)
    for then, now in zip(json_lines(stored.read_text()), json_lines(today.read_text()), strict=True):
        # A decision may gain fields. Its timing, and which event pays for a shared token, vary from run to run.
        for name in then.keys() - {"latency", "usage"}:
            assert msgspec.json.encode(now[name]) == msgspec.json.encode(then[name])
        assert now["usage"]["input_tokens"] == then["usage"]["input_tokens"]
        assert now["latency"].keys() >= then["latency"].keys()
    assert riparian("compare", stored, today).stdout.endswith("passed\n")


def test_stored_decisions_open_as_the_public_type():
    lines = (PINNED / "fitted.decisions.jsonl").read_bytes().splitlines()
    assert [msgspec.json.encode(msgspec.json.decode(line, type=Decision)) for line in lines] == lines


def test_a_fitted_file_still_knows_its_events(folder):
    done = riparian("eval", folder / "fitted.toml", folder / "events.jsonl", status=1)
    assert "23 of these events were used for fitting" in done.stderr


def test_a_recording_with_a_task_change_replays(folder):
    assert riparian("replay", "task-change.rec", cwd=folder).stdout == "24 decisions agree byte for byte and 0 differ\n"


@pytest.mark.parametrize("name", ["times", "json-string", "nan", "framed", "avro"])
def test_a_replay_that_a_corrected_rule_changes_names_the_release(folder, name):
    report = riparian("replay", f"wrong-{name}.rec", cwd=folder, status=1).stdout
    assert "and 1 differ" in report
    assert "The release 0.1.0 (ec09cb6) made this decision" in report
