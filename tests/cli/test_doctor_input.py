"""`doctor TASK INPUT` says how many distinct states the model would see, and which are the commonest."""

import re

import msgspec

from riparian.cli.census import Census
from riparian.schemas.decision import Decision, likeliest
from riparian.schemas.task import Input
from riparian.stream_worker.events.record import record_of_value
from support.commands import json_lines, riparian
from support.tiny import write_task


def facts_of(events, mapping, **options):
    census = Census(mapping, **options)
    list(census.counting(record_of_value(event, number) for number, event in enumerate(events)))
    return census.facts()


def test_doctor_counts_the_lines_that_the_mask_leaves(model, tmp_path):
    task = write_task(tmp_path / "task.toml", model, '[input]\nmask = "log"')
    lines = ["10:59 bell \x07 rang", *(f"10:{n:02} disk {n} is full" for n in range(19))]
    (tmp_path / "in.log").write_text("\n".join(lines))
    report = riparian("doctor", task, tmp_path / "in.log", "--cache-mb", 64).stdout
    assert "fingerprint" in report
    decisions = [
        msgspec.convert(one, Decision) for one in json_lines(riparian("run", task, tmp_path / "in.log").stdout)
    ]
    for decision in decisions[:2]:
        answers = ", ".join(f"{share:.2f} {option}" for option, share in map(likeliest, decision.answers.values()))
        report, found = re.subn(f"{decision.kind}  {answers} +", "", report)
        assert found == 1
    assert report.splitlines()[-5:] == [
        "events            20",
        "refused           0",
        "distinct states   2 of 20 (10.0%) after the mask",
        "commonest         19  # disk # is full",
        "                   1  # bell \\x07 rang",
    ]


def test_a_missing_input_is_reported_before_the_model_is_opened(tmp_path):
    task = write_task(tmp_path / "task.toml", "./gone")
    assert "none.log: No such file" in riparian("doctor", task, tmp_path / "none.log", status=2).stderr


def test_without_a_mask_only_equal_states_count_as_one():
    facts = dict(facts_of(["disk 1", "disk 2", {"id": 7, "state": "disk 1"}], Input()))
    assert (facts["distinct states"], facts["commonest"]) == ("2 of 3 (66.7%) with no mask", "2  disk 1")


def test_each_item_counts_and_a_refused_one_is_named():
    record = {"logs": [{"body": {"text": "try 1"}}, {"other": 1}, {"body": ""}, {"body": {"text": "try 2"}}, {}]}
    facts = dict(facts_of([record], Input(each="logs", state="body", mask="log")))
    assert 'has no "body"' in facts.pop("first refused")
    assert facts == {
        "events": "5",
        "refused": "3",
        "distinct states": "1 of 2 (50.0%) after the mask",
        "commonest": '2  {"text":"try #"}',
    }


def test_a_skipped_event_is_not_refused():
    assert facts_of([b""], Input(skip_empty=True)) == [("events", "1"), ("skipped", "1, as empty"), ("refused", "0")]


def test_an_empty_input_has_no_share():
    assert facts_of([], Input()) == [("events", "0"), ("refused", "0")]


def test_past_its_limit_it_says_so_and_still_counts_the_states_it_knows():
    assert facts_of("abcbdb", Input(), max_distinct=2)[2:] == [
        ("distinct states", "more than 2 of 6 with no mask; only the first 2 are counted"),
        ("commonest", "3  b"),
        ("", "1  a"),
    ]


def test_long_states_are_compared_whole_and_shown_cut():
    facts = facts_of(["x" * 500 + end for end in "abcdefghijkl"], Input())
    assert facts[2] == ("distinct states", "12 of 12 (100.0%) with no mask")
    assert [fact for _, fact in facts[3:]] == [f"1  {'x' * 200}..."] * 10
