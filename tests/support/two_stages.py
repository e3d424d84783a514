"""An escalating task on the tiny models, which gives some answers from each stage."""

import statistics

import msgspec

from riparian import Judge
from riparian.schemas.decision import likeliest
from support.tiny import DESCRIBED, make_task


def half_escalating(first, second, events, **keys):
    """Returns a task that escalates each question for about half of these events."""
    keys = {"questions": DESCRIBED, "none_check": "learnt"} | keys
    decisions = Judge(make_task(first, **keys)).decide(events)
    below = {name: statistics.median(likeliest(d.answers[name])[1] for d in decisions) for name in keys["questions"]}
    return make_task(first, escalate={"below": below, "model": {"path": str(second)}}, **keys)


def judged_answers(task, events):
    """Returns each event's answers, as they are in JSON."""
    return [msgspec.json.decode(msgspec.json.encode(decision.answers)) for decision in Judge(task).decide(events)]
