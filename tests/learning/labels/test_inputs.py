"""Several inputs, and events that come more than once."""

import json
import logging
from pathlib import Path

import pytest

from riparian import RiparianError
from support.fitting import UPSET, command, evaluation, tickets, write_events, write_task

COUNT = {"count": {"op": "count"}}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def payments(count):
    return [event | {"id": f"p{n}", "key": "a", "time": 1767603600 + n} for n, event in enumerate(tickets(count))]


def with_other_label(event):
    return event | {"labels": {"intent": "pin" if event["labels"]["intent"] == "card" else "card"}}


def figures(result):
    return {name: value for name, value in result["questions"]["intent"].items() if name != "mistakes"}


@pytest.mark.parametrize("keys", [{}, {"window": {"size": 3}}])
def test_several_inputs_are_one_stream(encoder, keys):
    task, events = write_task(encoder, **keys), tickets(20)
    parts = evaluation(task, write_events("a.jsonl", events[:7]), write_events("b.jsonl", events[7:]))
    assert figures(parts) == figures(evaluation(task, write_events("all.jsonl", events)))
    assert (parts["labelled"], parts["input"]) == (20, "a.jsonl, b.jsonl")


def test_a_location_names_its_file(encoder):
    task, first = write_task(encoder), write_events("a.jsonl", tickets(2))
    second = write_events("b.jsonl", [{"state": ""}, *map(with_other_label, tickets(1)), *tickets(1)])
    result = evaluation(task, first, second, status=1)
    assert [refusal["place"] for refusal in result["refusals"]] == ["b.jsonl: line 1"]
    assert any(mistake["id"].startswith("b.jsonl:") for mistake in result["questions"]["intent"]["mistakes"])
    with pytest.raises(RiparianError, match=r'c\.jsonl: line 1: the label of "intent"'):
        evaluation(task, first, write_events("c.jsonl", [{"state": "x", "labels": {"intent": "pni"}}]))


def test_a_line_number_is_labelled_only_by_its_own_inputs_file(encoder):
    task = write_task(encoder)
    inputs = [write_events("a.jsonl", tickets(2)), write_events("b.jsonl", tickets(3, seed=1))]
    Path("a.csv").write_text("id,intent\n1,card\n2,card\n")
    Path("b.csv").write_text("id,intent\n1,pin\n")
    with pytest.raises(RiparianError, match="Give one --labels for each input"):
        evaluation(task, *inputs, "--labels", "a.csv")
    options = evaluation(task, *inputs, "--labels", "a.csv", "--labels", "b.csv")["questions"]["intent"]["options"]
    assert (options["card"]["events"], options["pin"]["events"]) == (2, 1)


def test_a_later_file_of_labels_corrects_an_earlier_one(encoder):
    Path("a.csv").write_text("id,intent\np0,card\np1,card\np2,card\n")
    Path("b.csv").write_text("id,intent\np1,pin\n")
    flags = ["--labels", "a.csv", "--labels", "b.csv"]
    result = evaluation(write_task(encoder), write_events("in.jsonl", payments(3)), *flags)
    assert [share["events"] for share in result["questions"]["intent"]["options"].values()] == [2, 1]


@pytest.mark.parametrize("keys", [{}, {"facts": COUNT}])
@pytest.mark.parametrize("flags", [[], ["--labels", "labels.csv"]])
def test_a_resent_event_counts_once(encoder, keys, flags):
    task, events = write_task(encoder, **keys), payments(10)
    Path("labels.csv").write_text("id,intent\n" + "".join(f"{e['id']},{e['labels']['intent']}\n" for e in events))
    once = evaluation(task, write_events("once.jsonl", events), *flags)
    twice = evaluation(task, write_events("twice.jsonl", events[:5] + events[2:]), *flags)
    assert twice["questions"] == once["questions"]
    assert (twice["labelled"], twice["unlabelled"], twice["duplicates"]) == (10, 0, 3)
    assert "3 duplicates were skipped" in command("fit", task, "twice.jsonl", *flags, "-o", "new.toml")


def test_neither_other_content_nor_a_line_number_makes_a_duplicate(encoder):
    events = [event | {"id": "same"} for event in tickets(2)] + 2 * tickets(1)
    result = evaluation(write_task(encoder), write_events("a.jsonl", events), write_events("b.jsonl", events[2:] * 2))
    assert (result["labelled"], result["duplicates"]) == (8, 0)


def test_a_resent_event_brings_the_label_that_it_lacked(encoder):
    events = payments(4)
    path = write_events("in.jsonl", [events[0] | {"labels": {}}, *events[1:], events[0]])
    result = evaluation(write_task(encoder, facts=COUNT), path)
    assert (result["labelled"], result["unlabelled"], result["duplicates"]) == (4, 0, 1)


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_correction_that_comes_first_leaves_each_event_its_facts(encoder, has_ids):
    task = write_task(encoder, facts=COUNT, questions={"upset": UPSET})
    events = [event | {"labels": {"upset": n % 2}} for n, event in enumerate(payments(8))]
    events = events if has_ids else [event | {"id": None} for event in events]
    corrections, old = write_events("new.jsonl", [events[5] | {"note": ""}]), write_events("old.jsonl", events)
    results = [evaluation(task, corrections, old), evaluation(task, old)]
    with_corrections, alone = ([m["facts"] for m in one["questions"]["upset"]["mistakes"]] for one in results)
    assert with_corrections == alone != []
    assert results[0]["labelled"] == 8


def test_explain_skips_and_counts_a_duplicate(encoder, caplog):
    events = payments(2)
    with caplog.at_level(logging.INFO):
        shown = command("explain", write_task(encoder, facts=COUNT), write_events("in.jsonl", [*events, events[0]]))
    assert [json.loads(line)["id"] for line in shown.splitlines()] == ["p0", "p1"]
    assert "1 duplicate was skipped" in caplog.text
