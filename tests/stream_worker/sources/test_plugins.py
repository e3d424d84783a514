import json
import os
from decimal import Decimal

import fastavro
import msgspec
import pytest

from riparian import Judge, RiparianError
from riparian.stream_worker.sources import avro as plugin
from support.avro import INPUT, SCHEMA, TICKETS, encoded, record_schema
from support.commands import json_lines, riparian, write_lines
from support.kafka import essence
from support.tiny import answer_bytes, make_task, write_task

TEXT = json.dumps(SCHEMA)


def judge(model, **options):
    return Judge(make_task(model, input={"state": "text", "decoder": "avro", "decoder_options": options}))


@pytest.mark.parametrize(("options", "schema_id"), [({"schema": TEXT}, None), ({"schemas": {"7": TEXT}}, 7)])
def test_avro_records_are_judged_as_their_json_is_and_a_bad_one_costs_only_itself(model, options, schema_id):
    expected = answer_bytes(Judge(make_task(model, input={"state": "text"})).decide(TICKETS))
    avro, records = judge(model, **options), [encoded(ticket, schema_id) for ticket in TICKETS]
    assert answer_bytes(avro.decide(records)) == answer_bytes(avro.decide(TICKETS)) == expected
    bad = [records[0][:-2], records[0] + b"x", encoded(TICKETS[0], 8), b"", records[1]]
    assert [d.error and d.error.code for d in avro.decide(bad)] == [*["invalid_record"] * 3, "empty", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a schema"),
        ({"schema": "{"}, "Avro's JSON"),
        ({"schema": '["null", "Money"]'}, "no schema defines the type Money"),
        ({"schema": TEXT, "references": TEXT}, "must be a list"),
        ({"shema": TEXT}, "unexpected keyword argument 'shema'"),
    ],
)
def test_a_decoder_that_cannot_be_made_stops_the_task(model, options, message):
    with pytest.raises(RiparianError, match=f"input.decoder avro: .*{message}"):
        judge(model, **options)


def test_a_decoder_that_is_not_installed_is_named(model):
    with pytest.raises(RiparianError, match=r'no installed package offers "thrift"\. There are: avro'):
        Judge(make_task(model, input={"decoder": "thrift"}))


@pytest.mark.slow
def test_a_container_file_is_a_source(model, tmp_path):
    task, path = write_task(tmp_path / "task.toml", model, INPUT), tmp_path / "tickets.avro"
    with path.open("wb") as file:
        fastavro.writer(file, SCHEMA, TICKETS, sync_interval=40)
    expected = json_lines(riparian("run", task, write_lines(tmp_path / "in.jsonl", TICKETS)).stdout)
    recording = tmp_path / "run.rec"
    assert essence(json_lines(riparian("run", task, f"avro:{path}", "--record", recording).stdout)) == essence(expected)
    riparian("replay", recording)
    path.write_bytes(path.read_bytes()[:-25])
    *whole, last = json_lines(riparian("run", task, f"avro:{path}", status=1).stdout)
    assert essence(whole) == essence(expected[: len(whole)]) != {}
    assert "nothing after this was read" in last["error"]["message"]
    assert "no Avro container" in riparian("run", task, f"avro:{task}", status=2).stderr
    assert "Put avro: before its name" in riparian("run", task, path, status=2).stderr


def test_a_bare_record_among_framed_ones_is_an_error_that_says_what_to_do(model):
    records = [encoded(TICKETS[0]), b"{" + encoded(TICKETS[0]), b"2", b"\0\7", encoded(TICKETS[0] | {"id": ""})]
    for decision in judge(model, schemas={"7": TEXT}).decide(records):
        assert decision.error.code == "invalid_record"
        assert "one schema in place of schemas" in decision.error.message


@pytest.mark.parametrize("options", [{"schema": TEXT}, {"schemas": {"7": TEXT}}])
@pytest.mark.parametrize(
    "record", [b'{"text": "a"}', b'\xef\xbb\xbf{"text": "a"}', b' \r\n\t{"text": "a", "n": NaN}\n']
)
def test_json_passes_through(options, record):
    assert plugin.decoder(**options)(record) is None


def test_a_brace_begins_both_json_and_bare_records():
    schema = record_schema("Change", amount="long", text="string")
    decode = plugin.decoder(schema=json.dumps(schema))
    change = {"amount": -62, "text": "a refund"}
    record = encoded(change, schema=schema)
    assert record.startswith(b"{")
    assert decode(record) == change
    with pytest.raises(ValueError, match="cut short or has another schema"):
        decode(record[:-1])
    also_avro = b'{"text":"my card!"}'
    assert also_avro == encoded({"amount": -62, "text": 'text":"my card!"}'}, schema=schema)
    assert decode(also_avro) is None


CURRENCY = {"type": "enum", "name": "Currency", "namespace": "bank", "symbols": ["EUR", "USD"]}
MONEY = record_schema("bank.Money", amount="float", currency="Currency")
ORDER = record_schema("shop.Order", price="bank.Money", tax=["null", "bank.Money"], next=["null", "Order"])


@pytest.mark.parametrize("step", [1, -1])
def test_a_schema_may_name_types_of_other_schemas_in_any_order(step):
    order = {"price": {"amount": 19.99, "currency": "USD"}, "tax": {"amount": 0.1, "currency": "EUR"}, "next": None}
    order = order | {"next": order}
    record = encoded(("shop.Order", order), schema=[CURRENCY, MONEY, ORDER])[1:]  # without the union's index
    texts = {"1": json.dumps(ORDER), "2": json.dumps(MONEY), "3": json.dumps(CURRENCY)}
    assert plugin.decoder(schemas=dict([*texts.items()][::step]))(b"\0\0\0\0\1" + record) == order
    assert plugin.decoder(schema=texts["1"], references=[texts["2"], texts["3"]][::step])(record) == order


def test_each_version_of_a_type_is_its_own_and_a_reference_to_two_is_refused():
    newer = CURRENCY | {"symbols": ["CHF", "EUR", "USD"]}
    versions = {"1": json.dumps(CURRENCY), "2": json.dumps(newer)}
    decode = plugin.decoder(schemas=versions)
    assert [decode(encoded("EUR", 1, CURRENCY)), decode(encoded("EUR", 2, newer))] == ["EUR", "EUR"]
    with pytest.raises(ValueError, match=r"define the type bank\.Currency in different ways"):
        plugin.decoder(schemas=versions | {"3": json.dumps(MONEY)})


@pytest.fixture(params=["record", "container"])
def json_of(request, tmp_path):
    """A function from a value and its type to the JSON that the plugin makes of it."""

    def json_of(value, kind):
        schema = record_schema("Holder", value=kind)
        if request.param == "record":
            content = plugin.decoder(schema=json.dumps(schema))(encoded({"value": value}, schema=schema))
        else:
            with (tmp_path / "one.avro").open("wb") as file:
                fastavro.writer(file, schema, [{"value": value}], codec="deflate")
            [content] = plugin.source(str(tmp_path / "one.avro"))
        return msgspec.json.encode(content["value"]).decode()

    return json_of


WIDENED = 19.989999771118164  # the float 19.99, as a double


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("float", 19.99, "19.99"),
        ({"type": "float"}, float("inf"), "null"),
        ("double", WIDENED, str(WIDENED)),
        (["float", "double"], ("float", 19.99), "19.99"),
        (["float", "double"], ("double", WIDENED), str(WIDENED)),
        (
            {"type": "map", "values": {"type": "array", "items": ["null", "float"]}},
            {"a": [0.1, None]},
            '{"a":[0.1,null]}',
        ),
        ([record_schema("A", x="double"), record_schema("B", x="float")], ("B", {"x": 19.99}), '{"x":19.99}'),
        ({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}, Decimal("19.90"), '"19.90"'),
    ],
)
def test_a_number_keeps_the_digits_that_its_producer_wrote(json_of, kind, value, expected):
    assert json_of(value, kind) == expected


UUID = "123e4567-e89b-12d3-a456-426614174000"


@pytest.mark.parametrize(
    ("kind", "logical_type", "valid", "text", "odd"),
    [
        ("long", "timestamp-millis", 1500, "1970-01-01T00:00:01.500000Z", [2**63 - 1, 2**61, 1_700_000_000_000_000]),
        ("long", "timestamp-micros", -1, "1969-12-31T23:59:59.999999Z", [2**63 - 1, -(2**63)]),
        ("long", "local-timestamp-millis", 0, "1970-01-01T00:00:00", [2**61]),
        ("long", "local-timestamp-micros", 1, "1970-01-01T00:00:00.000001", [2**62]),
        ("int", "date", 365, "1971-01-01", [2**31 - 1, -(2**31)]),
        ("int", "time-millis", 86_399_999, "23:59:59.999000", [-1, 86_400_000]),
        ("long", "time-micros", 0, "00:00:00", [-1, 86_400_000_000]),
        ("string", "uuid", UUID.upper(), UUID, ["", "n/a"]),
    ],
)
def test_an_odd_time_or_uuid_stays_a_plain_value(json_of, kind, logical_type, valid, text, odd, monkeypatch):
    # Other producers write any text as a uuid, which fastavro's own writer refuses.
    monkeypatch.delitem(fastavro.write.LOGICAL_WRITERS, "string-uuid")
    tables = dict(fastavro.read.LOGICAL_READERS)
    items = {"type": kind, "logicalType": logical_type}
    assert json.loads(json_of([valid], {"type": "array", "items": items})) == [text]
    assert json.loads(json_of([*odd, valid], {"type": "array", "items": items})) == [*odd, text]
    assert tables == fastavro.read.LOGICAL_READERS


def test_another_package_adds_its_own(model, tmp_path):
    (info := tmp_path / "backwards-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: backwards\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[riparian.sources]\nwords = backwards:words\n[riparian.decoders]\nturn = backwards:turn\n"
    )
    (tmp_path / "backwards.py").write_text(
        "def words(address): return address.split(',')\n"
        "def turn(step): return lambda data: {'id': data[::step].decode(), 'state': str(1 / (len(data) - 1))}\n"
    )
    task = write_task(tmp_path / "task.toml", model, 'input = { decoder = "turn", decoder_options = { step = -1 } }')
    done = riparian("run", task, "words:eno,x,owt", status=1, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert [(d["id"], d["status"]) for d in json_lines(done.stdout)] == [("one", "ok"), ("2", "error"), ("two", "ok")]
