"""The reasons of a trigger that fires are the strongest of what `explain` finds."""

from unittest.mock import Mock

import pytest

from riparian import Judge, Task, fit
from riparian.stream_worker.pipeline import reasons
from support.commands import json_lines, riparian, write_lines
from support.payments import FACTS, with_frauds
from support.tiny import make_task, save_task

REVIEW = {"review": {"question": "fraud", "above": 0.5, "reasons": True}}
FRAUD = {"fraud": {"type": "noul", "instructions": "Fraud?", "criteria": {"true": "lost", "false": "card"}}}


def test_trees_name_the_fact_or_the_text_that_gave_a_fraud_away(encoder):
    facts = {name: FACTS[name] for name in ("unusual", "all")}
    task = fit(make_task(encoder, questions=FRAUD, facts=facts, triggers=REVIEW), with_frauds(900, seed=0))
    events = with_frauds(400, seed=1)
    firsts = {"zzzz": [], "card": []}
    for event, decision in zip(events, Judge(task).decide(events), strict=True):
        assert (decision.reasons is not None) <= (decision.triggers is not None)
        if decision.triggers and event["labels"]["fraud"]:
            firsts["zzzz" if "zzzz" in event["state"] else "card"].append(decision.reasons[0].name)
    assert set(firsts["zzzz"]) == {"state"} and set(firsts["card"]) == {"unusual"}


@pytest.mark.parametrize("kind", ["encoder", "model"])
def test_the_fields_are_those_of_explain_for_known_events_too(request, kind, tmp_path):
    keys = {"input": {"state": list("abcd")}, "facts": {"amount": FACTS["amount"]}, "questions": FRAUD}
    trigger = {"review": REVIEW["review"] | {"above": 0.0}}
    path = save_task(tmp_path / "task.toml", make_task(request.getfixturevalue(kind), triggers=trigger, **keys))
    words = ["card", "lost", "pin", "late", "low", "high"]
    events = [dict(zip("abcd", words[n:] + words, strict=False)) | {"amount": n} for n in range(5)]
    judge = Judge(Task.load(path))
    decisions, known = judge.decide(events), judge.decide(events)
    assert [one.reasons for one in known] == [one.reasons for one in decisions]
    assert {one.usage.computed_tokens for one in known} == {0}

    explained = riparian("explain", path, write_lines(tmp_path / "events.jsonl", events)).stdout
    for decision, explanation in zip(decisions, json_lines(explained), strict=True):
        sign = -1 if decision.answers["fraud"].noul >= 0.5 else 1  # `explain` follows the likelier answer.
        effects = sorted(
            ((sign * one["changes"]["fraud"], one["name"]) for one in explanation["without"]), reverse=True
        )
        expected = [(name, pytest.approx(effect)) for effect, name in effects[:3] if effect > 0]
        assert [(reason.name, reason.effect) for reason in decision.reasons or ()] == expected
    assert any(decision.reasons for decision in decisions)


def test_an_event_under_the_threshold_pays_nothing_and_a_failure_loses_no_alert(encoder, monkeypatch):
    monkeypatch.setattr(reasons, "variants_of", failing := Mock(side_effect=MemoryError))
    for above, calls, triggers in ((0.999999, 0, None), (0.0, 1, {"review": "fired"})):
        trigger = {"review": REVIEW["review"] | {"above": above}}
        task = make_task(encoder, questions=FRAUD, triggers=trigger, input={"state": ["a", "b"]})
        assert (Judge(task).decide([{"a": "card", "b": "card"}])[0].triggers, failing.call_count) == (triggers, calls)
