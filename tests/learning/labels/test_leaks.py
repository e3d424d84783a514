"""A field that holds the label, and honest fields that only predict it."""

import re
from pathlib import Path

import pytest

from riparian import RiparianError
from support.fitting import INTENT, UPSET, command, evaluation, tickets, write_events, write_task


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_field(value_of, count=40):
    """Returns events with a field that is made from their number. The even ones are about a card, and upset."""
    return [
        {"text": event["state"], **value_of(n), "labels": event["labels"] | {"upset": n % 2 == 0}}
        for n, event in enumerate(tickets(count))
    ]


def coded(name, *values):
    return lambda number: {name: values[number % len(values)]}


@pytest.mark.parametrize(
    ("question", "value_of", "count", "path"),
    [
        ("intent", coded("category", "card", "pin"), 6, "category"),
        ("intent", coded("Topic", "CARD", " Pin", "card", "pin"), 40, "Topic"),
        ("intent", coded("queue", "Q-17", "Q-4"), 40, "queue"),
        ("intent", coded("y", 2, 1), 40, "y"),
        ("intent", coded("meta", {"triage": {"tag": "card"}}, {"triage": {"tag": "pin"}}), 40, "meta.triage.tag"),
        ("intent", coded("tags", ["card"], ["pin"]), 40, "tags.0"),
        ("intent", coded("body", '{"tag": "card"}', '{"tag": "pin"}'), 40, "body.tag"),
        ("intent", lambda n: {"tag": ["card", "pin"][n % 2] if n < 10 else ""}, 40, "tag"),
        ("intent", lambda n: {"tag": ["card", "pin"][n % 2] if n else "pin"}, 60, "tag"),
        ("intent", coded("queue", "Fraud desk", "Post room", "Security", "Branch"), 40, "queue"),
        ("upset", lambda n: {"outcome": ["chargeback", "settled"][(n + (n == 7)) % 2]}, 24, "outcome"),
        ("upset", coded("Class", "1", "0"), 12, "Class"),
        ("upset", coded("is_calm", False, True), 40, "is_calm"),
        ("upset", coded("flag", "complaint", ""), 40, "flag"),
        ("upset", coded("upset", "yes", "no"), 2, "upset"),
    ],
)
def test_a_field_that_holds_the_label_is_refused_by_name(encoder, question, value_of, count, path):
    task = write_task(encoder, questions={question: {"intent": INTENT, "upset": UPSET}[question]})
    with pytest.raises(RiparianError, match=f'reads the field "{re.escape(path)}", .* of "{question}"'):
        evaluation(task, write_events("in.jsonl", with_field(value_of, count)))


@pytest.mark.parametrize(
    ("value_of", "count"),
    [
        (coded("level", "INFO", "ERROR"), 12),
        (coded("is_new", 1, 0), 6),
        (coded("merchant", "Grocer", "Casino", "Baker", "Lottery", "Grocer", "Baker"), 40),
        (lambda n: {"device": f"d{n % 12}"}, 48),
        (lambda n: {"order": n // 4 * 2 + n % 2}, 40),
        (coded("subject", "about my card, please", "I have forgotten my pin"), 40),
        (lambda n: {"reference": n}, 40),
        (lambda n: {"guess": ["card", "pin"][(n + (n % 9 == 0)) % 2]}, 40),
        (coded("source", "web"), 40),
    ],
)
def test_an_honest_field_is_read(encoder, value_of, count):
    task = write_task(encoder, questions={"intent": INTENT, "upset": UPSET})
    assert evaluation(task, write_events("in.jsonl", with_field(value_of, count)))["labelled"] == count


def test_a_one_hot_column_is_refused(encoder):
    names = ["card", "pin", "fee"]
    task = write_task(encoder, questions={"intent": INTENT | {"criteria": {name: name for name in names}}})
    events = [{"text": f"note {n}", "is_fee": int(n % 3 == 2), "labels": {"intent": names[n % 3]}} for n in range(30)]
    with pytest.raises(RiparianError, match='"is_fee", which tells which events have the label "fee"'):
        evaluation(task, write_events("in.jsonl", events))


def test_a_leak_is_found_with_labels_by_id_and_the_advice_removes_it(encoder):
    rows = [f"{n},{event['state']},{event['labels']['intent']}\n" for n, event in enumerate(tickets(20))]
    Path("in.csv").write_text("id,text,category\n" + "".join(rows))
    Path("labels.csv").write_text("id,text,intent\n" + "".join(rows))
    arguments = ["in.csv", "--labels", "labels.csv", "-o", "new.toml"]
    with pytest.raises(RiparianError, match=re.escape('labels = { "intent" = "category" }')):
        command("fit", write_task(encoder), *arguments)
    command("fit", write_task(encoder, input={"labels": {"intent": "category"}}), *arguments)
    command("fit", write_task(encoder, input={"state": "text"}), *arguments, "--force")


def test_a_leak_is_found_beside_a_file_that_corrects_it(encoder):
    events = [event | {"id": n} for n, event in enumerate(with_field(coded("category", "card", "pin")))]
    corrections = write_events("new.jsonl", [event | {"labels": {"intent": "pin"}} for event in events[:20]])
    with pytest.raises(RiparianError, match='"category"'):
        evaluation(write_task(encoder), write_events("old.jsonl", events), corrections)


def test_a_fact_may_not_read_the_label(encoder):
    task = write_task(encoder, input={"state": "text"}, facts={"kind": {"op": "value", "field": "Class"}})
    with pytest.raises(RiparianError, match='the fact kind reads the field "Class"'):
        evaluation(task, write_events("in.jsonl", with_field(coded("Class", 0, 1))))


def test_naming_a_field_as_state_vouches_for_a_code_but_not_for_the_label_itself(encoder):
    task = write_task(encoder, input={"state": ["text", "level"]})
    assert evaluation(task, write_events("in.jsonl", with_field(coded("level", "INFO", "ERROR"))))["labelled"] == 40
    with pytest.raises(RiparianError, match="name only the other fields"):
        evaluation(task, write_events("in.jsonl", with_field(coded("level", "card", "pin"))))
