"""A container's log file gives the lines that the container wrote."""

import json

import pytest

from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.sources.files.reader import text_records
from riparian.stream_worker.sources.files.streams import Bytes

TIME = "2026-03-02T09:00:00.000000001Z"
PIECES = [
    ("stdout", "first\n"),
    ("stdout", "the write failed: no sp"),
    ("stderr", "meanwhile\n"),
    ("stdout", "ace left "),
    ("stdout", "on device\n"),
    ("stdout", "\n"),
    ("stderr", "cut off"),
]


def cri(stream, text):
    return f"{TIME} {stream} {'F' if text.endswith(chr(10)) else 'P'} {text.removesuffix(chr(10))}\n"


def docker(stream, text):
    return json.dumps({"log": text, "stream": stream, "time": TIME}) + "\n"


def records_of(content, mapping):
    return list(text_records(Bytes(iter([content]), may_wait=False), "0.log", mapping))


def events_of(content, **keys):
    mapping = Input(format="container", **keys)
    results = [decode(record, mapping) for record in records_of(content, mapping)]
    return [error.code if error else (event.id, event.key, event.time, event.state) for event, error in results]


@pytest.mark.parametrize("written", [cri, docker])
def test_a_lines_pieces_are_one_event(written):
    content = "".join(written(*piece) for piece in PIECES).encode()
    assert events_of(content, key="stream") == [
        ("1", "stdout", TIME, "first"),
        ("3", "stderr", TIME, "meanwhile"),
        ("2", "stdout", TIME, "the write failed: no space left on device"),
        ("7", "stderr", TIME, "cut off"),
    ]
    # A restart of `send --follow` never begins inside a line that wasn't sent.
    assert [record.resume_after for record in records_of(content, Input(format="container"))] == [1, 1, 5, 7]


def test_a_cut_may_fall_within_a_character():
    content = f"{TIME} stdout P caf".encode() + b"\xc3\n" + f"{TIME} stdout F ".encode() + b"\xa9\n"
    assert events_of(content) == [("1", None, TIME, "café")]


def test_another_kind_of_line_fails_alone():
    assert events_of(f"plain\n{cri(*PIECES[0])}".encode()) == ["no_match", ("2", None, TIME, "first")]


def test_a_pattern_reads_the_joined_line():
    content = (cri("stdout", "ERROR di") + cri("stdout", "sk full\n")).encode()
    pattern = r"^(?P<time>\S+) \w+ F (?P<level>\w+) (?P<message>.*)"
    assert events_of(content, pattern=pattern, state="message", key="level") == [("1", "ERROR", TIME, "disk full")]


def test_a_restart_begins_inside_no_line_of_either_stream():
    pieces = [
        ("stdout", "first\n"),
        ("stdout", "no sp"),
        ("stderr", "mean"),
        ("stdout", "ace\n"),
        ("stderr", "while\n"),
    ]
    records = records_of("".join(cri(*piece) for piece in pieces).encode(), Input(format="container"))
    assert [record.resume_after for record in records] == [1, 1, 5]
