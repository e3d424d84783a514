"""Records as log shippers and Kafka Connect send them."""

import json

import pytest
from msgspec.structs import replace

from riparian import Judge, Task
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.events.times import iso_time, read_ms
from riparian.stream_worker.sources.inputs import read_records
from support.commands import ROOT, riparian, write_lines
from support.tiny import make_task, write_task

STRUCT = {"type": "struct", "fields": [{"field": "text", "type": "string"}], "name": "tickets"}


def results(value, mapping, message_key=None):
    """Returns each of a record's events, or the code of its error."""
    record = replace(record_of_value(value, 1), key=message_key)
    return [error.code if error else event for event, error in (decode(r, mapping) for r in items_of(record, mapping))]


def event_of(value, message_key=None, **mapping):
    [event] = results(value, Input(**mapping), message_key)
    return event


def example(name):
    return Task.load(ROOT / "examples" / name).input


def enveloped(payload, schema=STRUCT):
    return {"schema": schema, "payload": payload}


def test_a_path_goes_on_into_a_text_that_holds_an_object():
    line = json.dumps({"msg": "full", "who": {"id": 7}, "about": "disk"}) + "\n"
    event = event_of({"log": line}, state="log.msg", key="log.who.id")
    assert (event.state, event.key) == ("full", "7")
    for other in ("plain", '{"msg": "cut', '{"msg": ' + "[" * 5000 + "]" * 5000 + "}"):
        assert event_of({"log": other}, state="log.msg") == "missing_field"


def test_a_label_inside_such_a_text_never_reaches_the_model():
    event = event_of({"log": '{"msg": "full", "about": "disk"}'}, state="log", labels={"about": "log.about"})
    assert (event.labels, json.loads(event.state)) == ({"about": "disk"}, {"msg": "full"})


def test_the_items_may_be_inside_such_a_text_and_each_can_be_sent_again():
    mapping = Input(each="body.items", state="text", key="shop")
    record = record_of_value({"body": json.dumps({"shop": "s", "items": [{"text": "a"}, {"text": "b"}]})}, 1)
    again = [results(item.own_value(), mapping) for item in items_of(record, mapping)]
    assert [(event.state, event.key) for [event] in again] == [("a", "s"), ("b", "s")]


def test_a_table_may_have_such_a_text_and_may_lack_a_fallback(tmp_path):
    (tmp_path / "in.csv").write_text('Log,n\n"{""msg"": ""full""}",1\n')
    mapping = Input(state="message | log.msg")
    assert [decode(record, mapping)[0].state for record in read_records(str(tmp_path / "in.csv"), mapping)] == ["full"]


def test_journalds_bytes_are_text_and_other_numbers_are_not():
    written = list("\x1b[31mvoll: ü".encode())
    assert event_of({"MESSAGE": written}, state="MESSAGE").state == "\x1b[31mvoll: ü"
    assert event_of({"journal": {"MESSAGE": written}}, state="journal.MESSAGE").state == "\x1b[31mvoll: ü"
    entry = {"__REALTIME_TIMESTAMP": "1", "MESSAGE": [97, 255], "UNIT": [98]}
    assert event_of(entry, state=["MESSAGE", "UNIT"]).state == {"MESSAGE": "a\ufffd", "UNIT": "b"}
    assert event_of({"MESSAGE": "hot", "temps": [72, 80]}).state == {"MESSAGE": "hot", "temps": [72, 80]}
    assert event_of({"pulse": [72, 80, 75]}, state="pulse").state == [72, 80, 75]


def test_the_first_fallback_with_a_value_counts():
    assert event_of({"log": " \n", "msg": "b", "message": None}, state="message | log | msg").state == "b"
    assert event_of({"msg": "b", "n": 1}, state=["log | msg", "n"]).state == {"log": "b", "n": 1}
    assert event_of({"a|b": "own", "a": "other"}, state="a|b").state == "own"
    assert event_of({"log": "\n"}, state="message | log") == "empty"
    assert event_of({"other": "x"}, state="message | log") == "missing_field"


def test_a_blank_line_is_empty_among_several_fields_too():
    assert event_of({"log": "\n"}, state=["log", "message"], optional=["log", "message"]) == "empty"
    assert event_of({"log": "\r\n"}) == "empty"


@pytest.mark.parametrize("task", ["incidents/incidents.toml", "shippers/fluent-bit.toml"])
@pytest.mark.parametrize("fields", [{"log": "full\n"}, {"msg": "full"}, {"message": "full", "id": {"trace": "a"}}])
def test_the_examples_read_a_line_that_fluent_bit_has_merged(task, fields):
    assert [event.state for event in results(fields, example(task))] == ["full"]


@pytest.mark.parametrize(
    ("line", "time"),
    [
        ("2026-03-02T09:00:01.297949+01:00 web1 shop[812]: no space", "2026-03-02T08:00:01.297Z"),
        ("<34>1 2026-03-02T09:00:01Z web1 shop - ID47 - \ufeffno space", "2026-03-02T09:00:01Z"),
        (r'<165>1 2026-03-02T09:00:01Z web1 shop 812 - [a@1 b="c\] d"][e f="g"] no space', "2026-03-02T09:00:01Z"),
        ("<34>1 - web1 shop - - - no space", None),
        ("<34>Mar  2 09:00:01 web1 shop: no space", "2000-03-02T09:00:01Z"),
    ],
)
def test_the_syslog_example_reads_each_format(line, time):
    mapping = example("shippers/syslog.toml")
    [event] = results(line, mapping)
    assert (event.key, event.state) == ("web1|shop", "no space")
    assert (event.time and iso_time(read_ms(event.time, mapping))) == time


def test_the_otlp_example_reads_unknown_times_and_every_kind_of_body():
    def as_map(name):
        return {"kvlistValue": {"values": [{"key": name, "value": {"stringValue": "full"}}]}}

    records = [
        {"timeUnixNano": "0", "observedTimeUnixNano": "5", "body": {"stringValue": "full"}},
        {"observedTimeUnixNano": "6", "body": as_map("message")},
        {"timeUnixNano": "0", "body": as_map("disk")},
        *({}, {"body": {}}, {"body": {"stringValue": ""}}, {"body": {"kvlistValue": {}}}),
    ]
    found = results({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}, example("shippers/otlp.toml"))
    assert [(e.time, e.state) for e in found[:3]] == [("5", "full"), ("6", "full"), (None, {"disk": "full"})]
    assert found[3:] == ["empty"] * 4


def test_the_payload_of_connects_envelope_is_the_record():
    ticket = {"id": 7, "text": "lost card", "labels": {"intent": "pin"}}
    assert event_of(enveloped(ticket)) == event_of(ticket)
    assert event_of(enveloped(json.dumps(ticket), None), state="text") == event_of(ticket, state="text")
    assert event_of(enveloped("lost card", {"type": "string"})).state == "lost card"
    assert event_of(enveloped("web1 full", {"type": "string"}), pattern=r"^\w+ (?P<m>.*)", state="m").state == "full"
    assert event_of(enveloped({"items": ["a"]}), each="items").state == "a"
    assert event_of(enveloped(None), state="text") == "empty"
    assert event_of(enveloped("a", "v2")).state == {"schema": "v2", "payload": "a"}


def test_paths_may_still_begin_at_the_envelope():
    record = enveloped({"id": 7, "text": "lost card", "account": "a", "labels": {"intent": "pin"}})
    event = event_of(record, state="payload.text", key="payload.account")
    assert (event.id, event.key, event.state) == ("1", "a", "lost card")
    assert event_of(record, key="payload.account").state == {"id": 7, "text": "lost card"}


@pytest.mark.parametrize("state", ["text", "payload.text"])
@pytest.mark.parametrize("path", ["amount", "payload.amount"])
def test_facts_and_carry_read_the_payload_with_its_decimals(model, state, path):
    decimal = {"field": "amount", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    record = enveloped({"text": "x", "amount": "A+M="}, {"type": "struct", "fields": [decimal]})
    task = make_task(
        model, input={"state": state}, facts={"a": {"op": "value", "field": path}}, output={"carry": [path]}
    )
    [decision] = Judge(task).decide([record])
    assert (decision.facts, decision.fields) == ({"a": 9.95}, {path: 9.95})


@pytest.mark.parametrize(("payload", "key"), [("a", "a"), ({"id": 7}, "7"), ({"a": 1, "b": "x"}, "1|x"), (None, None)])
def test_a_messages_key_is_taken_out_of_its_envelope(payload, key):
    sent = json.dumps(enveloped(payload))
    assert event_of(enveloped({"text": "x"}), sent).key == key
    assert event_of(enveloped({"text": "x"}), sent, state="payload.text").key == sent


def test_the_summary_counts_the_blank_lines_that_were_skipped(tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'input = { state = "log", skip_empty = true }')
    path = write_lines(tmp_path / "in.jsonl", [{"log": "\n"}, {"log": "x"}, {"log": ""}])
    assert "skipped 2 empty events" in riparian("run", task, path).stderr
