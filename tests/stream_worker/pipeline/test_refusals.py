"""A record is refused where its state or its key would be a guess."""

import pytest

from riparian import Judge
from support.commands import json_lines, riparian
from support.tiny import make_task, write_task

SPENT = {"facts": {"spent": {"op": "sum", "field": "amount"}}}
COUNTED = {"facts": {"all": {"op": "count"}}}
PATTERN = {"pattern": r"(?P<host>\w+): (?P<text>.*)", "state": "text"}


@pytest.mark.parametrize(
    ("keys", "record", "code", "message"),
    [
        ({}, {"state": "CA", "text": "secret", "id": 1}, "unread_fields", 'has "state", and also "text", which'),
        ({"input": {"each": "items"}}, {"items": [{"state": "open", "title": "secret"}]}, "unread_fields", '"title"'),
        (SPENT, {"account": "secret", "amount": 1}, "missing_field", r"[history] one_key = true"),
        (SPENT | {"input": {"key": "account"}}, {"acount": "secret", "amount": 1}, "missing_field", 'no "account"'),
    ],
)
def test_a_record_is_refused_with_what_to_write(model, keys, record, code, message):
    (decision,) = Judge(make_task(model, **keys)).decide([record])
    assert decision.error.code == code
    assert message in decision.error.message
    assert "secret" not in decision.error.message


@pytest.mark.parametrize(
    ("keys", "record", "facts"),
    [
        ({"input": {"state": "state"}}, {"state": "CA", "text": "x"}, None),
        ({"output": {"carry": ["text"]}}, {"state": "x", "text": "y", "note": None, "labels.intent": "pin"}, None),
        (SPENT | {"history": {"one_key": True}}, {"state": "x", "amount": 2}, {"spent": 4}),
        ({"facts": {"amount": {"op": "value", "field": "amount"}}}, {"state": "x", "amount": 2}, {"amount": 2}),
        (COUNTED, "a plain line", {"all": 2}),
        (COUNTED | {"input": PATTERN}, "web: a plain line", {"all": 2}),
    ],
)
def test_a_record_that_leaves_no_doubt_is_judged(model, keys, record, facts):
    _, decision = Judge(make_task(model, **keys)).decide([record, record])
    assert (decision.status, decision.facts) == ("ok", facts)


@pytest.mark.parametrize(
    ("keys", "table", "message"),
    [
        ("", "id,text,State\n1,,CA\n", 'line 2: the table has "state", and also "text"'),
        ('facts.spent = { op = "sum", field = "amount" }', "id,account,amount\n1,a,5\n", 'the table has no "key"'),
    ],
)
def test_a_whole_table_is_refused_at_its_first_row(tmp_path, model, keys, table, message):
    (tmp_path / "in.csv").write_text(table)
    done = riparian("run", write_task(tmp_path / "task.toml", model, keys), tmp_path / "in.csv", status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_a_row_with_an_empty_key_fails_alone(tmp_path, model):
    (tmp_path / "in.csv").write_text("id,key,amount\n1,a,5\n2,,7\n3,a,1\n")
    task = write_task(tmp_path / "task.toml", model, 'facts.spent = { op = "sum", field = "amount" }')
    decisions = json_lines(riparian("run", task, tmp_path / "in.csv", status=1).stdout)
    assert [d.get("facts") or d["error"]["code"] for d in decisions] == [{"spent": 5}, "missing_field", {"spent": 6}]
