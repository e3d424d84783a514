"""Facts, held to a plain reference, and what the commands show of them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Judge, RiparianError, Task
from support import tiny
from support.commands import json_lines, riparian, write_lines
from support.kafka import events
from support.payments import FACTS, NINE_S, as_payment, facts_toml, reference_facts

QUESTIONS = {"upset": tiny.DESCRIBED["upset"]}
cents = st.integers(-1000, 10**7).map(lambda number: number / 100)
payments = st.lists(
    st.fixed_dictionaries(
        {"key": st.sampled_from("ab"), "state": st.just("x")},
        optional={
            "time": st.one_of(st.integers(0, 12).map(lambda step: NINE_S + 30 * step), st.just(NINE_S + 10**8)),
            "amount": st.one_of(cents, cents.map(str), st.sampled_from([0, 1e16, "n/a", None])),
            "device": st.sampled_from(["phone", "laptop", "till", None]),
        },
    ),
    max_size=25,
)


def judge_of(model, **keys):
    return Judge(tiny.make_task(model, **{"questions": QUESTIONS, "facts": FACTS} | keys))


@given(payments, st.integers(1, 8), st.booleans(), st.integers(0, 25))
def test_every_fact_equals_the_reference_whatever_is_late_wrong_or_missing(encoder, some, size, in_order, cut):
    if in_order:
        some = [payment | {"time": NINE_S + 30 * number} for number, payment in enumerate(some)]
    judge = judge_of(encoder, history={"size": size})
    decisions = judge.decide(some[:cut]) + judge.decide(some[cut:])
    expected = reference_facts(some, size)
    assert [d.facts for d in decisions] == [values for values, _ in expected]
    if in_order:
        assert [d.facts_cut_short or [] for d in decisions] == [cut_short for _, cut_short in expected]


@pytest.mark.parametrize(
    ("wrong", "later", "is_cut_short"), [(None, [], True), (1, [], True), (10**10, [NINE_S + 500], False)]
)
def test_a_wrong_time_neither_hides_a_short_history_nor_flags_it_for_ever(encoder, wrong, later, is_cut_short):
    times = [NINE_S, NINE_S + 1, wrong, NINE_S + 2, NINE_S + 3, NINE_S + 4, *later]
    judge = judge_of(encoder, history={"size": 3}, facts={"recent": FACTS["recent"]})
    assert (
        bool(judge.decide({"key": "k", "state": "x", "time": time} for time in times)[-1].facts_cut_short)
        == is_cut_short
    )


@pytest.mark.parametrize(
    ("edit", "count"),
    [
        ({"history": {"dedupe": True}}, 4),
        ({"facts": FACTS}, 4),
        ({"input": {"mask": "log"}}, 4),
        ({"input": {"time": "t"}}, 4),
        ({"input": {"key": "device"}}, 1),
    ],
)
def test_a_history_outlasts_every_edit_but_of_its_key(encoder, edit, count):
    *earlier, last = (as_payment(event) | {"device": "k0"} for event in events(4, keys=1))
    usual = {"facts": {"all": FACTS["all"]}, "output": {"carry": ["amount", "device"]}}
    before, after = (judge_of(encoder, **usual | keys) for keys in ({}, edit))
    before.decide(earlier)
    after._state = before._state
    assert after.decide([last])[0].facts["all"] == count


def test_a_retry_is_skipped_and_stays_out_of_the_window_and_the_facts(model):
    first, second = map(as_payment, events(2, keys=1))
    keys = {"history": {"dedupe": True}, "window": {"size": 3}, "questions": {"intent": tiny.QUESTIONS["intent"]}}
    _, retry, after = judge_of(model, **keys).decide([first, first, second])
    _, clean = judge_of(model, **keys).decide([first, second])
    assert (retry.status, retry.reason) == ("skipped", "duplicate")
    assert (after.facts, after.window, after.answers) == (clean.facts, clean.window, clean.answers)
    assert after.facts["all"] == 2


def test_an_event_that_is_refused_leaves_no_trace(model):
    first, refused, last = map(as_payment, events(3, keys=1))
    decisions = judge_of(model).decide([first, refused | {"state": "x " * 2000}, last])
    assert [d.status for d in decisions] == ["ok", "error", "ok"]
    assert (decisions[2].facts, []) == reference_facts([first, last], 100)[1]


def test_a_language_model_reads_the_facts_and_an_encoder_does_not(model, encoder):
    some = [{"key": key, "state": "x", "amount": amount} for key, amount in (("a", 1), ("b", 900))]
    for own_model, differ in ((model, True), (encoder, False)):
        small, large = judge_of(own_model, facts={"amount": FACTS["amount"]}).decide(some)
        assert (small.answers != large.answers) == differ


@pytest.mark.slow
def test_a_run_counts_unreadable_facts_and_its_recording_replays(tmp_path, model):
    task = tiny.write_task(tmp_path / "task.toml", model, facts_toml(3, dedupe=True))
    some = list(map(as_payment, events(12, keys=2)))
    some[4]["amount"] = some[5]["amount"] = "n/a"
    done = riparian("run", task, write_lines(tmp_path / "in.jsonl", [*some, some[-1]]), "--record", tmp_path / "rec")
    *decisions, retry = json_lines(done.stdout)
    assert [(d["facts"], d.get("facts_cut_short", [])) for d in decisions] == reference_facts(some, 3)
    assert retry["reason"] == "duplicate"
    assert 'line 5 gets null for the fact amount, which needs a number in "amount"' in done.stderr
    assert "amount" in done.stderr.splitlines()[-1] and " 2" in done.stderr.splitlines()[-1]
    assert riparian("replay", tmp_path / "rec").stdout.startswith("13 decisions agree")
    assert "amount: 3.7; all: 1" in riparian("prompt", task, "-", input=json.dumps(some[1])).stdout


@pytest.mark.parametrize(
    ("fact", "message"),
    [
        ('{ op = "sum" }', "sum needs a field"),
        ('{ op = "avg", field = "a" }', "avg"),
        ('{ op = "is_new", field = "a", within = "1d" }', "within is for"),
        ('{ op = "count", within = "soon" }', "within"),
        ('{ op = "value", field = "labels.upset" }', "is a label"),
    ],
)
def test_a_wrong_fact_stops_the_task_with_its_name(tmp_path, model, fact, message):
    with pytest.raises(RiparianError, match=f"facts.mine.*{message}"):
        Task.load(tiny.write_task(tmp_path / "task.toml", model, f"facts.mine = {fact}"))
