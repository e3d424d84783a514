"""`prompt` and `doctor` show both stages of a task as they show each model alone."""

import pytest
import tokenizers

from riparian import Judge, Task
from support.commands import json_lines, riparian, write_lines
from support.kafka import events
from support.tiny import DESCRIBED, make_task, save_task


def doctors_facts(path, task):
    report = riparian("doctor", save_task(path, task), "--cache-mb", 64).stdout
    return {line[:18].rstrip(): line[18:] for line in report.splitlines()}


def test_prompt_shows_each_stage_as_it_shows_that_model_alone(encoder, model, tmp_path):
    given = events(4, keys=2)
    path = write_lines(tmp_path / "events.jsonl", given)

    def shown(first, **keys):
        task = make_task(first, questions=DESCRIBED, window={"size": 2}, **keys)
        return json_lines(riparian("prompt", save_task(tmp_path / "task.toml", task), path).stdout)

    both = shown(encoder, escalate={"model": {"path": str(model)}, "layout": "questions-first"})
    firsts = [line for line in both if "escalated" not in line]
    seconds = [line for line in both if "escalated" in line]
    assert seconds == [line | {"escalated": True} for line in shown(model, layout="questions-first")]

    tokenizer = tokenizers.Tokenizer.from_file(str(encoder / "tokenizer.json"))
    assert [(line["question"], line["text"], line["tokens"]) for line in firsts] == [
        (name, event["state"], tokenizer.encode(event["state"]).ids) for event in given for name in DESCRIBED
    ]
    assert firsts[0]["options"]["card"] == tokenizer.encode("plastic").ids


@pytest.mark.slow
def test_doctor_describes_each_stage_as_it_describes_that_model_alone(encoder, model, tmp_path):
    path = tmp_path / "task.toml"
    task = make_task(encoder, questions=DESCRIBED, escalate={"below": {"upset": 0.8}, "model": {"path": str(model)}})
    both = doctors_facts(path, task)
    fingerprint = Judge(Task.load(path)).fingerprint
    first = doctors_facts(path, make_task(encoder, questions=DESCRIBED, none_check="learnt"))
    second = doctors_facts(path, make_task(model, questions=DESCRIBED))

    assert both.pop("fingerprint") == fingerprint != first.pop("fingerprint")
    assert both.pop("escalates below") == "upset 0.8"
    assert first["model"].startswith(f"{encoder} (bert, ")
    of_the_whole_task = {"riparian", "back end", "instruction sets", "self-check", "task", "fingerprint"}
    assert both == first | {f" {name}": fact for name, fact in second.items() if name not in of_the_whole_task}


def test_doctor_describes_a_frame_encoder(frame_encoder, tmp_path):
    path = tmp_path / "task.toml"
    facts = doctors_facts(path, make_task(frame_encoder, questions=DESCRIBED))
    assert facts["model"].startswith(f"{frame_encoder} (siglip, ")
    assert facts["fingerprint"] == Judge(Task.load(path)).fingerprint
    assert "pixels a side" in facts["frames"]
