"""Recordings of an escalating task prove the answers of both its models."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from support.commands import json_lines, riparian, write_lines
from support.kafka import essence, events
from support.tiny import save_task, write_llama
from support.two_stages import half_escalating

EVENTS = events(20, keys=3)
AGREED = "20 decisions agree byte for byte and 0 differ\n"


class Recorded(NamedTuple):
    path: Path
    decisions: list[dict]


def record(folder, first, second):
    task = save_task(folder / "task.toml", half_escalating(first, second, EVENTS, window={"size": 3}))
    done = riparian("run", task, write_lines(folder / "events.jsonl", EVENTS), "--record", folder / "stream.rec")
    task.unlink()
    return Recorded(folder / "stream.rec", json_lines(done.stdout))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, encoder, model):
    return record(tmp_path_factory.mktemp("recorded"), encoder, model)


@pytest.mark.slow
def test_a_replay_gives_runs_decisions_under_every_variation(recorded, tmp_path):
    assert {"escalated" in decision["answers"]["intent"] for decision in recorded.decisions} == {True, False}
    assert riparian("replay", recorded.path, "-o", tmp_path / "again.jsonl").stdout == AGREED
    assert essence(json_lines((tmp_path / "again.jsonl").read_text())) == essence(recorded.decisions)

    report = riparian("replay", recorded.path, "--vary").stdout
    rows = [line.split() for line in report.splitlines()[2:-2]]
    assert len(rows) >= 5
    assert {tuple(row[5:]) for row in rows} == {("20", "0", rows[0][7])}
    assert report.endswith(AGREED)


@pytest.mark.slow
def test_each_model_may_have_moved(encoder, model, tmp_path):
    first, second = shutil.copytree(encoder, tmp_path / "first"), shutil.copytree(model, tmp_path / "second")
    path = record(tmp_path, first, second).path
    shutil.rmtree(first)
    shutil.rmtree(second)
    assert str(second) in riparian("replay", path, "--model", encoder, status=2).stderr
    assert riparian("replay", path, "--model", encoder, "--escalate-model", model).stdout == AGREED


def test_other_weights_in_the_second_model_change_only_escalated_answers_and_are_named(recorded, tmp_path):
    def edit(weights):
        weights["model.norm.weight"] *= 2

    other = write_llama(tmp_path / "other", edit)
    output = tmp_path / "again.jsonl"
    report = riparian("replay", recorded.path, "--escalate-model", other, "-o", output, status=1).stdout
    assert "escalate.weights (escalate.model.norm.weight)" in report
    pairs = zip(recorded.decisions, json_lines(output.read_text()), strict=True)
    changed = [
        answer for then, now in pairs for name, answer in then["answers"].items() if now["answers"][name] != answer
    ]
    assert len(changed) > 10
    assert all("escalated" in answer for answer in changed)
