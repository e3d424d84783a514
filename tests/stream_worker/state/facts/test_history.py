"""What a history holds by default, which events count once, and what an edit or a limit costs."""

import random
import tracemalloc

import msgspec
import pytest

from riparian import Judge, Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.kafka.worker import history_state, state_topic
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.routing import WindowOwner
from riparian.stream_worker.state.facts import history_rule
from riparian.stream_worker.state.stream_state import StreamState
from support import tiny
from support.commands import riparian, write_lines
from support.jobs import job_of
from support.payments import FACTS, NINE_S, reference_facts

HOURLY = {"op": "count", "within": "1h"}
SPENT = {"op": "sum", "field": "amount", "within": "1h"}
NEW_SHOP = {"op": "is_new", "field": "shop"}
OWNER = WindowOwner("tiny", False)


def task_of(encoder, facts, **keys):
    keys = {"questions": {"upset": tiny.DESCRIBED["upset"]}, "facts": facts} | keys
    return tiny.make_task(encoder, **keys | {"input": {"state": "state"} | keys.get("input", {})})


def payment(number, seconds=None, **fields):
    time = NINE_S + (number if seconds is None else seconds)
    return {"id": f"p{number}", "key": "a", "time": time, "state": "x", "amount": 1, "shop": "usual"} | fields


def test_a_count_has_every_event_of_its_hour_and_an_old_shop_is_not_new(encoder):
    events = [payment(0, shop="old"), *map(payment, range(1, 299)), payment(299, shop="old")]
    events += [payment(n, 10**7 + 4000 * n, shop=f"s{n}") for n in range(300, 900)]
    decisions = Judge(task_of(encoder, {"hourly": HOURLY, "new": NEW_SHOP})).decide(
        [*events, payment(900, 10**8, shop="old")]
    )
    assert decisions[299].facts == {"hourly": 300, "new": False}
    assert (decisions[-2].facts, decisions[-1].facts) == ({"hourly": 1, "new": True}, {"hourly": 1, "new": False})
    assert not any(decision.facts_cut_short for decision in decisions)


@pytest.mark.parametrize("seed", range(3))
def test_a_fact_equals_the_reference_or_says_that_it_is_cut_short_through_every_restore(encoder, seed):
    pick = random.Random(seed)
    facts = {name: FACTS[name] for name in ("recent", "spent", "least", "devices", "new_device")}
    events, seconds = [], 0
    for number in range(500):
        seconds += pick.choice([0, 0, 1, 1, 2, 5] if number % 200 else [900])
        own_seconds = pick.choices([seconds, seconds - 20, seconds - 400, 10**8], [95, 2, 2, 1 if seed else 0])[0]
        events.append(payment(number, own_seconds, amount=pick.randrange(999) / 10, device=f"d{pick.randrange(150)}"))
    loaded_task = LoadedTask(task_of(encoder, facts), EnginePool(Settings(threads=1)))
    stream, flagged = StreamState(), 0
    for number, (expected, _) in enumerate(reference_facts(events, len(events), facts)):
        job = job_of(loaded_task, record_of_value(events[number], number), stream)
        for name in facts.keys() - job.batch.facts[0].cut_short:
            assert job.batch.facts[0].values[name] == expected[name], (number, name)
        flagged += bool(job.batch.facts[0].cut_short)
        if pick.random() < 0.2:
            stored = state_topic.StoredState(dict(history_state.changes([(OWNER, job, 0)])), "")
            stream = stored.state({}, offset=1)[0][OWNER]
    assert flagged < 15
    assert seed or len(stream.histories.get("a").table) < 250


def test_past_its_limits_a_decision_names_the_facts_that_are_cut_short(encoder, monkeypatch):
    monkeypatch.setattr(history_rule, "MAX_HISTORY", 120)
    monkeypatch.setattr(history_rule, "MAX_OLDER_NAMES", 30)
    facts = {"hourly": HOURLY, "all": {"op": "count"}, "new": NEW_SHOP, "gap": {"op": "since_last"}}
    decisions = Judge(task_of(encoder, facts)).decide(payment(n, shop=f"s{n}") for n in range(151))
    assert (decisions[119].facts["all"], decisions[119].facts_cut_short) == (120, None)
    assert (decisions[149].facts["all"], decisions[149].facts_cut_short) == (120, ["hourly", "all"])
    assert decisions[150].facts_cut_short == ["hourly", "all", "new"]


def test_the_events_in_flight_share_their_keys_history(encoder):
    loaded_task = LoadedTask(task_of(encoder, {"spent": SPENT, "new": NEW_SHOP}), EnginePool(Settings(threads=1)))
    stream = StreamState()
    tracemalloc.start()
    jobs = [job_of(loaded_task, record_of_value(payment(n, 0), n), stream) for n in range(1500)]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1500 * 5000  # A copy for each would take 24,000 bytes on average.
    assert [job.batch.history_changes[0].history.numbers("numbers of amount").sum() for job in jobs] == list(
        range(1, 1501)
    )


FIRST = payment(1)
NO_ID = {name: value for name, value in FIRST.items() if name != "id"}


@pytest.mark.parametrize(
    ("dedupe", "first", "second", "counts_twice"),
    [
        (None, FIRST, FIRST, False),
        (None, FIRST, dict(reversed(FIRST.items())) | {"labels": {"upset": True}}, False),
        (None, FIRST, FIRST | {"amount": 2}, True),
        (None, FIRST, FIRST | {"id": "p2"}, True),
        (None, NO_ID, NO_ID, True),
        (False, FIRST, FIRST, True),
        (True, FIRST, FIRST | {"amount": 2}, False),
        (True, NO_ID, NO_ID | {"amount": 2}, True),
        (True, NO_ID, NO_ID, False),
    ],
)
def test_which_event_is_a_duplicate(encoder, dedupe, first, second, counts_twice):
    """Both come as the first line of a file, so an id that is made up is the same for both."""
    judge = Judge(task_of(encoder, {"hourly": HOURLY}, history={"dedupe": dedupe}))
    judge.decide([first])
    judge._count = 0
    again, later = judge.decide([second, payment(3)])
    assert (again.reason, later.facts["hourly"]) == ((None, 3) if counts_twice else ("duplicate", 2))


@pytest.mark.parametrize("dedupe", [None, True])
def test_the_items_of_a_batch_with_one_id_are_different_events(encoder, dedupe):
    task = task_of(
        encoder, {"all": {"op": "count"}}, history={"dedupe": dedupe}, input={"each": "items", "id": "batch"}
    )
    batch = {"batch": "b1", "key": "a", "items": [{"state": "x"}, {"state": "x"}, {"state": "y"}]}
    decisions = Judge(task).decide([batch, batch])
    assert [d.reason or d.facts["all"] for d in decisions] == [1, 2, 3, *["duplicate"] * 3]


@pytest.mark.parametrize("dedupe", [None, True, False])
def test_a_dead_letter_that_was_counted_gets_its_first_facts_and_counts_once(encoder, dedupe):
    task = task_of(encoder, {"spent": SPENT, "new": NEW_SHOP}, history={"dedupe": dedupe})
    loaded_task, stream = LoadedTask(task, EnginePool(Settings(threads=1))), StreamState()
    failed = payment(2, amount=50, shop="other")
    steps = [
        (payment(1), False),
        (failed, False),
        (payment(3, shop="other"), False),
        (failed, True),
        (payment(4), True),
    ]
    records = [msgspec.structs.replace(record_of_value(event, 1), is_resent=is_resent) for event, is_resent in steps]
    facts = [tuple(job_of(loaded_task, record, stream).batch.facts[0].values.values()) for record in records]
    assert facts == [(1, None), (51, True), (52, False), (51, True), (53, False)]


@pytest.mark.parametrize(("edited_facts", "hourly"), [(None, 4), ({"hourly": HOURLY}, 5)])
def test_a_history_is_there_again_when_an_edit_is_undone(encoder, edited_facts, hourly):
    judge, edited = Judge(task_of(encoder, {"hourly": HOURLY, "spent": SPENT})), Judge(task_of(encoder, edited_facts))
    edited._state = judge._state
    judge.decide(map(payment, range(3)))
    edited.decide([payment(3)])
    assert judge.decide([payment(4)])[0].facts == {"hourly": hourly, "spent": 4}


def test_a_run_counts_and_logs_the_keys_that_it_forgets_and_the_duplicates(tmp_path, model):
    keys = 'input.state = "state"\nhistory.max_keys = 2\nfacts.all = { op = "count" }'
    events = [payment(n, key=f"k{n}") for n in range(12)]
    path = write_lines(tmp_path / "in.jsonl", [*events, events[-1]])
    *logged, summary = riparian("run", tiny.write_task(tmp_path / "task.toml", model, keys), path).stderr.splitlines()
    assert summary.endswith("skipped 1 duplicate; forgot the history of 10 keys")
    assert len(logged) == 2
    assert (
        "forgotten the history of 10 keys so far, because a stream has more keys than [history] max_keys" in logged[1]
    )


def test_a_fact_that_an_edit_adds_is_cut_short_while_it_covers_the_earlier_events(encoder):
    before = Judge(task_of(encoder, {"hourly": HOURLY}))
    after = Judge(task_of(encoder, {"hourly": HOURLY, "spent": SPENT, "new": NEW_SHOP}))
    before.decide(map(payment, range(3)))
    after._state = before._state
    decisions = after.decide([payment(3), payment(4), payment(5, 3603), payment(6, 3604, shop="other")])
    assert [d.facts_cut_short for d in decisions] == [["spent", "new"], ["spent"], None, ["new"]]


def test_the_columns_of_an_edited_task_stay_within_the_room_that_was_checked(encoder):
    def summing(prefix):
        facts = {f"s{n}": {"op": "sum", "field": f"{prefix}{n}"} for n in range(10)}
        return Judge(task_of(encoder, facts, history={"size": 400}))

    before, after = summing("a"), summing("b")
    before.decide(payment(n, **{f"a{field}": 1 for field in range(10)}) for n in range(400))
    after._state = before._state
    after.decide([payment(400)])
    stored = history_state.value_of((0, 0), after._state.histories.get("a"))
    assert len(stored) < after._loaded_task.intake.history_rule.most_bytes + 1000


def test_a_time_from_the_future_flushes_nothing_from_a_history(encoder):
    events = [*map(payment, range(200)), payment(200, 10**8), payment(201)]
    last = Judge(task_of(encoder, {"hourly": HOURLY})).decide(events)[-1]
    assert (last.facts, last.facts_cut_short) == ({"hourly": 201}, None)
