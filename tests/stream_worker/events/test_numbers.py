"""Amounts as people write them reach the facts with the right value, or are refused with the key that settles them."""

import pytest

from riparian import Judge
from riparian.stream_worker.sources.inputs import read_records
from support.tiny import DESCRIBED, make_task

FACTS = {"amount": {"op": "value", "field": "amount"}, "spent": {"op": "sum", "field": "amount"}}


def decide(encoder, amounts, **mapping):
    task = make_task(encoder, questions={"upset": DESCRIBED["upset"]}, facts=FACTS, input=mapping)
    return Judge(task).decide({"key": "k", "state": "x", "amount": amount} for amount in amounts)


def test_a_number_with_one_meaning_is_read_whatever_the_decimal_mark_is_said_to_be(encoder):
    numbers = {"12.50": 12.5, " -3 ": -3, "1e3": 1000, "0.125": 0.125, "1234.567": 1234.567, 4.125: 4.125, "TRUE": 1}
    numbers |= {"9,95": 9.95, "2.480,50": 2480.5, "0,125": 0.125, "1234,567": 1234.567, "1,5E+03": 1500}
    numbers |= {"1.234.567": 1234567, "1,234,567": 1234567, "1 200": 1200, "\uff19\uff0e\uff15": 9.5}
    numbers |= {"$1,200.50": 1200.5, "₹1,23,456.50": 123456.5, "R$ 9,95": 9.95, "12 USD": 12}
    numbers |= {"1\u202f200,500\xa0€": 1200.5, "CHF 1'200.50": 1200.5}
    numbers |= {"(18.20)": -18.2, "($18.20)": -18.2, "-$5": -5, "$-5": -5, "18,20-": -18.2, "\u22127": -7}
    for mapping in ({}, {"decimal": "."}, {"decimal": ","}):
        decisions = decide(encoder, numbers, **mapping)
        assert [decision.facts["amount"] for decision in decisions] == list(numbers.values())
        assert decisions[-1].facts["spent"] == pytest.approx(sum(numbers.values()))


def test_what_is_no_number_is_null_and_the_warning_says_how_to_write_one(encoder, caplog):
    texts = [
        "",
        "$",
        "-",
        "nan",
        "1e999",
        [1],
        "1.2.3",
        "12 34",
        "1,2,3",
        "5 kg",
        "12%",
        "2026-01-05",
        "(-5)",
        "1,20.5",
    ]
    assert [decision.facts["amount"] for decision in decide(encoder, texts)] == [None] * len(texts)
    assert "write a number without a unit" in caplog.text


@pytest.mark.parametrize(("text", "by_point", "by_comma"), [("1,200", 1200, 1.2), ("-4.000 €", -4, -4000)])
def test_a_number_with_two_readings_is_refused_until_decimal_is_set(encoder, text, by_point, by_comma):
    refused, following = decide(encoder, [text, 1])
    assert f'"{text}" in "amount"' in refused.error.message
    assert 'decimal = ","' in refused.error.message
    assert following.facts["spent"] == 1
    assert decide(encoder, [text], decimal=".")[0].facts["spent"] == by_point
    assert decide(encoder, [text], decimal=",")[0].facts["spent"] == by_comma


def test_a_bare_point_is_read_as_programs_write_it_and_not_in_silence(encoder, caplog):
    assert decide(encoder, ["4.000"])[0].facts["amount"] == 4
    assert ['"4.000"' in message and "decimal" in message for message in caplog.messages] == [True]
    assert decide(encoder, ["4.000"], decimal=",")[0].facts["amount"] == 4000


@pytest.mark.parametrize(
    ("text", "mapping", "is_refused"),
    [
        ("id;state;amount\np1;x;12\np2;x;4.000\n", {}, True),
        ("id\tstate\tamount\np1\tx\t9,95\np2\tx\t4.000\n", {}, True),
        ("id,state,amount\np1,x,9.95\np2,x,4.000\n", {}, False),
        ("id;state;amount\np1;x;12\np2;x;4.000\n", {"decimal": ","}, False),
    ],
)
def test_a_point_has_two_readings_in_a_table_that_may_have_decimal_commas(tmp_path, text, mapping, is_refused):
    (tmp_path / "in.csv").write_text(text)
    mapping = make_task("unused", input=mapping).input
    first, second = read_records(str(tmp_path / "in.csv"), mapping, fact_fields=["amount"])
    assert first.failure is None
    assert (second.failure is not None) == is_refused
    if is_refused:
        assert (second.id, '"4.000"' in second.failure.message) == ("p2", True)
