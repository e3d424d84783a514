"""Padding, frames, odd text and repeated columns."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.sources.files.reader import text_records
from riparian.stream_worker.sources.files.streams import Bytes
from riparian.stream_worker.sources.inputs import read_records

IDS = [0, 7, 10, 13, 27, 32, 34, 65, 91, 123, 200, 256, 266, 2560, 2570, 3338, 65534, 100001, 2**31 - 1]


def read(name, *chunks, may_wait=False, **keys):
    """Returns each event's state, or else its error's code."""
    mapping = Input(**keys)
    results = [decode(record, mapping) for record in text_records(Bytes(iter(chunks), may_wait), name, mapping)]
    return [error.code if error else event.state for event, error in results]


def frame(schema_id):
    return b"\0" + schema_id.to_bytes(4)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 5000, 17 * 2**20])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.log", "café\nb\n"),
        ("a.jsonl", '{"id":1,"state":"café"}\n{"state":"b"}\n'),
        ("a.json", '[{"state":"café"},{"state":"b"}]'),
        ("a.csv", 'id,"state"\n1,café\n2,b\n'),
        ("pipe", "id,state\n1,café\n2,b\n"),
    ],
    ids=["log", "lines", "array", "csv", "pipe"],
)
def test_leading_nuls_are_padding(tmp_path, name, content, count):
    (tmp_path / name).write_bytes(bytes(count) + content.encode())
    records = read_records(str(tmp_path / name), Input())
    assert [decode(record, Input())[0].state for record in records] == ["café", "b"]


def test_padding_may_begin_any_line_or_end_the_file():
    assert read("a.log", b"a\n" + bytes(99) + b'ERR {"n":1}\n' + bytes(99)) == ["a", 'ERR {"n":1}']


def test_following_goes_on_through_a_truncation_that_leaves_padding(tmp_path):
    path = tmp_path / "app.log"
    path.write_bytes(bytes(18 * 2**20) + b"one\n")
    records = read_records(str(path), Input(), follow=True)
    assert next(records).value == b"one"
    path.write_bytes(bytes(17 * 2**20) + b"ok\n")
    assert next(records).value == b"ok"


def test_a_padded_file_that_was_cut_off_says_so(tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(bytes(9) + b"a\n")[:-8])
    first, last = read_records(str(tmp_path / "a.log.gz"), Input())
    assert (first.value, last.failure.code) == (b"a", "invalid_text")


@pytest.mark.parametrize("padding", [0, 1, 100])
@pytest.mark.parametrize("schema_id", IDS)
def test_the_json_after_a_frame_is_read(schema_id, padding):
    lines = [frame(schema_id) + f'{{"state":"{state}"}}\n'.encode() for state in "aébc"]
    assert read("a.jsonl", bytes(padding) + b"".join(lines)) == list("aébc")


@given(st.lists(st.sampled_from(IDS) | st.integers(0, 2**24), min_size=1, max_size=5), st.integers(1, 30))
def test_frames_are_removed_wherever_a_pipe_cuts_them(ids, size):
    content = b"".join(frame(schema_id) + b'{"state":"a"}\n' for schema_id in ids)
    chunks = [content[at : at + size] for at in range(0, len(content), size)]
    records = text_records(Bytes(iter(chunks), may_wait=True), "pipe", Input())
    expected = [(line, b'{"state":"a"}') for line in range(1, len(ids) + 1)]
    assert [(record.source.line, record.value) for record in records] == expected


@pytest.mark.parametrize("schema_id", [7, 65, 200, 256, 100001])
def test_a_frame_before_broken_json_or_binary_data_never_passes_as_text(schema_id):
    content = frame(schema_id) + b'{"state":\n' + frame(schema_id) + b"\x08down\nb\n"
    assert read("a.jsonl", content) == ["invalid_json", "invalid_text", "b"]


@pytest.mark.parametrize(
    "line", ["ok", "é", "x±½°©", "ÀÉÎÕÜ àéîõü", "$$$ ### !!!", "😀😀", "\x1b[31mE\x1b[0m", "coding: cp1252 é"]
)
@pytest.mark.parametrize("count", [1, 2, 40])
def test_odd_utf8_is_utf8(line, count):
    assert read("a.log", f"{line}\n".encode() * count) == [line] * count


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n")))
@pytest.mark.slow
def test_any_utf8_is_utf8(text):
    (record,) = text_records(Bytes(iter([f"<{text}>\n".encode()]), may_wait=False), "a.log", Input())
    assert record.value.decode() == f"<{text}>"


def test_a_stray_nul_costs_only_its_line():
    assert read("a.log", b"a\0b\nc\n") == ["invalid_text", "c"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("cut", [2, 3, 4, 5])
def test_a_start_may_end_within_a_character(encoding, cut):
    content = "the first line\n😀\n".encode(encoding)
    assert read("pipe", content[:-cut], content[-cut:], may_wait=True) == ["the first line", "😀"]


@pytest.mark.parametrize("line", ["é", "Prix : 5 €", "“Größe” … 5 m²", "„Gruß“ für Jörg und Käthe"])
def test_short_windows_text_is_read(line):
    assert read("a.log", f"{line}\n".encode("cp1252")) == [line]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Zgubiłem kartę", "cp1250"),
        ("Chcę zamknąć konto|Proszę o zwrot pieniędzy za zakup|Moja nowa karta jeszcze nie dotarła", "cp1250"),
        ("Я потерял карту, заблокируйте счёт", "cp1251"),
        ("カードをなくしました", "shift_jis"),
        ("Ich möchte mein Konto schließen|Die Gebühren sind zu hoch", "cp1252"),
    ],
)
def test_a_code_page_is_told_from_a_few_lines_among_many_plain_ones(text, encoding, caplog):
    lines = [*["my card is lost"] * 300, *text.split("|"), "the last line"]
    assert read("a.log", "\n".join(lines).encode(encoding)) == lines
    assert "set [input] encoding" in caplog.text


def test_repeated_columns_that_the_task_does_not_read_are_ignored():
    assert read("a.csv", b"Summary,Labels,Labels\nDisk full,infra,urgent\n", state="Summary") == ["Disk full"]
    assert read("a.csv", b"state,Comment,Comment\nDisk full,seen,on it\n") == ["Disk full"]
    assert read("a.csv", b"ref,id,id,state\n1,2,3,Disk full\n", id="ref") == ["Disk full"]


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("text,note,note", {}),
        ("text,note,note", {"state": ["text", "note"]}),
        ("state,id,ID", {}),
        ("state,user,user", {"key": "User"}),
        ("state,photo,photo", {"image": "photo"}),
        ("state,labels.topic,labels.topic", {}),
        ("state,Labels,Labels", {"labels": {"topic": "Labels"}}),
    ],
)
def test_repeated_columns_that_the_task_reads_are_refused(header, keys):
    with pytest.raises(RiparianError, match="2 columns are named"):
        read("a.csv", f"{header}\na,b,c\n".encode(), **keys)


@pytest.mark.parametrize("keys", [{}, {"format": "json"}])
def test_a_string_in_an_array_is_its_text_or_the_event_that_it_holds(keys):
    items = ["plain", json.dumps({"state": "inner", "labels": {"topic": "disk"}}), "{not JSON", '"quoted"', 7]
    expected = ["plain", "inner", "{not JSON", '"quoted"', 7]
    assert read("a.json", json.dumps(items, indent=1).encode(), **keys) == expected


def test_a_broken_string_in_an_array_never_passes_as_text():
    assert read("a.json", b'["a", "bad \\q", "two" "strings", "b"]') == ["a", "invalid_json", "invalid_json", "b"]


@pytest.mark.parametrize("remark", ["// exported today", "# tickets", "```json"])
def test_a_comment_in_a_json_file_is_never_judged_silently(caplog, remark):
    assert read("a.jsonl", f'{{"state":"a"}}\n{remark}\n{remark}\nb\n'.encode()) == ["a", remark, remark, "b"]
    assert caplog.messages == ["a.jsonl: line 2 looks like a comment or a code fence, but is judged as text"]
    with pytest.raises(RiparianError, match="comes before the JSON"):
        read("a.json", f"{remark}\n{json.dumps([{'state': 'a'}], indent=2)}".encode())


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line", ["\x1b[31mERROR\x1b[0m café", "a | café | -- | ==> (1/2)"])
def test_colour_codes_and_symbols_do_not_hide_an_encoding(line, encoding):
    assert read("a.log", f"{line}\n".encode(encoding) * 30) == [line] * 30


@pytest.mark.parametrize("line", [b"ok", b"hello", b"hello!"])
def test_ascii_lines_that_end_in_a_nul_are_not_utf16(line):
    assert read("a.log", (line + b"\0\n") * 40) == ["invalid_text"] * 40


def test_a_damaged_line_after_many_good_ones_fails_alone():
    content = "the user\u2019s disk\n".encode() * 50 + b"cut \xe2\x80 junk \x91\xa5\n"
    assert read("a.log", content) == [*["the user\u2019s disk"] * 50, "invalid_text"]


def test_a_run_of_accents_does_not_hide_windows_text():
    lines = ["Größe", "äöüÄÖÜ", "für Jörg"]
    assert read("a.log", "\n".join(lines).encode("cp1252")) == lines


def test_a_column_whose_name_has_a_bar_is_no_list_of_fallbacks():
    mapping = Input(state=["Q1 | text", "Q1 | why"])
    (record,) = text_records(Bytes(iter([b"Q1 | text,Q1 | why\nlost,stolen\n"]), may_wait=False), "a.csv", mapping)
    assert decode(record, mapping)[0].state == {"Q1 | text": "lost", "Q1 | why": "stolen"}


def test_a_byte_order_mark_holds_whatever_follows():
    assert read("a.log", "é\n".encode("utf-8-sig") + b"caf\xe9\n") == ["é", "invalid_text"]
