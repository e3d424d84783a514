"""Hard rules, bursts and new kinds of line, against a plain loop over each key's events."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, RiparianError, Settings, Task
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.triggers import Trigger, TriggerState
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_run import admitted, decide_in_order
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.state.triggers import step
from support.commands import json_lines, riparian, write_lines
from support.payments import NINE_S
from support.tiny import make_task, write_task

FACTS = {"amount": {"op": "value", "field": "amount"}, "unseen": {"op": "is_new"}}
TRIGGERS = {
    "large": {"fact": "amount", "above": 100},
    "burst": {"fact": "amount", "above": 100, "after": 3, "within": "10s"},
    "novel": {"fact": "unseen", "warm_up": "20s"},
}
QUESTIONS = {"q": {"type": "noul", "instructions": "?", "criteria": {"true": "card", "false": "pin"}}}


@pytest.fixture(scope="module")
def judge(encoder):
    keys = {"input": {"state": "state", "mask": "log"}, "facts": FACTS, "triggers": TRIGGERS}
    return Judge(make_task(encoder, questions=QUESTIONS, **keys))


def plain_loop(events):
    """Returns the triggers that each event fires. A late event's burst is None, since its state is bounded."""
    fired, earlier = [], []
    for event in events:
        if event in earlier:
            fired.append((False, False, False))
            continue
        own = [one for one in earlier if one["key"] == event["key"]]
        is_large = (event["amount"] or 0) > 100
        large = [one for one in own if (one["amount"] or 0) > 100]
        burst = is_large and sum(0 <= event["time"] - one["time"] <= 10 for one in large) >= 2
        is_late = any(one["time"] > event["time"] for one in large)
        times = [one["time"] for one in (*own, event)]
        is_warm = any(time - min(times[: index + 1]) > 20 for index, time in enumerate(times))
        is_new = event["state"].split()[0] not in [one["state"].split()[0] for one in own]
        fired.append((is_large, None if is_late and burst else burst, is_new and is_warm))
        earlier.append(event)
    return fired


steps = st.tuples(
    st.sampled_from("aab"),
    st.integers(0, 6),  # the seconds since the step before
    st.sampled_from([0, 0, 0, 0, 3, 30]),  # by which it is late
    st.sampled_from([None, 5, 100, 101, 5000]),
    st.sampled_from(["card", "card", "card", "pin", "lost", "late", "low"]),
    st.sampled_from([0, 0, 0, 1, 3]),  # how far back the event is that is sent again after it
)
stream_numbers = itertools.count()


@settings(max_examples=60, deadline=None)
@given(st.lists(steps, min_size=20, max_size=60), st.integers(1, 20))
def test_rules_bursts_and_new_kinds_are_those_of_a_plain_loop(judge, steps, batch_size):
    events, now, stream = [], NINE_S, next(stream_numbers)
    for number, (key, seconds, lateness, amount, word, back) in enumerate(steps):
        now += seconds
        event = {"id": number, "key": f"{stream}{key}", "time": now - lateness, "amount": amount}
        events.append(event | {"state": f"{word} {number}"})
        events += events[-back:][:1] if back else []
    batches = [events[start : start + batch_size] for start in range(0, len(events), batch_size)]
    decisions = [decision for batch in batches for decision in judge.decide(batch)]
    for decision, expected in zip(decisions, plain_loop(events), strict=True):
        found = [name in (decision.triggers or {}) for name in TRIGGERS]
        assert [own for own, wanted in zip(found, expected, strict=True) if wanted is not None] == [
            wanted for wanted in expected if wanted is not None
        ]


def changes(trigger, events):
    state, found = TriggerState("q", "yes"), []
    for seconds, level in events:
        state, change = step(trigger, state, level, 1000 * seconds)
        assert len(state.burst_ms) < 2 * trigger.after
        found += [(seconds, change)] if change else []
    return found


def test_routine_lines_between_the_errors_dont_break_a_burst_and_one_alert_has_one_end():
    trigger = Trigger(question="q", above=0.8, after=20, within="1m", clear_below=0.5, clear_after="10s")
    outage = [(second, 0.1 if second % 3 == 2 or second > 90 else 0.9) for second in range(120)]
    assert changes(trigger, outage) == [(28, "fired"), (101, "cleared")]
    assert changes(trigger, [(4 * second, 0.9) for second in range(100)]) == []


def test_a_clock_that_is_set_back_hides_no_burst():
    trigger = Trigger(question="q", above=0.8, after=3, within="10s")
    seconds = [9000, 9100, 9200, 9300, 5000, 5001, 5002]
    assert changes(trigger, [(second, 0.9) for second in seconds]) == [(5002, "fired")]


def test_a_warm_up_holds_an_alarm_back_and_a_first_time_from_the_future_doesnt_make_it_endless():
    trigger = Trigger(question="q", above=0.8, warm_up="1m", clear_below=0.5)
    assert changes(trigger, [(10**8, 0.1), (0, 0.9), (60, 0.9), (61, 0.9), (62, 0.9)]) == [(61, "fired")]


def test_a_null_fact_neither_fires_nor_clears():
    trigger = Trigger(fact="q", above=-5, clear_below=-10)
    assert changes(trigger, [(0, None), (1, 0), (2, None), (3, -11)]) == [(1, "fired"), (3, "cleared")]


def test_a_hard_rule_holds_for_an_event_that_missed_its_deadline(encoder):
    triggers = {"large": TRIGGERS["large"], "any": {"question": "q", "above": 0.0}}
    task = make_task(encoder, questions=QUESTIONS, facts={"amount": FACTS["amount"]}, triggers=triggers)
    record, pipeline = record_of_value({"state": "card", "amount": 500}, 1), Pipeline(Settings())
    record.deadline_ms = 0
    [job] = decide_in_order(pipeline, admitted(pipeline, LoadedTask(task, EnginePool(Settings())), [record], False))
    assert (job.decisions[0].reason, job.decisions[0].triggers) == ("deadline", {"large": "fired"})


def test_lines_of_one_kind_share_a_digest_that_never_changes(judge, encoder):
    lines = [{"key": "k", "state": line} for line in ("took 5 ms", "took 71 ms", "failed after 5 ms")]
    kinds = [decision.kind for decision in judge.decide(lines)]
    assert kinds[0] == kinds[1] == "c2681df186a267cd" != kinds[2]
    assert Judge(make_task(encoder, questions=QUESTIONS)).decide(["took 5 ms"])[0].kind is None


def test_a_recording_of_rules_replays_whole_and_by_id(model, tmp_path):
    more = """
        facts.amount = { op = "value", field = "amount" }
        triggers.burst = { fact = "amount", above = 1, after = 3, within = "1m", reasons = true }
    """
    events = [{"id": n, "key": "a", "time": NINE_S + n, "state": "card", "amount": 2 * (n % 2)} for n in range(7)]
    task, path = write_task(tmp_path / "task.toml", model, more), write_lines(tmp_path / "events.jsonl", events)
    [fired] = json_lines(riparian("run", task, path, "--triggered", "--record", tmp_path / "run.rec").stdout)
    assert (fired["id"], fired["reasons"]) == ("5", [{"trigger": "burst", "kind": "fact", "name": "amount"}])
    assert riparian("replay", tmp_path / "run.rec").stdout.startswith("7 decisions agree")
    assert "burst" in riparian("replay", tmp_path / "run.rec", "--id", 5).stdout


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        ('fact = "amont", above = 1', "amount"),
        ('fact = "amount"', 'missing key "above"'),
        ('fact = "amount", above = nan', "finite"),
        ('fact = "unseen", above = 1', "true or false"),
        ('fact = "amount", above = 1, recall = 0.9', "not for a fact"),
        ('fact = "amount", question = "upset", above = 0.5', "either"),
        ('question = "upset", above = 50', "between 0 and 1"),
        ('question = "upset", above = 0.5, within = "1m"', "within needs an after"),
        ('question = "upset", above = 0.5, warm_up = "soon"', "warm_up"),
    ],
)
def test_a_trigger_that_cant_work_is_refused(tmp_path, trigger, message):
    facts = 'facts = { amount = { op = "value", field = "amount" }, unseen = { op = "is_new" } }'
    with pytest.raises(RiparianError, match=f"triggers.t.*{message}"):
        Task.load(write_task(tmp_path / "task.toml", "none", f"{facts}\ntriggers.t = {{ {trigger} }}"))
