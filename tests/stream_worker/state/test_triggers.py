"""Triggers, against a plain reference that looks at each key's whole history."""

import itertools
from collections import defaultdict
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, NoulAnswer, RiparianError, Task
from riparian.engine.cascade.answered import Answered
from riparian.schemas.decision import Source, Usage
from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.events.elapsed import exact_elapsed
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import EventTime, read_time
from riparian.stream_worker.kafka.worker import state_topic, trigger_state
from riparian.stream_worker.pipeline.batch import EventBatch, Skipped
from riparian.stream_worker.pipeline.job import Job, StepStart
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.service.routing import WindowOwner
from riparian.stream_worker.state.losses import Losses
from riparian.stream_worker.state.stream_state import StreamState
from support.commands import json_lines, riparian, write_lines
from support.kafka import events
from support.tiny import make_task, write_task
from support.triggers import triggers_toml

OWNER = WindowOwner("tiny", False)
LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]


def task_with(triggers, max_keys=100):
    questions = {name: {"type": "noul", "instructions": "?"} for name in "qr"}
    return make_task("none", questions=questions, triggers=triggers or None, window={"size": 1, "max_keys": max_keys})


def job_for(task, stream, offset, key, seconds):
    intake, cascade = SimpleNamespace(losses=Losses(task.name)), SimpleNamespace(trees=None)
    loaded_task = SimpleNamespace(task=task, fingerprint="f", intake=intake, cascade=cascade)
    record = Record(value=b"", source=Source(offset=offset), id=str(offset))
    time = None if seconds is None else EventTime(1000 * seconds, exact_elapsed, True)
    return Job(loaded_task, EventBatch([record], [Event(key=key)], [time], [None]), stream.triggers)


def decide(job, probability):
    """Without a probability, the event is skipped."""
    if probability is None:
        job.batch.unjudged[0] = Skipped("deadline")
    else:
        job.batch.answers[0] = Answered({"q": NoulAnswer(probability), "r": NoulAnswer(1 - probability)}, Usage(0, 0))
    job.decide(StepStart(0, 1))


def reference(rule, history):
    """Returns what one trigger reports for each of a key's probabilities and times, which are in order."""
    changes = []
    is_on = False
    since_change = []
    for probability, seconds in history:
        since_change.append((probability, seconds))
        change = None
        if not is_on:
            last = since_change[-rule["after"] :]
            if len(last) == rule["after"] and all(p > rule["above"] for p, _ in last):
                change = "fired"
        else:
            calm = list(itertools.takewhile(lambda event: event[0] < rule["clear_below"], reversed(since_change)))
            times = [time for _, time in calm if time is not None]
            if rule["clear_after"] == "10s":
                if calm and seconds is not None and seconds - times[-1] >= 10:
                    change = "cleared"
            elif len(calm) >= rule["clear_after"]:
                change = "cleared"
        if change and "clear_below" in rule:
            is_on = change == "fired"
            since_change = []
        changes.append(change)
    return changes


def rules():
    fires = {"question": st.just("q"), "above": st.sampled_from([0.5, 0.7]), "after": st.integers(1, 3)}
    clears = {"clear_below": st.sampled_from([0.3, 0.5]), "clear_after": st.sampled_from([1, 2, 3, "10s"])}
    return st.fixed_dictionaries(fires) | st.fixed_dictionaries(fires | clears)


steps = st.tuples(
    st.sampled_from(["a", "a", "a", None]),
    st.sampled_from([*LEVELS, 0.1, 0.9, None]),
    st.none() | st.integers(0, 8) | st.integers(0, 8),  # the seconds since the step before
    st.sampled_from(["", "", "", "commit", "commit", "restart", "reload"]),
)


@pytest.mark.slow
@settings(max_examples=400)
@given(rules(), st.lists(rules(), min_size=1, max_size=3), st.lists(steps, min_size=15, max_size=50), st.randoms())
def test_batchings_restarts_and_edits_of_another_trigger_change_nothing(rule, other_rules, steps, pick):
    clock = itertools.accumulate(seconds or 0 for _, _, seconds, _ in steps)
    steps = [
        (key, p, None if elapsed is None else now, then)
        for (key, p, elapsed, then), now in zip(steps, clock, strict=True)
    ]
    edits = [task_with({"other": other, "mine": rule}) for other in other_rules] + [task_with({"mine": rule})]
    tasks = itertools.cycle(edits)
    task = next(tasks)
    topic, stream, batch, jobs = {}, StreamState(), [], []
    for offset, (key, probability, seconds, then) in enumerate([*steps, ("a", None, None, "commit")]):
        jobs.append(job_for(task, stream, offset, key, seconds))
        batch.append((jobs[-1], probability))
        if then == "reload":
            task = next(tasks)
        elif then:
            output = OrderedOutput()
            for job, _ in batch:
                output.add(job, [job])
            for job, its_probability in pick.sample(batch, len(batch)):
                decide(job, its_probability)
                for final in output.take():
                    topic |= trigger_state.changes(final, 0)
            batch = []
        if then == "restart":
            stored = state_topic.StoredState({key: value for key, value in topic.items() if value}, "")
            stream = stored.state({})[0][OWNER]

    histories, reported = defaultdict(list), defaultdict(list)
    for job, (key, probability, seconds, _) in zip(jobs, steps, strict=False):
        if probability is None:
            assert job.decisions[0].triggers is None
        else:
            histories[key].append((probability, seconds))
            reported[key].append((job.decisions[0].triggers or {}).get("mine"))
    assert reported == {key: reference(rule, history) for key, history in histories.items()}


def changes(stream, *steps, first_offset=0):
    """Returns what each step, a task with a key and a probability, fired or cleared."""
    jobs = [job_for(task, stream, offset, key, None) for offset, (task, key, _) in enumerate(steps, first_offset)]
    for job, (_, _, probability) in zip(jobs, steps, strict=True):
        decide(job, probability)
        job.move_triggers()
    return [(job.decisions[0].triggers or {}).get("t") for job in jobs], jobs


def test_a_trigger_stays_on_through_a_new_threshold_and_not_through_a_new_question():
    first, stricter, other = (
        task_with({"t": {"question": question, "above": above, "clear_below": 0.2}})
        for question, above in [("q", 0.5), ("q", 0.8), ("r", 0.5)]
    )
    steps = [(first, "k", 0.9), (stricter, "k", 0.9), (stricter, "k", 0.1), (first, "k", 0.9), (other, "k", 0.1)]
    assert changes(StreamState(), *steps)[0] == ["fired", None, "cleared", "fired", "fired"]


def test_a_trigger_stays_on_through_an_edit_that_lacks_it():
    rule = {"question": "q", "above": 0.5, "clear_below": 0.2}
    task = task_with({"t": rule})
    for edit in (task_with({}), task_with({"other": rule})):
        steps = [(task, "k", 0.9), (edit, "k", 0.9), (task, "k", 0.9), (task, "k", 0.1)]
        assert changes(StreamState(), *steps)[0] == ["fired", None, None, "cleared"]


def cleared_at(clear_after, alarms, calm):
    """Returns the times of the calm events that clear a trigger, which is restored before each event."""
    task = task_with({"t": {"question": "q", "above": 0.5, "clear_below": 0.5, "clear_after": clear_after}})
    topic, cleared = {}, []
    for offset, seconds in enumerate([*alarms, *calm]):
        stream = state_topic.StoredState({key: value for key, value in topic.items() if value}, "").state({})[0][OWNER]
        job = job_for(task, stream, offset, "k", seconds)
        decide(job, 0.9 if offset < len(alarms) else 0.1)
        job.move_triggers()
        topic |= trigger_state.changes(job, 0)
        if job.decisions[0].triggers == {"t": "cleared"}:
            cleared.append(seconds)
    return cleared


FUTURE = 10**9


@pytest.mark.parametrize(
    ("clear_after", "alarms", "calm", "cleared"),
    [
        ("2m", [1000, 1001], [1002, 800, 1003, 1122], [1122]),
        ("2m", [1000, 1001], [800, 1002, 1003, 1122], [1122]),
        ("2m", [1000], [800, 1002, 1003, 1122], [1122]),
        ("2m", [1000, 1001], [100, 400, 700, 1002], []),  # A backlog arrives.
        ("2m", [1000, 1001, 500], [600, 1002], []),
        ("2m", [400, 1000], [500, 700, 1002], []),
        ("2m", [1000, 5000], [1001, 1060, 1121, 1122, 1123], [1123]),
        (1, [1000], [800, 801, 1002], [1002]),
        ("2m", [1000, 1001], [FUTURE, 1002, 1060, 1122], [1122]),
        ("2m", [FUTURE], [1002, 1060, 1122], [1122]),
        ("2m", [1000, FUTURE, 1001], [800, 1002, 1060, 1122], [1122]),
        ("2m", [FUTURE, FUTURE], range(2000), [1119]),
        (1, [1000], [800, 1002], [1002]),
        (2, [1000, 1001], [800, 801, 1002, 1003], [1003]),
        (2, [FUTURE], [1002, 1003, 1004], [1003]),
    ],
)
def test_only_later_events_clear_a_trigger_and_no_wrong_time_holds_it_on(clear_after, alarms, calm, cleared):
    assert cleared_at(clear_after, alarms, calm) == cleared


def test_the_key_seen_longest_ago_is_forgotten_and_a_key_at_rest_takes_no_room():
    task = task_with({"t": {"question": "q", "above": 0.5, "clear_below": 0.5}}, max_keys=2)
    steps = [(task, key, 0.1 if key == "x" else 0.9) for key in "abxacab"]
    reported, jobs = changes(StreamState(), *steps)
    assert reported == ["fired", "fired", None, None, "fired", None, "fired"]
    assert [loss for job in jobs for loss in job.batch.losses] == [("triggers", "max_keys")] * 2
    topic = dict(change for job in jobs for change in trigger_state.changes(job, 0))
    assert [msgspec.json.decode(key)["key"] for key, value in topic.items() if value] == ["a", "b"]


def test_an_event_that_comes_again_without_transactions_counts_once():
    task = task_with({"t": {"question": "q", "above": 0.5, "after": 3}})
    _, jobs = changes(StreamState(), *[(task, "k", 0.9)] * 2)
    restored = state_topic.StoredState(dict(trigger_state.changes(jobs[-1], 0)), "").state({})[0][OWNER]
    assert changes(restored, *[(task, "k", 0.9)] * 3)[0] == [None, None, "fired"]


@pytest.mark.slow
def test_run_and_a_judge_agree_and_no_answer_or_fingerprint_changes(tmp_path, model, task_file):
    task = write_task(tmp_path / "triggers.toml", model, f'{triggers_toml(model)}output.carry = ["state"]')
    path = write_lines(tmp_path / "events.jsonl", events(80, keys=3))
    done = riparian("run", task, path, "--record", tmp_path / "run.rec")
    decisions = json_lines(done.stdout)
    plain = json_lines(riparian("run", task_file, path).stdout)
    assert [(d["fingerprint"], d["answers"]) for d in decisions] == [(d["fingerprint"], d["answers"]) for d in plain]

    judge = Judge(Task.load(task))
    in_calls = [decision for start in range(0, 80, 5) for decision in judge.decide(events(5, keys=3, start=start))]
    assert [decision.triggers for decision in in_calls] == [decision.get("triggers") for decision in decisions]
    triggered = json_lines(riparian("run", task, path, "--triggered").stdout)
    assert [d["id"] for d in triggered] == [d["id"] for d in decisions if "triggers" in d]
    cleared = [d["id"] for d in triggered if d["triggers"].get("incident") == "cleared"]
    assert len(cleared) > 1 and f"incident cleared {len(cleared)} times" in done.stderr
    assert "[ever fired]" in riparian("run", task, path, "--format", "table").stdout
    assert "80 decisions agree" in riparian("replay", tmp_path / "run.rec", "--vary").stdout
    assert "1 decision agrees" in riparian("replay", tmp_path / "run.rec", "--id", cleared[-1]).stdout
    assert (
        "line 1: the record is not valid JSON" in riparian("run", task, "-", "--triggered", input="{", status=1).stderr
    )
    assert "has no [triggers]" in riparian("run", task_file, path, "--triggered", status=2).stderr


@pytest.mark.slow
def test_a_replay_under_a_new_threshold_names_what_is_gained_and_lost(tmp_path, model):
    path = write_lines(tmp_path / "events.jsonl", events(30))
    highest = sorted(
        (d["answers"]["upset"]["noul"], d["id"])
        for d in json_lines(riparian("run", write_task(tmp_path / "t.toml", model), path).stdout)
    )[::-1]
    old, new = (
        write_task(tmp_path / f"{n}.toml", model, f'triggers.t = {{ question = "upset", above = {highest[n][0]} }}')
        for n in (3, 4)
    )
    riparian("run", old, path, "--record", tmp_path / "old.rec")
    shown = riparian("replay", tmp_path / "old.rec", "--task", new, "-o", tmp_path / "new.jsonl", status=1).stdout
    assert f"1 ({highest[3][1]})" in shown and "the trigger t fires or clears on other events" in shown
    done = riparian("compare", tmp_path / "new.jsonl", tmp_path / "old.rec", "--json", "--max-flips", 0)
    counts = {"a": 4, "b": 3, "gained": 0, "lost": 1, "gained_ids": [], "lost_ids": [highest[3][1]]}
    assert json_lines(done.stdout)[0]["triggers"] == {"t": {"fired": counts}}


@pytest.mark.parametrize(("time", "warning"), [(None, "without a time"), ("yesterday", "can't be read")])
def test_a_duration_says_that_it_has_no_times_and_refuses_no_event(model, caplog, time, warning):
    trigger = {"question": "upset", "above": 0.5, "clear_below": 0.4, "clear_after": "5m"}
    decisions = Judge(make_task(model, triggers={"t": trigger})).decide([{"state": "x", "time": time}] * 2)
    assert [decision.status for decision in decisions] == ["ok", "ok"]
    assert caplog.text.count("`clear_after` of the trigger t") == 1
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('question = "upsett", above = 0.5', 'triggers.t: unknown question "upsett". Did you mean "upset"?'),
        ('question = "intent", option = "crad", above = 0.5', 'unknown option "crad". Did you mean "card"?'),
        ('question = "intent", above = 0.5', 'missing key "option". Use one of: card, pin.'),
        ('question = "upset", option = "true", above = 0.5', "Use one of: yes, no."),
        ('question = "upset", above = 0.5, clear_below = 0.6', "triggers.t: clear_below is 0.6, and may be at most"),
        ('question = "upset", above = 0.5, clear_after = 2', "clear_after needs clear_below"),
        ('question = "upset", above = 0.5, clear_below = 0.5, clear_after = "5"', "Write a duration"),
        ('question = "upset", above = 30', "triggers.t: above is 30"),
        ('question = "upset", above = 1', "no probability is above"),
        ('question = "upset", abvoe = 0.5', 'Did you mean "above"?'),
    ],
)
def test_a_wrong_trigger_stops_the_task(tmp_path, model, keys, message):
    with pytest.raises(RiparianError) as raised:
        Task.load(write_task(tmp_path / "task.toml", model, f"triggers.t = {{ {keys} }}"))
    assert message in str(raised.value)


@pytest.mark.parametrize(("before", "after"), [("Dec 31", "Jan 01"), ("Feb 28", "Mar 01"), ("Feb 28", "Feb 29")])
def test_a_calm_without_a_year_lasts_as_long_as_it_really_did(before, after):
    task = task_with({"on": {"question": "q", "above": 0.8, "clear_below": 0.5, "clear_after": "10m"}})
    mapping = Input(time_format="%b %d %H:%M:%S")
    times = [f"{before} 23:59:30", f"{before} 23:59:55", f"{after} 00:00:05", f"{after} 00:09:54", f"{after} 00:09:55"]
    stream = StreamState()
    changes = []
    for offset, time in enumerate(times):
        job = job_for(task, stream, offset, "k", None)
        job.batch.times[0] = read_time(time, mapping)
        decide(job, 0.1 if offset else 0.9)
        job.move_triggers()
        changes.append(job.decisions[0].triggers)
    assert changes == [{"on": "fired"}, None, None, None, {"on": "cleared"}]
