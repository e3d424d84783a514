"""Events of several lines, under [input] starts."""

import gzip
import os
import time
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian.schemas.task import Input
from riparian.stream_worker.sources.files import pauses
from riparian.stream_worker.sources.files.reader import text_records
from riparian.stream_worker.sources.files.streams import Bytes
from riparian.stream_worker.sources.inputs import read_records

MAPPING = Input(starts=r"^\d")


def seen(record):
    assert record.id == str(record.source.line)
    return record.source.line, record.failure.code if record.failure else record.value.decode()


def read(*chunks, name="a.log", mapping=MAPPING):
    return [seen(record) for record in text_records(Bytes(iter(chunks), False), name, mapping)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_line_that_does_not_match_continues_the_event_before(newline, encoding):
    text = "\nbanner\nmore\n1 café\n\tat a\n\nCaused by b\n \n\n2 ok\n3 last\n  at c"
    assert read(text.replace("\n", newline).encode(encoding)) == [
        (2, "banner\nmore"),
        (4, "1 café\n\tat a\n\nCaused by b"),
        (10, "2 ok"),
        (11, "3 last\n  at c"),
    ]


@given(st.lists(st.lists(st.sampled_from(["\tat é", "x", "{"]), max_size=3), max_size=8), st.integers(1, 20))
def test_events_come_back_however_their_bytes_arrive(tails, size):
    events = ["\n".join([f"{number} first", *tail]) for number, tail in enumerate(tails)]
    data = "".join(event + "\n" for event in events).encode()
    stream = Bytes((data[start : start + size] for start in range(0, len(data), size)), may_wait=True)
    assert [record.value.decode() for record in text_records(stream, "pipe", MAPPING)] == events


@pytest.mark.parametrize("mapping", [Input(starts="."), Input(pattern="(?P<state>.*)")])
@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "id,state\n1,a"), ("a.json", '[\n{"a": 1}]'), ("-", "id,state\n1,a")]
)
def test_a_task_with_a_pattern_reads_lines_whatever_they_look_like(mapping, name, text):
    assert read(text.encode(), name=name, mapping=mapping) == list(enumerate(text.split("\n"), 1))


def test_an_event_may_have_a_thousand_lines_and_any_blank_ones_after_it():
    event = "1" + "\nx" * 999
    assert read((event + "\n" * 5000 + "2").encode()) == [(1, event), (6000, "2")]


@pytest.mark.parametrize(
    ("body", "copies"),
    [(b"x\n", 1000), (b"x" * 2**20 + b"\n", 100), (b"x" * 2**20, 100)],
    ids=["lines", "bytes", "one line"],
)
def test_an_event_past_a_limit_is_one_error_in_bounded_memory(tmp_path, body, copies):
    path = tmp_path / "a.log.gz"
    path.write_bytes(gzip.compress(b"0\n1\n") + gzip.compress(body) * copies + gzip.compress(b"\n2\n at a\n"))
    tracemalloc.start()
    before, large, after = read_records(str(path), MAPPING)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (before.value, seen(large), after.value) == (b"0", (2, "too_large"), b"2\n at a")
    assert "starts" in large.failure.message
    assert peak < 48 * 2**20


def test_a_first_line_that_is_too_long_fails_only_its_own_event():
    assert read(b"1\n a\n2" + b"x" * 17 * 2**20 + b"\n b\n3\n") == [(1, "1\n a"), (3, "too_large"), (5, "3")]


def test_bytes_that_are_no_text_fail_only_their_event():
    mapping = Input(starts=r"^\d", encoding="utf-8")
    events = read(b"1\n2\n \xff\n3 \xff\n a\n4\n", mapping=mapping)
    assert events == [(1, "1"), (2, "invalid_text"), (4, "invalid_text"), (6, "4")]


def test_a_file_that_was_cut_off_keeps_its_events_and_says_so(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1\n a\n")[:-8])
    assert [seen(record) for record in read_records(str(tmp_path / "a.gz"), MAPPING)] == [
        (1, "1\n a"),
        (3, "invalid_text"),
    ]


def test_the_last_event_of_a_quiet_pipe_goes_out(monkeypatch):
    monkeypatch.setattr(pauses, "QUIET_SECONDS", 0.1)
    reading, writing = os.pipe()
    os.write(writing, b"1\n a\n b")
    records = read_records(f"/dev/fd/{reading}", MAPPING)
    assert seen(next(records)) == (1, "1\n a")
    os.write(writing, b"c\n2\n")
    os.close(writing)
    assert [seen(record) for record in records] == [(3, " bc"), (4, "2")]
    os.close(reading)


@pytest.mark.slow
def test_a_slow_disk_never_splits_an_event(monkeypatch):
    monkeypatch.setattr(pauses, "QUIET_SECONDS", 0.01)

    def chunks():
        yield b"\n" * 2**20 + b"1\n"
        time.sleep(0.2)
        yield b" a\n"

    assert [record.value for record in text_records(Bytes(chunks(), False), "a.log", MAPPING)] == [b"1\n a"]
