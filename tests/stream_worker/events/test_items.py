"""The keys of [input] that are for logs: each, pattern, optional, a key of several fields, and time_format."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Judge, RiparianError, Task
from riparian.learning.labels.examples import labelled_input
from riparian.schemas.decision import Source
from riparian.schemas.limits import MAX_ITEMS
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import by_key, items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import epoch_ms, read_ms
from riparian.stream_worker.sources.inputs import read_records
from support.commands import json_lines, riparian, write_lines
from support.tiny import make_task, write_task

NESTED = Input(each="hosts.*.lines", state="text", key="host")


def record_of(value, record_id="7"):
    data = value.encode() if isinstance(value, str) else json.dumps(value).encode()
    return Record(value=data, source=Source(line=7), id=record_id)


def read(value, mapping):
    """Returns each event's id, key and state, or its error's code in place of the state."""
    results = [decode(item, mapping) for item in items_of(record_of(value), mapping)]
    return [(event.id, event.key, error.code if error else event.state) for event, error in results]


def test_a_path_is_read_from_the_item_and_then_from_the_objects_around_it():
    hosts = [
        {"host": "a", "lines": [{"text": "one"}, {"text": "two", "host": "own", "id": "x"}]},
        {"lines": [{"text": "three"}]},
    ]
    found = read({"id": "batch", "host": "outer", "hosts": hosts}, NESTED)
    assert found == [("7#1", "a", "one"), ("x", "own", "two"), ("7#3", "outer", "three")]


def test_a_bad_item_fails_alone_and_nothing_is_passed_over_in_silence():
    hosts = [
        {"lines": [{"text": "one"}, {}, None]},
        "no object",
        {"lines": "no list"},
        {},
        {"lines": [{"text": "two"}]},
    ]
    states = [state for _, _, state in read({"hosts": hosts}, NESTED)]
    assert states == ["one", "missing_field", "missing_field", "invalid_field", "invalid_field", "two"]


@pytest.mark.parametrize(
    ("value", "code"),
    [
        ({"other": []}, "missing_field"),
        ({"hosts": [{"linez": ["one"]}]}, "missing_field"),
        ({"hosts": [{"lines": []}, {}]}, "empty"),
        ({"hosts": []}, "empty"),
        ({"hosts": None}, "empty"),
        ("plain text", "invalid_json"),
        ({"hosts": [{"lines": [{}] * (MAX_ITEMS + 1)}]}, "too_large"),
        ({"note": "x" * 2**20, "hosts": [{"lines": [{}] * 100}]}, "too_large"),
    ],
)
def test_a_record_that_cannot_be_split_gets_one_error(value, code):
    assert read(value, NESTED) == [("7", None, code)]


def test_items_under_a_wrong_name_do_not_vanish():
    hosts = [{"lines": [{"text": "one"}]}, {"Lines_": [{"text": "two"}]}]
    assert [state for _, _, state in read({"hosts": hosts}, NESTED)] == ["one", "invalid_field"]


@pytest.mark.slow
def test_a_fit_reads_a_patterns_fields_by_name_and_holds_for_its_own_mask(tmp_path, model):
    keys = "input = { pattern = '(?P<host>.) (?P<message>.*)', state = 'message', key = 'host', mask = 'log' }"
    rows = "".join(f"{'card' if n % 2 else 'pin'} {'x' * n},{'card' if n % 2 else 'pin'}\n" for n in range(20))
    (tmp_path / "in.csv").write_text(f"message,labels.intent\n{rows}")
    new = tmp_path / "new.toml"
    riparian("fit", write_task(tmp_path / "task.toml", model, keys), tmp_path / "in.csv", "-o", new)
    (mistakes,) = json_lines(riparian("eval", tmp_path / "task.toml", tmp_path / "in.csv", "--json").stdout)
    assert mistakes["questions"]["intent"]["mistakes"][0]["event"].startswith(("card x", "pin"))
    new.write_text(new.read_text().replace("'log'", "{ patterns = ['card'] }"))
    assert "another mask" in riparian("run", new, "-", input="h x", status=2).stderr


def test_a_starts_that_matches_no_line_draws_a_warning(tmp_path, caplog):
    (tmp_path / "in.log").write_text("banner\n2026 one\n2026 two\n")
    assert len(list(read_records(str(tmp_path / "in.log"), Input(starts="^2026")))) == 3
    assert not caplog.text
    assert len(list(read_records(str(tmp_path / "in.log"), Input(starts="^2025")))) == 1
    assert "starts has matched no line" in caplog.text


def test_an_item_that_is_no_object_is_not_judged_by_the_text_around_it():
    assert read({"text": "batch", "lines": ["x"]}, Input(each="lines", state="text")) == [
        ("7#1", None, "missing_field")
    ]


def test_a_batch_is_sent_under_no_key_that_an_item_without_one_would_take():
    lines = [{"host": "a", "text": "x"}, {"host": "b", "text": "y"}, {"text": "z"}]
    keys = [by_key(record_of({"hosts": [{"lines": some}]}), NESTED, False)[0].key for some in (lines[:2], lines)]
    assert keys == ["a", None]


def test_a_file_whose_lines_are_arrays_is_split_by_each(tmp_path):
    mapping = Input(each="*", state="text")
    path = write_lines(tmp_path / "in.jsonl", [[{"text": "a"}, {"text": "b"}], [{"text": "c"}]])
    items = [item for record in read_records(str(path), mapping) for item in items_of(record, mapping)]
    assert [(item.id, decode(item, mapping)[0].state) for item in items] == [("1#1", "a"), ("1#2", "b"), ("2#1", "c")]


def test_labelled_events_are_read_by_the_paths_of_a_task_that_joins_lines(model):
    task = make_task(model, input={"starts": "^{", "state": "message", "key": "host"})
    assert labelled_input(task) == Input(state="message", key="host")


def test_without_a_state_an_item_is_its_own_state():
    assert read(["one", {"a": 1, "key": "k"}], Input(each="*")) == [("7#1", None, "one"), ("7#2", "k", {"a": 1})]


lines = st.lists(st.sampled_from([{"text": "a"}, {"text": "b", "host": "c"}, {}, 5]), max_size=3)
hosts = st.lists(st.fixed_dictionaries({}, optional={"host": st.sampled_from("xy"), "lines": lines}) | st.just(1))


@given(hosts)
def test_an_item_that_is_stored_alone_reads_as_it_did_in_its_record(hosts):
    def essence(item):
        event, error = decode(item, NESTED)
        return event, error and error.code, item.source

    for item in items_of(record_of({"host": "z", "hosts": hosts}), NESTED):
        (again,) = items_of(record_of(item.own_value().decode(), item.id), NESTED)
        assert essence(again) == essence(item)


def test_attributes_are_found_by_their_keys():
    attributes = [{"key": "service", "value": {"text": "no"}}, {"key": "service.name", "value": {"text": "yes"}}]
    assert read({"attributes": attributes}, Input(state="attributes.service.name.text")) == [("7", None, "yes")]


def test_a_patterns_groups_are_fields_and_a_dot_takes_line_breaks():
    mapping = Input(pattern=r"^(?P<host>\S+) (?:(?P<level>[A-Z]+) )?(?P<message>.*)", key="host")
    assert read("hé ERROR one\n\tat two", mapping) == [("7", "hé", {"level": "ERROR", "message": "one\n\tat two"})]
    assert read('{"a": "b"}', mapping) == [("7", '{"a":', {"message": '"b"}'})]
    assert read("oneword", mapping) == [("7", None, "no_match")]


def test_optional_paths_may_be_missing_while_one_path_is_there():
    mapping = Input(state=["a", "b", "c"], optional=["a", "b", "c"])
    assert read({"b": "x", "d": "y"}, mapping) == [("7", None, {"b": "x"})]
    assert read({"d": "y"}, mapping) == [("7", None, "missing_field")]
    assert read({"b": "x"}, Input(state=["a", "b"], optional=["b"])) == [("7", None, "missing_field")]


parts = st.tuples(*[st.text("a|\\", max_size=3)] * 2)


@given(parts, parts)
def test_different_fields_never_give_the_same_key(one, other):
    keys = [read({"state": "x", "a": a, "b": b}, Input(key=["a", "b"]))[0][1] for a, b in (one, other)]
    assert (keys[0] == keys[1]) == (one == other)


@pytest.mark.parametrize(
    ("time_format", "time", "iso"),
    [
        ("%d/%m/%Y %H:%M", "05/01/2026 09:30", "2026-01-05T09:30:00Z"),
        ("%d/%b/%Y:%H:%M:%S %z", "05/Jan/2026:09:30:00 +0100", "2026-01-05T08:30:00Z"),
        ("%b %d %H:%M:%S", "Feb 29 09:30:00", "2000-02-29T09:30:00Z"),
        ("%b %d %H:%M:%S", "Jan  5 09:30:00", "2000-01-05T09:30:00Z"),
        ("%Y%m%d%H%M%S", 20260105093000, "2026-01-05T09:30:00Z"),
    ],
)
def test_a_time_is_read_by_its_format(time_format, time, iso):
    assert read_ms(time, Input(time_format=time_format)) == epoch_ms(iso)


def test_expire_goes_by_the_formatted_time(model):
    task = make_task(model, input={"time_format": "%d/%m/%Y"}, window={"size": 4, "expire": "2d"})
    times = ["01/02/2026", "02/02/2026", "02/03/2026", "2026-03-02"]
    decisions = Judge(task).decide({"state": "x", "time": time} for time in times)
    assert [decision.window.last for decision in decisions[:3]] == [0, 1, 0]
    assert "%d/%m/%Y" in decisions[3].error.message


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("pattern = '(?P<a>x'", "pattern is no valid pattern: missing )"),
        ("starts = '(?<=a)b'", "starts is no valid pattern"),
        ("pattern = 'x'", "needs named groups"),
        ("pattern = '(?P<a>x)', state = 'b'", 'no group "b"'),
        ("mask = { patterns = ['a', '['] }", "patterns[1] is no valid pattern"),
        ("state = ['a'], optional = ['b']", '"b" is not among'),
        ("time_format = 'dd/MM/yyyy'", "needs directives"),
        ("time_format = '%Q'", "time_format can't be used"),
        ("each = 'a', state = 'a.0.b'", "names one item"),
        ("each = 'a', format = 'csv'", "each is for JSON"),
    ],
)
def test_a_wrong_key_stops_the_task_with_its_place(tmp_path, keys, message):
    with pytest.raises(RiparianError, match=r"task\.toml.*input") as raised:
        Task.load(write_task(tmp_path / "task.toml", "model", f"input = {{ {keys} }}"))
    assert message in str(raised.value)


def test_a_mask_may_be_a_table(tmp_path, model):
    keys = r"input = { mask = { preset = 'log', patterns = ['user \w+'], except = ['status=\d+'] } }"
    done = riparian(
        "prompt", write_task(tmp_path / "task.toml", model, keys), "-", input="user bo got status=503 in 4 s"
    )
    assert "# got status=503 in # s" in json_lines(done.stdout)[0]["text"]


def test_a_table_may_lack_an_optional_column(tmp_path, model):
    keys = 'input = { state = ["a", "b"], optional = ["b"], key = ["host", "app"] }'
    (tmp_path / "in.csv").write_text("host,app,a\nh,p,x\n")
    (decision,) = json_lines(riparian("run", write_task(tmp_path / "t.toml", model, keys), tmp_path / "in.csv").stdout)
    assert (decision["status"], decision["key"]) == ("ok", "h|p")


def test_items_are_judged_as_records_of_their_own_would_be_and_replay(tmp_path, model):
    batches = [{"key": "k", "lines": ["one", "", "two"]}, {"lines": []}, {"key": "k", "lines": ["three"]}]
    keys = 'window = { size = 2 }\ninput = { each = "lines", skip_empty = true }'
    task = write_task(tmp_path / "task.toml", model, keys)
    done = riparian("run", task, write_lines(tmp_path / "in.jsonl", batches), "--record", tmp_path / "rec")
    decisions = json_lines(done.stdout)
    assert [(d["id"], d["source"].get("item"), d.get("reason")) for d in decisions] == [
        ("1#1", 1, None),
        ("1#2", 2, "empty"),
        ("1#3", 3, None),
        ("2", None, "empty"),
        ("3#1", 1, None),
    ]
    plain = Judge(Task.load(write_task(tmp_path / "plain.toml", model, "window = { size = 2 }")))
    expected = [msgspec.to_builtins(decision.answers) for decision in plain.decide(["one", "two", "three"])]
    assert [decision["answers"] for decision in decisions if "answers" in decision] == expected
    assert [d.id for d in Judge(Task.load(task)).decide(batches)] == [decision["id"] for decision in decisions]
    assert riparian("replay", tmp_path / "rec").stdout.startswith("5 decisions agree")
