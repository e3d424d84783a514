"""Times in a zone, without a year, or as a spreadsheet writes them, held to the gaps that really passed."""

import zoneinfo
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge
from riparian.schemas.task import Input
from riparian.schemas.zones import zone_of, zone_rules
from riparian.stream_worker.events.times import epoch_ms, read_ms
from support.commands import json_lines, riparian
from support.tiny import DESCRIBED, make_task, write_task

SYSLOG = "%b %d %H:%M:%S"
BERLIN = {"timezone": "Europe/Berlin"}
FACTS = {"gap": {"op": "since_last"}, "recent": {"op": "count", "within": "10m"}}


def decide(encoder, times, mapping, keys=None):
    task = make_task(
        encoder,
        questions={"upset": DESCRIBED["upset"]},
        input=mapping,
        facts=FACTS,
        window={"size": 50, "expire": "10m"},
    )
    keys = keys or "k" * len(times)
    return Judge(task).decide({"key": key, "state": "x", "time": time} for key, time in zip(keys, times, strict=True))


@pytest.mark.parametrize(
    ("start", "written", "mapping"),
    [
        ("2025-12-31T23:50Z", SYSLOG, {"time_format": SYSLOG}),
        ("2026-02-28T23:50Z", SYSLOG, {"time_format": SYSLOG}),
        ("2028-02-28T23:50Z", SYSLOG, {"time_format": SYSLOG}),
        ("2028-02-29T23:50Z", SYSLOG, {"time_format": SYSLOG}),
        ("2026-05-05T23:50Z", "%H:%M:%S", {"time_format": "%H:%M:%S"}),
        ("2026-03-29T00:50Z", "%Y-%m-%d %H:%M:%S", BERLIN),
        ("2026-10-25T00:50Z", "%Y-%m-%d %H:%M:%S", BERLIN),
        ("2026-10-25T01:50Z", "%Y-%m-%d %H:%M:%S", BERLIN),
        ("2026-10-25T00:50Z", "%Y-%m-%d %H:%M:%S %Z", BERLIN),
        ("2026-10-25T00:50Z", "%a %b %d %H:%M:%S %Z %Y", BERLIN | {"time_format": "%a %b %d %H:%M:%S %Z %Y"}),
    ],
)
@settings(max_examples=8)
@given(steps=st.lists(st.tuples(st.sampled_from([-20, 5, 200, 400, 700]), st.sampled_from("ab")), max_size=6))
def test_facts_and_windows_are_those_of_the_whole_times(encoder, start, written, mapping, steps):
    steps = [(590, "a"), (20, "a"), *steps]
    moments = [datetime.fromisoformat(start) + timedelta(seconds=s) for s in accumulate(step for step, _ in steps)]
    keys = [key for _, key in steps]
    zone = zone_of(mapping["timezone"]) if "timezone" in mapping else UTC
    got = decide(encoder, [moment.astimezone(zone).strftime(written) for moment in moments], mapping, keys)
    right = decide(encoder, [moment.isoformat() for moment in moments], {}, keys)
    assert [(d.facts, d.window) for d in got] == [(d.facts, d.window) for d in right]
    assert all(one.time in (None, other.time) for one, other in zip(got, right, strict=True))


def test_a_key_that_was_silent_for_most_of_a_year_has_not_gone_back(encoder):
    decisions = decide(encoder, ["Mar 01 00:00:00", "Nov 01 00:00:00"], {"time_format": SYSLOG})
    assert decisions[1].facts["gap"] == 245 * 86_400


def test_a_zone_has_the_same_rules_whatever_the_machine_has(tmp_path):
    (tmp_path / "Europe").mkdir()
    (tmp_path / "Europe/Lisbon").write_bytes(zone_rules("Asia/Tokyo"))
    zoneinfo.reset_tzpath([str(tmp_path)])
    try:
        assert read_ms("2026-07-01 12:00", Input(timezone="Europe/Lisbon")) == epoch_ms("2026-07-01T11:00Z")
    finally:
        zoneinfo.reset_tzpath()


@pytest.mark.parametrize(
    ("time", "mapping", "iso"),
    [
        ("20260105090000", {}, "2026-01-05T09:00:00Z"),
        (20260105090000, {}, "2026-01-05T09:00:00Z"),
        (202601050900, {}, "2026-01-05T09:00:00Z"),
        ("20260105090000250", {}, "2026-01-05T09:00:00.250Z"),
        ("20260105090000", BERLIN, "2026-01-05T08:00:00Z"),
        ("2026-01-05 09:00:00+05:00", BERLIN, "2026-01-05T04:00:00Z"),
        ("2026-01-05 09:00:00 UTC", BERLIN, "2026-01-05T09:00:00Z"),
        (1767603600, BERLIN, "2026-01-05T09:00:00Z"),
        (2026010509, {}, "2034-03-15T04:41:49Z"),
        (46027.37569, {"time_format": "spreadsheet"}, "2026-01-05T09:01:00Z"),
        ("46027,375", BERLIN | {"time_format": "spreadsheet"}, "2026-01-05T08:00:00Z"),
        ("46027.375", {"time_format": "seconds"}, "1970-01-01T12:47:07.375Z"),
        (46027.375, {}, "1970-01-01T12:47:07.375Z"),
        ("2026-01-05T09:00:00+01:00", {"time_format": SYSLOG}, "2026-01-05T08:00:00Z"),
    ],
)
def test_a_time_with_one_meaning_is_read(time, mapping, iso):
    assert read_ms(time, Input(**mapping)) == datetime.fromisoformat(iso).timestamp() * 1000


@pytest.mark.parametrize("mapping", [{}, BERLIN])
def test_a_zones_name_is_not_guessed(encoder, mapping):
    [decision] = decide(encoder, ["2026-01-05 09:00:00 CST"], mapping)
    assert "Set [input] timezone" in decision.error.message


@pytest.mark.parametrize(
    ("mapping", "message"),
    [({"timezone": "Europe/Berln"}, '"Europe/Berlin"'), (BERLIN | {"time_format": SYSLOG}, "with a year")],
)
def test_a_timezone_that_cannot_be_used_stops_the_task(mapping, message):
    with pytest.raises(ValueError, match=message):
        Input(**mapping)


@pytest.mark.parametrize(
    ("times", "time_format", "elapsed"),
    [
        ((46027.375, 46027.5), "", None),
        ((46027.375, 46027.5), 'input.time_format = "spreadsheet"', 10_800),
        ((12, 46027.5), "", 46015.5),
    ],
)
def test_a_table_of_day_numbers_is_not_read_as_seconds(tmp_path, model, times, time_format, elapsed):
    (tmp_path / "in.csv").write_text("key,time,state\n" + "".join(f"k,{time},x\n" for time in times))
    task = write_task(tmp_path / "task.toml", model, f'facts.gap = {{ op = "since_last" }}\n{time_format}')
    done = riparian("run", task, tmp_path / "in.csv", status=0 if elapsed else 2)
    if elapsed:
        assert json_lines(done.stdout)[1]["facts"]["gap"] == elapsed
    else:
        assert 'time_format = "spreadsheet"' in done.stderr
