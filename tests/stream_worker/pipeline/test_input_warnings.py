"""A record that is probably not judged as its user means draws one warning, and a usual record draws none."""

import pytest

from riparian import Judge
from support.tiny import make_task

EXPIRING = {"size": 3, "expire": "10m"}


@pytest.mark.parametrize(
    ("keys", "record", "warning"),
    [
        ({}, {"text": "secret", "labels": {"app": "secret"}}, '"labels.app", which names no question'),
        ({}, {"text": "secret", "labels": ["secret"]}, '"labels", which names no question'),
        ({}, {"Records": [{"a": "secret"}] * 3}, '"Records" is a list of 3 objects'),
        ({}, {"took": 1, "hits": {"hits": [{"a": 1}] * 2}}, '"hits.hits" is a list of 2 objects'),
        ({"window": EXPIRING, "input": {"time": "timestamp"}}, {"@timestamp": 1}, 'has no "timestamp"'),
        ({"output": {"carry": ["amout"]}}, {"amount": "secret"}, 'has no "amout" to carry'),
        ({"window": EXPIRING}, "secret", 'has no "time", and `expire` does nothing'),
        ({"window": EXPIRING}, {"state": "secret", "time": 46027.375}, "a spreadsheet's day numbers"),
        ({"window": EXPIRING}, {"state": "secret", "time": "2126-01-05T09:00:00"}, "after 2099"),
    ],
)
def test_a_doubtful_record_is_judged_and_draws_one_warning(model, caplog, keys, record, warning):
    decisions = Judge(make_task(model, **keys)).decide([record, record])
    assert [decision.status for decision in decisions] == ["ok", "ok"]
    assert [warning in message and message.startswith("item 1 ") for message in caplog.messages] == [True]
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("keys", "record"),
    [
        ({}, {"id": 1, "key": "k", "time": 5, "state": {"items": [{}, {}]}, "labels": {"intent": "pin"}}),
        ({}, {"text": "x", "labels": {"Intent": "pin"}, "labels.upset": "no", "tags": ["a", "b"]}),
        ({"input": {"key": "who.account", "labels": {"intent": "Kind"}}}, {"state": "x", "who": {}, "kind": "pin"}),
        ({"input": {"state": "state"}}, {"state": "x", "other": 1}),
        ({"window": EXPIRING}, {"state": "x", "time": "2026-01-05T09:00:00Z"}),
        ({"window": {"size": 3}}, {"state": "x", "time": 46027}),
    ],
)
def test_a_usual_record_draws_no_warning(model, caplog, keys, record):
    assert Judge(make_task(model, **keys)).decide([record])[0].status == "ok"
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (["card", " pin"], '" pin" has spaces around it'),
        (["Refund", "pin", "refund"], '"Refund" and "refund" differ only by case or spaces'),
        (["card lost", "card  lost "], "differ only by case or spaces"),
    ],
)
@pytest.mark.parametrize("kind", ["choice", "score"])
def test_options_that_split_a_probability_draw_a_warning(model, caplog, kind, options, warning):
    Judge(make_task(model, questions={"q": {"type": kind, "instructions": "?", "criteria": options}}))
    assert [warning in message and "questions.q" in message for message in caplog.messages] == [True]
