import csv
import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.sources.inputs import read_records

EVENTS = [("1", "7", "Café, “open”?"), ("2", "8", 'two\nlines; "quoted"'), ("3", "7", "last")]
OBJECTS = [{"id": int(id), "key": int(key), "state": state} for id, key, state in EVENTS]
LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in OBJECTS)


def table(delimiter=",", header=("id", "key", "state"), rows=EVENTS):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return out.getvalue()


def read(tmp_path, name, content, **keys):
    """Each event's id, key and state, or else its line and error."""
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    mapping = Input(**keys)
    results = [(record, *decode(record, mapping)) for record in read_records(str(tmp_path / name), mapping)]
    return [(r.source.line, error.code) if error else (event.id, event.key, event.state) for r, event, error in results]


FORMS = {
    "lines.jsonl": LINES,
    "blank-lines.jsonl": "\n \n" + LINES.replace("\n", "\n\n").rstrip(),
    "array.json": json.dumps(OBJECTS),
    "indented-array": json.dumps(OBJECTS, indent=2, ensure_ascii=False),
    "indented-objects.json": "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
    "comma.csv": table(),
    "semicolon.CSV": table(";"),
    "tab.tsv": table("\t"),
    "spreadsheet.txt": table("\t"),
    "names.csv": table(header=(" ID", "Key ", "STATE")),
    "title.csv": "Tickets, as of May,,\n,,\n" + table() + ",,\n\n",
    "sep.csv": "sep=;\n" + table(";"),
    "joined.csv": table(rows=EVENTS[:1]) + table(rows=EVENTS[1:]),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_files_as_people_save_them(tmp_path, name, encoding):
    for newline in ("\n", "\r\n", "\r"):
        content = FORMS[name].replace("\n", newline).encode(encoding)
        assert read(tmp_path, name, content) == EVENTS
        assert read(tmp_path, name + ".gz", gzip.compress(content[:20]) + gzip.compress(content[20:])) == EVENTS


def test_a_log_is_a_line_an_event_whatever_it_looks_like(tmp_path):
    assert read(tmp_path, "app", "[2026-01-05] up, state, id\n\n10%\r99%\n") == [
        ("1", None, "[2026-01-05] up, state, id"),
        ("3", None, "10%\r99%"),
    ]


def test_mapped_columns_match_in_any_case_even_without_a_suffix(tmp_path):
    content = "Export\nAccount ID;Message Body\n007;hi\n"
    assert read(tmp_path, "pipe", content, state="message_body", key="Account-id") == [("3", "007", "hi")]


def test_a_last_column_that_is_mostly_empty_is_still_a_column(tmp_path):
    states = [state for _, _, state in read(tmp_path, "a.csv", "text,note\na,\nb,\nc,x\n")]
    assert states == [{"text": "a", "note": ""}, {"text": "b", "note": ""}, {"text": "c", "note": "x"}]


def test_a_row_without_a_state_column_is_the_state(tmp_path):
    content = "Report\n\nShop Name;Amount;labels.fraud\nA;1,5;no\nkey;2,5;yes\n"
    states = [state for _, _, state in read(tmp_path, "t.csv", content)]
    assert states == [{"shop_name": "A", "amount": "1,5"}, {"shop_name": "key", "amount": "2,5"}]


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("a.jsonl", '{"state":"é"}\n{"state":\n{"state":"b"}'.encode(), (2, "invalid_json")),
        ("a.log", "é\n\ud800x\nb".encode("utf-16", "surrogatepass"), (2, "invalid_text")),
        ("a.csv", 'state,n\né,1\n"open,2\nb,3\n', (3, "invalid_row")),
        ("a.csv", 'state,n\né,1\n"open,2\n"b",3\n', (3, "invalid_row")),
        ("a.csv", "state,n\né,1\nx,y,2\nb,3\n", (3, "invalid_row")),
        ("a.csv", "state,n\né,1\nx\nb,3\n", (3, "invalid_row")),
        ("a.csv", "state,n\né,1\n,2\nb,3\n", (3, "empty")),
        ("a.json", '["é",\n{"state": nope},\n{"state": "b"}]', (2, "invalid_json")),
        ("a.json", '["é",\n{"state": "lost quote},\n{"state": "b"}]', (2, "invalid_json")),
        ("a.json", '["é",\n{"state": {"lost": "brace"}, {"state": "b"}]', (2, "invalid_json")),
        ("a.json", '["é",\nnull,\n"b"]', (2, "empty")),
    ],
)
def test_a_broken_record_costs_no_neighbour(tmp_path, name, content, error):
    before, bad, after = read(tmp_path, name, content)
    assert (before[2], bad, after[2]) == ("é", error, "b")


def test_a_file_that_was_cut_off_says_so(tmp_path):
    assert read(tmp_path, "a.json", '[{"state": "a"},\n{"state": "b"}')[2:] == [(2, "invalid_json")]
    *whole, last = read(tmp_path, "a.log.gz", gzip.compress("".join(f"{n}\n" for n in range(5000)).encode())[:-900])
    assert [state for _, _, state in whole] == [str(n) for n in range(len(whole))]
    assert len(whole) > 4000
    assert last == (len(whole) + 1, "invalid_text")


@pytest.mark.parametrize(
    ("name", "content", "mapping", "message"),
    [
        ("a.csv", "txet,n\na,1\n", {"state": "text"}, 'no column "text", which the task names. Did you mean "txet"'),
        ("a.csv", "state,State\na,b\n", {}, "2 columns are named 'state'"),
        ("a.csv", "hello,12\nbye,13\n", {}, "Add a header row"),
        ("a.csv", "I lost my card\nRefund me\n", {}, "Add a header row"),
        ("a.xlsx", b"PK\x03\x04...", {}, "Save it as CSV"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, name, content, mapping, message):
    with pytest.raises(RiparianError, match=message):
        read(tmp_path, name, content, **mapping)


@given(st.lists(st.text(alphabet='ab ,;"\\[]{}\né', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=8))
def test_any_text_survives_csv_and_a_json_array(tmp_path, states):
    as_table = table(header=("id", "state"), rows=enumerate(states))
    for name, content in (("a.csv", as_table), ("a.json", json.dumps([{"state": state} for state in states]))):
        assert [event[2] for event in read(tmp_path, name, content)] == states


def test_an_escape_at_the_edge_of_a_piece_is_still_an_escape(tmp_path):
    states = ["x" + '"' * 70_000, '"' * 70_000]
    assert [event[2] for event in read(tmp_path, "a.json", json.dumps(states))] == states


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "head", "tail"),
    [("a.log.gz", "", "\nb\n"), ("a.json.gz", '[{"state": "', '"}, "b"]'), ("a.csv.gz", "state\n", "\nb\n")],
)
def test_a_huge_record_is_an_error_in_bounded_memory(tmp_path, name, head, tail):
    content = gzip.compress(head.encode()) + gzip.compress(b"x" * 2**20) * 200 + gzip.compress(tail.encode())
    tracemalloc.start()
    huge, after = read(tmp_path, name, content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (huge[1], after[2]) == ("too_large", "b")
    assert peak < 48 * 2**20


def test_following_goes_on_through_a_rotation(tmp_path):
    path = tmp_path / "app.log"
    path.write_text("one\ntw")
    records = read_records(str(path), Input(), follow=True)
    assert next(records).value == b"one"
    with path.open("a") as file:
        file.write("o\n")
    path.rename(tmp_path / "app.log.1")
    path.write_text("three\n")
    assert [next(records).value, next(records).value] == [b"two", b"three"]


@pytest.mark.parametrize(
    ("name", "content", "states"),
    [
        ("a.csv", "field,n\nfoo,a\nstate,b\n", [{"field": "foo", "n": "a"}, {"field": "state", "n": "b"}]),
        ("a.csv", 'id,state\r1,"a\nb"\r2,c\r', ["a\nb", "c"]),
        ("a.csv", "id,title,image\n1,a,\n", [{"title": "a"}]),
        ("a.tsv", 'id\tstate\n1\t"Hello\n2\tsecond\n3\tis 5"\n', ['"Hello', "second", 'is 5"']),
        ("a.log", '["GET", "/x"] 200\n[{"a": 1}] ok\n', ['["GET", "/x"] 200', '[{"a": 1}] ok']),
        ("a.jsonl", '["a", "b"]\n["c"]\n', ['["a", "b"]', '["c"]']),
    ],
)
def test_files_that_resemble_something_else(tmp_path, name, content, states):
    assert [event[2] for event in read(tmp_path, name, content)] == states


def test_a_guessed_header_is_reported(tmp_path, caplog):
    read(tmp_path, "a.csv", "Report,Q1\ntext,channel\n")
    assert "line 1 is taken as the header, with the columns report, q1" in caplog.text


@pytest.mark.parametrize(("given", "real"), [("utf-16", "utf-16-le"), ("UTF16", "utf-16-be"), ("sjis", "shift_jis")])
def test_the_task_can_name_the_encoding(tmp_path, given, real):
    assert read(tmp_path, "a.log", "card カード\n".encode(real), encoding=given) == [("1", None, "card カード")]


def test_gzip_without_its_trailer_keeps_all_of_a_one_line_array(tmp_path):
    assert read(tmp_path, "a.json.gz", gzip.compress(FORMS["array.json"].encode())[:-8]) == [
        *EVENTS,
        (1, "invalid_text"),
    ]
