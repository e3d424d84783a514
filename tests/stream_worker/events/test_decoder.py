import json
import tracemalloc
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from riparian.schemas.task import Input
from riparian.stream_worker.events import payload
from riparian.stream_worker.events.decoding import EventDecoder, decode
from riparian.stream_worker.events.fields import outer_names
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.events.times import EventTime
from riparian.stream_worker.sources.inputs import read_records


def records_of(*values):
    return [record_of_value(value, number) for number, value in enumerate(values, 1)]


def codes(failures):
    return {row: error.code for row, error in failures.items()}


def test_a_batch_has_a_row_for_each_record_and_a_bad_one_fails_alone():
    first = {"txn": 7, "text": "tea", "time": "1970-01-01T00:00:02Z", "amount": 3}
    lacking = {"txn": 8, "amount": 4}
    untimely = {"text": "milk", "time": "noon"}
    records = records_of(first, b'{"cut', lacking, untimely)
    records[2].time_ms = records[3].time_ms = 5

    batch = EventDecoder(Input(id="txn", state="text"), named_paths=["amount"]).decode(records)

    assert [(event.id, event.state) for event in batch.events] == [
        ("7", "tea"),
        ("2", None),
        ("8", None),
        ("4", "milk"),
    ]
    assert batch.contents == [first, None, lacking, untimely]
    assert batch.times == [EventTime(2000), None, EventTime(5), None]
    assert batch.named == [{"amount": 3}, {}, {"amount": 4}, {}]
    assert codes(batch.failures) == {1: "invalid_json", 2: "missing_field"}
    assert codes(batch.time_failures) == {3: "invalid_field"}


def test_an_unexpected_error_fails_only_its_row():
    records = records_of("a", "b", "c")
    records[1].key = "\udcff"
    batch = EventDecoder(Input()).decode(records)
    assert [event.state for event in batch.events] == ["a", None, "c"]
    assert codes(batch.failures) == {1: "engine_failure"}


VALUES = st.sampled_from(["x", "", 7, None, {"b": "inner"}, '{"b": "in text"}', {}])
FIELDS = st.dictionaries(st.sampled_from(["id", "a", "state", "labels"]), VALUES, max_size=2)
MAPPINGS = [Input(), Input(state="a.b"), Input(state=["a | state"], key="A.b"), Input(labels={"q": "a.b"})]


@given(st.lists(FIELDS, max_size=30), st.sampled_from(MAPPINGS))
def test_an_event_does_not_depend_on_the_records_before_it(values, mapping):
    records = records_of(*values)
    batch = EventDecoder(mapping).decode(records)
    for row, record in enumerate(records):
        alone = EventDecoder(mapping).decode([record])
        assert (batch.events[row], codes(batch.failures).get(row)) == (alone.events[0], codes(alone.failures).get(0))


def test_a_decoder_does_not_grow_with_the_names_that_it_has_seen():
    decoder = EventDecoder(Input())
    tracemalloc.start()
    try:
        for number in range(2000):
            decoder.decode(records_of({f"{number:04000}": "x"}))
        for number in range(50):
            decoder.decode(records_of({f"{number:0100000}": "x"}))
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < 3 << 20


def test_a_route_and_two_tasks_parse_a_record_once():
    [record] = records_of({"kind": "mail", "text": "hello"})
    shared = record.payload = payload.Payload(record.value)
    with mock.patch.object(payload, "parse_json", wraps=payload.parse_json) as parse:
        assert shared.fields(Input())["kind"] == "mail"
        assert EventDecoder(Input(state="text")).decode([record]).events[0].state == "hello"
        assert decode(record, Input(state="kind"))[0].state == "mail"
    assert parse.call_count == 1


def test_a_row_has_the_bytes_that_the_json_module_writes(tmp_path):
    path = tmp_path / "odd.csv"
    path.write_text('id,state,{0},x,x\n7.0,"é ""{}"" \\\n\x01",a,b,c\n', encoding="utf-8")
    [record] = read_records(str(path), Input(state="state"))
    row = {"id": "7", "state": 'é "{}" \\\n\x01', "{0}": "a", "x": "c"}
    assert record.value == json.dumps(row, ensure_ascii=False).encode()


def test_a_path_may_begin_at_a_fallback_or_inside_an_envelope():
    assert {"user_name", "log", "msg"} <= outer_names(["payload.User Name.first", "log | msg"])
