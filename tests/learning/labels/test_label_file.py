"""Labels that come in a file of their own, joined to events by id."""

import json
import logging

import pytest

from riparian import RiparianError
from riparian.learning import progress
from riparian.learning.labels.label_file import read_label_file
from support import tiny
from support.commands import ROOT, riparian, wait_until, write_lines

TASK = tiny.make_task("unused", input={"id": "txn"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "txn,upset,reviewer\n7,yes,ann\n8,0,bo\n9,,bo\n"),
        ("labels.csv", "\ufeffChargebacks\r\n\r\nID;Upset\r\n 7 ;TRUE\r\n8;no\r\n;\r\n"),
        ("labels.csv", "txn,upset\n7.0,1.0\n8.0,0.0\n9.0,\n"),
        ("labels.tsv", "id\tlabels.upset\n7\t1\n8\tn\n7\tyes\n"),
        ("labels.jsonl", '{"id": 7.0, "Upset": true}\n{"txn": "8", "labels": {"upset": false}}\n'),
    ],
)
def test_a_file_of_labels_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    found = read_label_file(str(tmp_path / name), TASK)
    assert (found.by_id, found.is_model_labelled) == ({"7": {"upset": 0}, "8": {"upset": 1}}, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("payment,upset\n7,yes\n", 'line 2 has no "txn" or "id"'),
        ("id,angry\n7,yes\n", "has no label for any of the task's questions"),
        ("id,upset\n7,yes\n8,maybe\n", 'line 3: the label of "upset": "maybe" is none of'),
        ("id,upset\n7.30412E+17,yes\n", "line 2: the id .* has rounded"),
        ("id,upset\n,yes\n", "line 2 has a label, and its id is empty"),
    ],
)
def test_a_wrong_file_of_labels_is_refused_with_its_location(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(RiparianError, match=message):
        read_label_file(str(tmp_path / "labels.csv"), TASK)


@pytest.mark.slow
def test_unmatched_conflicting_and_ambiguous_ids_are_counted_and_named(task_file, tmp_path):
    events = [{"id": name, "state": f"text {n}"} for n, name in enumerate(["a", "b", "both", "twice", "twice"])]
    path = write_lines(tmp_path / "in.jsonl", events)
    (tmp_path / "labels.csv").write_text("id,upset\na,yes\nb,no\nboth,yes\nboth,no\ntwice,yes\ngone,no\nlost,no\n")
    done = riparian("eval", task_file, path, "--labels", tmp_path / "labels.csv", "--json")
    assert (json.loads(done.stdout)["labelled"], json.loads(done.stdout)["unlabelled"]) == (2, 3)
    assert 'ids with conflicting labels are left out, 1 in all: "both"' in done.stderr
    assert '1 ids belong to several different events, so their labels are left out: "twice"' in done.stderr
    assert "2 ids match no event" in done.stderr and '"gone", "lost"' in done.stderr

    (tmp_path / "labels.csv").write_text("id,upset\n007,yes\n")
    refusal = riparian("eval", task_file, path, "--labels", tmp_path / "labels.csv", status=2).stderr
    assert 'The labels are for "007", and of the events the first has the id "a"' in refusal


@pytest.mark.slow
def test_a_tasks_decisions_label_its_recording_and_the_report_says_so(task_file, tmp_path):
    path = write_lines(tmp_path / "in.jsonl", [{"state": f"the card {n * 7919}"} for n in range(20)])
    riparian("run", task_file, path, "-o", tmp_path / "decisions.jsonl", "--record", tmp_path / "rec")
    result = json.loads(
        riparian("eval", task_file, tmp_path / "rec", "--labels", tmp_path / "decisions.jsonl", "--json").stdout
    )
    assert result["model_labelled"] and [one["accuracy"] for one in result["questions"].values()] == [1, 1, 1]
    assert "20 model-labelled events" in riparian("eval", task_file, path, "--labels", tmp_path / "rec").stdout


@pytest.mark.slow
def test_a_videos_frames_are_labelled_by_their_numbers(tmp_path, frame_encoder):
    task = tiny.save_task(
        tmp_path / "task.toml", tiny.make_task(frame_encoder, questions={"upset": tiny.DESCRIBED["upset"]})
    )
    (tmp_path / "labels.csv").write_text("id,upset\n" + "".join(f"{2 * n},{n % 2}\n" for n in range(8)))
    flags = ["--labels", tmp_path / "labels.csv", "--fps", 2, "-o", tmp_path / "new.toml"]
    done = riparian("fit", task, ROOT / "examples/traffic.mp4", *flags)
    assert "match no event" not in done.stderr and "it can't tell how well it finds yes" in done.stdout


def test_a_long_step_shows_its_progress_in_the_log(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.001)
    with caplog.at_level(logging.INFO), progress.step("running the model", 5000) as running:
        running.done = 1200
        wait_until(lambda: "running the model: 1,200 of 5,000 events" in caplog.text)
