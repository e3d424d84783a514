"""`riparian.fit`, `evaluate` and `distil`, and `Task.save`."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

import riparian
from riparian import Event, Judge, RiparianError, Task
from support import students
from support.commands import ROOT
from support.fitting import command, evaluation, tickets, write_events, write_task


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_functions_give_the_files_and_the_figures_that_the_commands_give(encoder):
    path, events, others = write_task(encoder), tickets(100), tickets(40, seed=1, noise=0.5)
    command("fit", path, write_events("train.jsonl", events), "-o", "a.toml", "--target-precision", 0.9)
    fitted = riparian.fit(Task.load(path), events, target_precision=0.9)
    fitted.save("b.toml")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    assert msgspec.structs.replace(Task.load("a.toml"), fitted=fitted.fitted) == fitted
    assert len({Judge(task).fingerprint for task in (fitted, Task.load("a.toml"), Task.load("b.toml"))}) == 1

    figures = riparian.evaluate(fitted, others).questions
    assert (
        json.loads(msgspec.json.encode(figures))
        == evaluation("a.toml", write_events("test.jsonl", others))["questions"]
    )
    assert riparian.evaluate(fitted, [Event(**event) for event in others]).questions == figures


def test_a_distilled_task_is_saved_with_the_student_that_the_command_teaches(taught):
    riparian.distil(Task.load(taught / "teacher.toml"), students.texts(900, seed=1), agreement=0).save("fast.toml")
    assert Path("fast.student.safetensors").read_bytes() == (taught / "alone.student.safetensors").read_bytes()
    assert Judge(Task.load("fast.toml")).fingerprint == Judge(Task.load(taught / "alone.toml")).fingerprint


def test_a_data_frames_records_are_read_with_their_gaps_and_timestamps(encoder):
    events = tickets(80)
    frame = pd.DataFrame(
        {
            "id": np.arange(80.0),
            "text": [event["state"] for event in events],
            "at": pd.date_range("2026-01-05 09:00", periods=80, freq="min", tz="Europe/Berlin"),
            "amount": pd.array([None, *range(79)], "Int64"),
            "labels.intent": [event["labels"]["intent"] for event in events],
        }
    )
    frame.loc[3, "at"], frame.loc[5, "labels.intent"] = pd.NaT, np.nan
    task = Task.load(write_task(encoder, input={"state": "text", "time": "at"}, output={"carry": ["amount"]}))
    found = riparian.evaluate(riparian.fit(task, frame.to_dict("records")), frame.to_dict("records"))
    assert (found.labelled, found.unlabelled, found.refused) == (79, 1, 0)
    decisions = Judge(task).decide([*frame.to_dict("records")[:4], dict(frame.iloc[1]), dict(frame.iloc[0])])
    assert [(one.id, one.time) for one in decisions[2:4]] == [("2", "2026-01-05T08:02:00Z"), ("3", None)]
    assert [one.fields for one in decisions[4:]] == [one.fields for one in decisions[1::-1]]
    with pytest.raises(TypeError, match="to_dict"):
        riparian.fit(task, frame)


def test_a_target_that_is_missed_raises(encoder):
    with pytest.raises(RiparianError, match="intent reaches its target"):
        riparian.fit(Task.load(write_task(encoder)), tickets(20), target_precision=0.99)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("**/*.toml")), ids=lambda path: path.stem)
def test_a_saved_task_is_the_same_task(example):
    task = Task.load(example)
    task.save("saved.toml")
    assert msgspec.structs.replace(Task.load("saved.toml"), fitted=task.fitted) == task
