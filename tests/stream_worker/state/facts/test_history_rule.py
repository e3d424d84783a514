"""The two calls that take an event through its key's history, held to plain lists that forget nothing."""

import random
from math import fsum
from statistics import median

import pytest

from riparian.stream_worker.state.facts.history import Histories
from riparian.stream_worker.state.facts.history_rule import HistoryRule
from riparian.stream_worker.state.facts.identity import Identity
from support import tiny

WITHIN_MS = 60_000
SUMMARIES = {"sum": fsum, "mean": lambda numbers: fsum(numbers) / len(numbers), "min": min, "max": max}
FACTS = {op: {"op": op, "field": "amount", "within": "1m"} for op in SUMMARIES} | {
    "value": {"op": "value", "field": "amount"},
    "ratio": {"op": "ratio_to_median", "field": "amount"},
    "count": {"op": "count", "within": "1m"},
    "gap": {"op": "since_last"},
    "shops": {"op": "distinct", "field": "shop", "within": "1m"},
    "new": {"op": "is_new", "field": "shop"},
}


def rule_of(encoder, facts=FACTS, **history):
    questions = {"upset": tiny.DESCRIBED["upset"]}
    return HistoryRule(tiny.make_task(encoder, questions=questions, facts=facts, history=history))


def plain_facts(events, median_events):
    """Returns the facts of the last event. Each is a time, an amount and a shop."""
    *earlier, (now, amount, shop) = events
    facts = dict.fromkeys(FACTS)
    if now is not None:
        near = [event for event in events if event[0] is not None and now - WITHIN_MS <= event[0] <= now]
        gaps = [now - time for time, _, _ in earlier if time is not None and time <= now]
        facts |= {"count": len(near), "gap": min(gaps) / 1000 if gaps else None}
        if amount is not None:
            facts |= {op: of([own for _, own, _ in near if own is not None]) for op, of in SUMMARIES.items()}
        if shop is not None:
            facts["shops"] = len({own for _, _, own in near} - {None})
    if amount is not None:
        usual = median([own for _, own, _ in events[-median_events:-1] if own is not None] or [0])
        facts |= {"value": amount, "ratio": amount / usual if usual else None}
    if shop is not None and (shops := {own for _, _, own in earlier} - {None}):
        facts["new"] = shop not in shops
    return facts


@pytest.mark.parametrize(("seed", "size"), [(0, None), (1, None), (2, 1), (3, 7), (4, 150)])
def test_facts_have_the_bits_of_plain_lists_and_an_update_that_is_dropped_leaves_no_trace(encoder, seed, size):
    pick, rule, histories = random.Random(seed), rule_of(encoder, size=size), Histories()
    events, clock_ms = [], 10**12
    for number in range(600):
        clock_ms += pick.choice([0, 0, 500, 1000, 3000])
        time_ms = pick.choices([clock_ms, clock_ms - 5000, None], [90, 5, 5])[0]
        amount = pick.choices([pick.randrange(-999, 99999) / 100, 1e16, -1e16, -0.0, None], [80, 5, 5, 5, 5])[0]
        event = (time_ms, amount, pick.choice([None, "usual", f"shop {pick.randrange(99)}"]))
        values = [amount if amount is None or pick.random() < 0.5 else str(amount), event[2]]
        update = rule.prepare(histories, "a", values, time_ms, Identity(number, is_named=True))
        expected = plain_facts([*events, event][-(size or 600) :], size or 100)
        assert repr(update.facts.values) == repr(expected), number
        assert (update.position.earlier_events, update.is_duplicate) == (len(events), False)
        if pick.random() < 0.9:
            rule.store(histories, "a", update)
            events.append(event)
            assert rule.prepare(histories, "a", event[1:], time_ms, Identity(number, is_named=True)).is_duplicate


def test_a_resent_event_from_before_a_fact_was_added_has_that_fact_null_and_cut_short(encoder):
    before, after = (rule_of(encoder, {name: FACTS[name]}) for name in ("count", "mean"))
    histories = Histories()
    before.store(histories, "a", before.prepare(histories, "a", [], 1000, Identity(1)))
    update = after.prepare(histories, "a", [5], 1000, Identity(1), is_resent=True)
    assert (update.facts.values, update.facts.cut_short) == ({"mean": None}, ["mean"])
    assert after.store(histories, "a", update) is None
