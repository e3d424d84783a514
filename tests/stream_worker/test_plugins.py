import json
import os

import fastavro
import pytest

from riparian import Judge, RiparianError
from support.avro import INPUT, SCHEMA, TICKETS, encoded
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
        ({"shema": TEXT}, "unexpected keyword argument 'shema'"),
    ],
)
def test_a_decoder_that_cannot_be_made_stops_the_task(model, options, message):
    with pytest.raises(RiparianError, match=f"input.decoder avro: .*{message}"):
        judge(model, **options)


def test_a_decoder_that_is_not_installed_is_named(model):
    with pytest.raises(RiparianError, match=r'no installed package offers "thrift"\. There are: avro'):
        Judge(make_task(model, input={"decoder": "thrift"}))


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
