"""What a number means as a label."""

import pytest

from riparian import RiparianError
from riparian.engine.scoring.kinds import open_models
from riparian.learning.labels.example_reader import LabelledInputs, NamedInput, read_examples
from riparian.learning.labels.label_reader import option_index
from riparian.schemas.task import Noul
from riparian.stream_worker.events.record import record_of_value
from support import tiny

STARS = ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"]
DAYS = ["1-3 days", "4-7 days", "8+ days"]
WORDS = ["low", "mid", "high"]


def levels_meant(model, levels, labels):
    task = tiny.make_task(model, questions={"q": {"type": "score", "instructions": "?", "criteria": levels}})
    records = [record_of_value({"state": "a", "labels": {"q": label}}, item) for item, label in enumerate(labels, 1)]
    examples = read_examples([open_models(task)[0].prompt], LabelledInputs([NamedInput("labels.jsonl", records)]))
    return [levels[example.labels["q"]] for example in examples.labelled]


@pytest.mark.parametrize(
    ("levels", "labels", "meant"),
    [
        (STARS, ["1", 2, "3.0", 5.0, "4 Stars"], ["1 star", "2 stars", "3 stars", "5 stars", "4 stars"]),
        (["1 star", "5 stars", "10 stars"], [10, 1], ["10 stars", "1 star"]),
        (["1 star", "1.5 stars", "2 stars"], [1, "1.5", 2], ["1 star", "1.5 stars", "2 stars"]),
        (["1 user", "1,000 users"], [1], ["1 user"]),
        (["-1 bad", "0 fair", "+1 good"], [-1, 0, 1], ["-1 bad", "0 fair", "+1 good"]),
        (DAYS, [1, 4, 8], DAYS),
        (STARS, ["1E+00", "2.00"], ["1 star", "2 stars"]),
        (["never", "1 time", "often"], [0, 1, 2], ["never", "1 time", "often"]),
        (["1 day", "1 week", "1 month"], [0, 1, 2], ["1 day", "1 week", "1 month"]),
        (WORDS, [0, 1, 2], WORDS),
    ],
)
def test_a_number_means_the_level_that_it_begins_or_else_counts_from_0(model, levels, labels, meant):
    assert levels_meant(model, levels, labels) == meant


@pytest.mark.parametrize(
    ("levels", "labels", "doubt"),
    [
        (WORDS, [1, 2, "low"], '1 is "mid" if the levels count from 0, and "low" if they count from 1'),
        (["1 day", "1 week", "1 month"], [1], '1 is "1 week" if'),
        (STARS, [1, 4, 0], '1 .item 1. begins "1 star"'),
        (["1", "2", "3"], [0, 1, 2], '1 .item 2. begins "1"'),
        (DAYS, [0, 1, 2], 'begins "1-3 days"'),
    ],
)
def test_numbers_that_can_be_read_in_two_ways_are_refused(model, levels, labels, doubt):
    with pytest.raises(RiparianError, match=f"labels.jsonl: item .*{doubt}.* Write the levels' names"):
        levels_meant(model, levels, labels)


@pytest.mark.parametrize(
    ("levels", "labels"), [(DAYS, [1, 2]), (STARS, [5, 0]), (["1 star", "fair", "3 stars"], [1, 2, 3])]
)
def test_numbers_that_no_one_reading_fits_are_refused(model, levels, labels):
    with pytest.raises(RiparianError, match=r"item 2: .* Write the levels' names"):
        levels_meant(model, levels, labels)


def test_a_noul_takes_1_and_0_in_any_notation():
    assert [option_index(label, Noul(instructions="?")) for label in ("1.000e+00", "0.00")] == [0, 1]
