"""What a decision repeats of its event."""

from types import SimpleNamespace

import msgspec
import pytest

from riparian import Judge
from riparian.stream_worker.events import carrying
from riparian.stream_worker.sources.media.live import CaptureTimes
from support.commands import json_lines, riparian
from support.tiny import make_task, write_task


def carried(model, paths, records, **mapping):
    judge = Judge(make_task(model, output={"carry": paths}, input=mapping))
    return [decision.fields for decision in judge.decide(records)]


def test_fields_are_carried_as_they_came_and_missing_ones_are_left_out(model):
    records = [
        {"text": "paid 12", "amount": 12.5, "shop": {"name": "A1", "tags": [1]}},
        {"text": "x", "amount": None},
        {"text": "x"},
        {"amount": "7.50"},
        "{broken",
    ]
    assert carried(model, ["text", "amount", "shop.tags"], records, state="text", mask="log") == [
        {"text": "paid 12", "amount": 12.5, "shop.tags": [1]},
        {"text": "x", "amount": None},
        {"text": "x"},
        {"amount": "7.50"},  # An error carries them too.
        None,
    ]


def test_a_field_is_found_in_the_state_a_patterns_groups_or_around_an_item(model):
    assert carried(model, ["amount"], [{"state": {"amount": 3}}]) == [{"amount": 3}]
    assert carried(model, ["host"], ["web-1 down"], pattern=r"(?P<host>\S+) (?P<m>.*)", state="m") == [
        {"host": "web-1"}
    ]
    batch = {"tenant": "t", "items": [{"state": "a"}, {"state": "b", "tenant": "own"}]}
    assert carried(model, ["tenant"], [batch], each="items") == [{"tenant": "t"}, {"tenant": "own"}]


def test_a_huge_field_costs_neither_the_answers_nor_the_other_fields(model, caplog):
    assert carried(model, ["note", "n"], [{"state": "x", "note": "y" * 70_000, "n": 1}]) == [{"n": 1}]
    assert '"note" is left out' in caplog.text


@pytest.mark.parametrize(
    ("time", "time_format", "published"),
    [
        ("2026-01-05T10:00:00+01:00", None, "2026-01-05T09:00:00Z"),
        (1767603600250, None, "2026-01-05T09:00:00.250Z"),
        ("05/01/2026 09:00", "%d/%m/%Y %H:%M", "2026-01-05T09:00:00Z"),
        ("Jan  5 09:00:00", "%b %d %H:%M:%S", None),
        ("05/01/2026 09:00", None, None),
        (46027, None, None),
        ({"seconds": 1}, None, None),
        (None, None, None),
    ],
)
def test_a_time_is_published_only_if_it_is_a_date(model, time, time_format, published):
    [decision] = Judge(make_task(model, input={"time_format": time_format})).decide([{"state": "x", "time": time}])
    assert (decision.status, decision.time) == ("ok", published)


def test_a_frame_that_is_read_late_has_the_time_at_which_it_was_taken():
    times = CaptureTimes()
    read_ms = [10_300, 11_000, 17_000, 17_001, 17_002]  # The first came slowly, and then the reader fell behind.
    taken_ms = [times.of(1000 * second, read) for second, read in enumerate(read_ms)]
    assert taken_ms == [10_300, 11_000, 12_001, 13_002, 14_003]


def test_a_tables_cells_are_carried(tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'input.state = "text"\noutput.carry = ["Order ID"]')
    (tmp_path / "rows.csv").write_text("Text,Order ID\nhello,007\n")
    assert json_lines(riparian("run", task, tmp_path / "rows.csv").stdout)[0]["fields"] == {"Order ID": "007"}


def test_a_field_around_the_items_that_is_too_large_is_measured_once(model, monkeypatch):
    encoded_sizes = []

    def encode(value):
        encoded_sizes.append(len(encoded := msgspec.json.encode(value)))
        return encoded

    monkeypatch.setattr(carrying, "msgspec", SimpleNamespace(json=SimpleNamespace(encode=encode)))
    batch = {"tenant": "t", "items": [{"state": "a", "unread": "x" * 1000}] * 100}
    assert carried(model, ["items", "tenant"], [batch], each="items", state="state") == [{"tenant": "t"}] * 100
    assert sum(encoded_sizes) < 3 * len(msgspec.json.encode(batch))
