"""Checks for one decision for each event, with the bytes of an unbroken run, whatever fails."""

import os
import random
import time
from collections import Counter
from statistics import median

from riparian import Judge, Task
from riparian.schemas.decision import likeliest
from support.chaos import KEYS, PARTITIONS, Chaos, events_in_flight
from support.commands import json_lines, riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, essence, events
from support.payments import FACTS, as_payment, facts_toml, reference_facts
from support.tiny import write_task
from support.triggers import triggers_toml

HISTORY = 5
# The tiny model's context is short.
FEW_FACTS = {"s": FACTS["spent"], "g": FACTS["gap"], "n": FACTS["new_device"], "k": {"op": "is_new"}}
RULES = """
triggers.rule = { fact = "s", above = 150, topic = "rules" }
triggers.burst = { fact = "s", above = 90, after = 3, within = "3m", clear_below = 60, topic = "rules" }
triggers.novel = { fact = "k", warm_up = "2m", topic = "rules" }
"""


def write_chaos_task(path, model, more=""):
    """Writes a task with windows, facts and triggers, which escalates one question for about half of the events."""
    keys = f"window = {{ size = 3, hop = 2 }}\n{facts_toml(HISTORY, facts=FEW_FACTS)}"
    decisions = Judge(Task.load(write_task(path, model, keys))).decide(list(map(as_payment, events(500, KEYS))))
    keys += triggers_toml(model, review_topic="review", sample=decisions) + RULES
    below = median(likeliest(decision.answers["intent"])[1] for decision in decisions)
    second = f'{{ path = "{model}", precision = "int8" }}'
    return write_task(path, model, f"{keys}escalate = {{ below = {{ intent = {below} }}, model = {second} }}\n{more}")


def assert_exactly_once(kafka, topics, task, items, faults):
    pick = random.Random(os.environ.get("RIPARIAN_CHAOS_SEED", "0"))
    pick.shuffle(faults)
    topics.create(topics.input, PARTITIONS)
    chaos = Chaos(kafka, topics, task, items, pick)
    for worker in chaos.workers:
        worker.wait_for("ready")
    for number, fault in enumerate(faults, 1):
        print(f"fault {number} of {len(faults)}: {fault.__name__}", flush=True)
        chaos.feed_until(lambda: True)
        time.sleep(pick.uniform(0, 0.2))
        fault(chaos, pick.randrange(2))
    wait_until(lambda: chaos.uncommitted() == 0)
    for worker in chaos.workers:
        assert worker.gaps() == {}
        worker.stop()
    decisions = topics.decisions(count=len(chaos.sent))
    published = topics.messages(topics.output)
    on_topics = [
        (topics.decisions("review"), {"review"}),
        (topics.decisions("rules"), {"rule", "burst", "novel"}),
        (topics.decisions(f"{topics.output}.triggers"), {"incident", "ever"}),
    ]

    path = write_lines(topics.folder / "all.jsonl", chaos.records)
    assert_as_run_gives(decisions, task, path)
    in_order = sorted(decisions, key=lambda decision: int(decision["id"]))
    keyed = [event | {"key": decision["key"]} for event, decision in zip(chaos.sent, in_order, strict=True)]
    assert [d["facts"] for d in in_order] == [values for values, _ in reference_facts(keyed, HISTORY, FEW_FACTS)]
    triggered = json_lines(riparian("run", task, path, "--triggered").stdout)
    assert {name for decision in triggered for name in decision["triggers"]} >= {"rule", "burst", "novel"}
    for on_topic, names in on_topics:
        expected = [decision for decision in triggered if names & decision["triggers"].keys()]
        assert len(on_topic) == len(expected) > KEYS
        assert essence(on_topic) == essence(expected)
    escalated = Counter("escalated" in decision["answers"]["intent"] for decision in decisions)
    assert min(escalated[True], escalated[False]) > len(decisions) / 10

    assert len(chaos.hits) >= len(faults)
    in_flight = events_in_flight(chaos.hits, published)
    print(f"{len(decisions):,} events, of which {escalated[True]:,} escalated. In flight at each fault: {in_flight}")
    assert [hit for hit, count in zip(chaos.hits, in_flight, strict=True) if count == 0] == []
