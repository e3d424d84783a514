from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Event, Judge, Settings
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.schemas.task import Window
from riparian.stream_worker.state.masked_event import MaskedEvent
from riparian.stream_worker.state.windows import WindowRule, Windows
from support.tiny import make_task


def ranges(judge, events):
    return [decision.window and (decision.window.first, decision.window.last) for decision in judge.decide(events)]


@given(st.integers(1, 9), st.integers(1, 9), st.lists(st.integers(1, 10), max_size=40), st.sampled_from([10, 25, 999]))
def test_a_window_is_the_newest_events_since_the_hop_that_fit(size, hop, lengths, room):
    windows, rule = Windows(), WindowRule(Window(size=size, hop=hop), room, "", "", None)
    events = [Segment(str(index), (0,) * length) for index, length in enumerate(lengths)]
    for newest, event in enumerate(events):
        view = windows.add(rule, "key", None, event, MaskedEvent(event.text, None))
        start = max(first for first in range(0, newest + 1, hop) if first == 0 or newest - first + 1 >= size)
        first = min(first for first in range(start, newest + 1) if sum(lengths[first : newest + 1]) <= room)
        assert list(view.events) == events[first : newest + 1]
        assert (view.range.first, view.range.last, view.range.shortened) == (first, newest, first > start)


def test_a_long_gap_starts_the_count_again_and_a_late_event_does_not(model):
    judge = Judge(make_task(model, window={"size": 8, "expire": "10m"}))
    times = ["2026-01-05T09:00:00Z", 1767604200, "2026-01-05 08:00", 1767604500_000, "2026-01-05T10:25:01+01:00"]
    assert ranges(judge, [{"state": "x", "time": time} for time in times]) == [(0, 0), (0, 1), (0, 2), (0, 3), (0, 0)]


def numbers_at(model, minutes):
    judge = Judge(make_task(model, window={"size": 8, "expire": "10m"}))
    return [last for _, last in ranges(judge, [{"state": "x", "time": 1767603600 + 60 * one} for one in minutes])]


@pytest.mark.parametrize(
    ("minutes", "numbers"),
    [
        ([0, 1, 5_000_000, 2, 3, 60, 61, 200], [0, 1, 0, 0, 1, 0, 1, 0]),
        ([0, 1, -5_000_000, 2, 3, 60, 61, 200], [0, 1, 2, 3, 4, 0, 1, 0]),
        ([0, 5_000_000, 5_000_001, 2, 3, 60, 61, 200], [0, 0, 1, 2, 3, 0, 1, 0]),  # a clock that was wrong for a while
        ([59, 60, 45, 61, 46, 62, 47], [0, 1, 2, 3, 4, 5, 6]),  # one of two producers lags
        ([60, 45, 61, 46, 62, 47], [0, 0, 1, 2, 3, 4]),
    ],
)
def test_a_wrong_time_costs_at_most_one_window_and_expire_goes_on(model, minutes, numbers):
    assert numbers_at(model, minutes) == numbers


@given(st.lists(st.integers(0, 60), min_size=1, max_size=10).map(sorted))
def test_an_export_sorted_newest_first_has_the_same_gaps(model, minutes):
    for order in (minutes, minutes[::-1]):
        begins = [True, *(abs(after - before) > 10 for before, after in pairwise(order))]
        assert [number == 0 for number in numbers_at(model, order)] == begins


def test_the_key_seen_longest_ago_is_forgotten(model):
    judge = Judge(make_task(model, window={"size": 8, "max_keys": 2}))
    assert [last for _, last in ranges(judge, [Event(key=key, state="x") for key in "abacab"])] == [0, 0, 1, 0, 2, 0]


@pytest.mark.parametrize(
    ("digests", "outlast_tasks", "counts", "losses"),
    [("xx", True, [0, 1, 2, 3, 4], 0), ("xy", True, [0, 1, 0, 1, 0], 2), ("xx", False, [0, 1, 0, 1, 0], 2)],
)
def test_only_another_window_digest_starts_the_count_again(digests, outlast_tasks, counts, losses):
    windows = Windows(outlast_tasks)
    rules = {
        name: WindowRule(Window(size=4), 100, name, digest, lambda content: Segment())
        for name, digest in zip("ab", digests, strict=True)
    }
    views = [windows.add(rules[name], "key", None, Segment(), MaskedEvent("", None)) for name in "aabba"]
    assert [view.range.last for view in views] == counts
    assert [loss for view in views for loss in view.losses] == [("window", "edit")] * losses


@pytest.mark.parametrize("first_model", ["model", "encoder", "vision_model"])
def test_a_task_that_takes_over_answers_as_if_it_had_always_run(request, model, first_model):
    questions = {"q": {"type": "choice", "instructions": "Which?", "criteria": ["card", "pin"]}}
    window = {"size": 3, "hop": 2}
    first = Judge(make_task(request.getfixturevalue(first_model), window=window, questions=questions))
    second = Judge(make_task(model, window=window, system="Other wording."))
    stream = [{"key": n % 2, "state": f"the card {n}"} for n in range(16)]
    first.decide(stream[:9])
    second._state = first._state
    taken_over = second.decide(stream[9:])
    unbroken = Judge(second.task).decide(stream)[9:]
    assert [(d.window, d.answers) for d in taken_over] == [(d.window, d.answers) for d in unbroken]


def test_a_question_of_event_scope_ignores_the_window(model):
    windowed = Judge(make_task(model, window={"size": 4})).decide(["first", "second"])[1].answers
    alone = Judge(make_task(model)).decide(["second"])[0].answers
    assert windowed["upset"] == alone["upset"]
    assert windowed["intent"] != alone["intent"]


@pytest.mark.parametrize("budget", [1, 4096])
def test_no_event_pays_for_a_hop(model, budget):
    question = {"q": {"type": "noul", "instructions": "?"}}
    judge = Judge(make_task(model, window={"size": 8}, questions=question), Settings(max_batch_tokens=budget))
    loaded_task = judge._loaded_task
    own = len(loaded_task.stages[0].prompt.event("00 abcdef")[0].tokens)
    decisions = judge.decide(f"{n:02} abcdef" for n in range(50))
    costs = [
        decision.usage.computed_tokens - loaded_task.stages[0].scorer.question_tokens for decision in decisions[1:]
    ]
    assert max(costs) <= 2 * own


def test_a_misspelt_key_draws_one_warning(model, caplog):
    Judge(make_task(model, window={"size": 2}, input={"key": "acount"})).decide([{"account": 1}, {"account": 2}])
    assert caplog.text.count('has no "acount"') == 1


@pytest.mark.parametrize(
    ("edit", "seen"),
    [
        ({"window": {"size": 4, "max_keys": 7}}, [(0, 5), (0, 6), (4, 7)]),
        ({"window": {"size": 4, "expire": "1h"}, "input": {"id": "n", "skip_empty": True}}, [(0, 5), (0, 6), (4, 7)]),
        ({"window": {"size": 2, "hop": 1}}, [(4, 5), (5, 6), (6, 7)]),
        ({"window": {"size": 9}}, [(0, 5), (0, 6), (0, 7)]),
        ({"window": {"size": 4}, "input": {"mask": "log"}}, [(0, 0), (0, 1), (0, 2)]),
    ],
)
def test_a_window_outlasts_every_edit_that_leaves_its_events_as_they_are(model, caplog, edit, seen):
    stream = [{"key": "k", "time": n, "state": f"the card {n}"} for n in range(1767603600, 1767603608)]
    before, after = Judge(make_task(model, window={"size": 4})), Judge(make_task(model, **edit))
    before.decide(stream[:5])
    after._state = before._state
    assert ranges(after, stream[5:]) == seen
    assert ("has forgotten the window of 1 key" in caplog.text) == (seen[0] == (0, 0))


def test_a_window_that_grows_begins_at_the_events_that_were_kept(model):
    before, after = (Judge(make_task(model, window={"size": size, "hop": 1})) for size in (2, 4))
    before.decide("abcde"[n] for n in range(5))
    after._state = before._state
    decisions = after.decide(["f", "g", "h"])
    assert [(d.window.first, d.window.last, d.window.shortened) for d in decisions] == [
        (3, 5, False),
        (3, 6, False),
        (4, 7, False),
    ]
    assert [d.answers for d in decisions] == [d.answers for d in Judge(after.task).decide(list("defgh"))[2:]]


def keys_with_windows(steps, sent_minute=None):
    """Returns the keys that have a stored window after these keys and minutes, with an `expire` of ten minutes."""
    windows, rule = Windows(), WindowRule(Window(size=4, expire="10m"), 100, "", "", None)
    sent_ms = None if sent_minute is None else 60_000 * sent_minute
    for key, minute in steps:
        windows.add(rule, key, 60_000 * minute, Segment("", (0,)), MaskedEvent("", None), sent_ms)
    return "".join(sorted(key for key, _ in windows.clear()))


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([("a", 0), ("b", 1), ("b", 60), ("b", 61)], "b"),
        ([("a", 0), ("b", 1), ("b", 19), ("b", 20)], "ab"),  # An event of "a" may still be on its way.
        ([("a", 0), ("b", 1), ("b", 10**6), ("b", 2), ("c", 10**6)], "abc"),  # Single wrong times move nothing.
        ([("a", 0), ("b", 300), ("c", 300), ("d", 301)], "bcd"),
        ([("b", 300), ("b", 301), ("a", 0), ("b", 302), ("b", 303)], "ab"),  # The clock of "a" is behind.
        ([("a", 0), ("f", 10**6), ("a", 1), ("b", 60), ("b", 61)], "b"),
    ],
)
def test_a_window_is_removed_once_its_stream_has_left_it_behind(steps, kept):
    assert keys_with_windows(steps) == kept


def test_another_keys_times_change_no_window(model):
    judge = Judge(make_task(model, window={"size": 8, "expire": "10m"}))
    steps = [("a", 0), ("a", 10), ("b", 3620), ("b", 3621), ("a", 30)]
    assert ranges(judge, [{"key": key, "time": 1767603600 + time, "state": "x"} for key, time in steps])[-1] == (0, 2)


def test_times_from_after_their_messages_remove_no_window():
    assert keys_with_windows([("a", 0), ("b", 60), ("b", 61)], sent_minute=1) == "ab"
