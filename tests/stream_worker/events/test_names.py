"""Ids and keys that a spreadsheet or pandas has changed."""

import json

import pytest

from riparian import Judge
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.sources.inputs import read_records
from support.tiny import make_task


def decoded(fields, **mapping):
    return decode(record_of_value({"state": "x"} | fields, 1), Input(**mapping))


@pytest.mark.parametrize("rounded", ["7.30412E+17", "7,30412E+17", "1E+15", "7.304120000000001e+17", 7.30412e17])
@pytest.mark.parametrize(("field", "mapping"), [("id", {}), ("key", {}), ("card", {"key": ["shop", "card"]})])
def test_a_rounded_id_or_key_is_refused_with_its_cause(rounded, field, mapping):
    _, error = decoded({field: rounded}, **mapping)
    assert (error.code, "rounded" in error.message) == ("invalid_field", True)


@pytest.mark.parametrize("name", ["730412000000000017", 730412000000000017, "1e17", "7E+1a", "+4930123", "1.10"])
def test_a_name_that_only_looks_like_a_number_stays_as_it_is(name):
    event, error = decoded({"id": name, "key": name})
    assert (event.id, event.key, error) == (str(name), str(name), None)


def test_a_rounded_value_is_not_compared_with_others(model):
    task = make_task(model, facts={"new": {"op": "is_new", "field": "card"}})
    [decision] = Judge(task).decide([{"key": "k", "state": "x", "card": "4.11111E+15"}])
    assert 'the card "4.11111E+15"' in decision.error.message


def test_a_field_that_only_happens_to_be_called_id_or_key_refuses_nothing():
    event, error = decoded({"id": {"trace": "a1"}, "key": ["a"], "log": "full"}, state="log")
    assert (event.id, event.key, event.state, error) == ("1", None, "full", None)
    assert decoded({"id": {"trace": "a1"}}, id="id")[1].code == "invalid_field"


def test_a_whole_number_that_pandas_wrote_as_a_float_is_the_same_id_and_key(tmp_path):
    (tmp_path / "in.csv").write_text("id,account,state\n1001.0,7.0,2.0\n1.10,07.0,x\n")
    rows = [json.loads(record.value) for record in read_records(str(tmp_path / "in.csv"), Input(key="account"))]
    assert [list(row.values()) for row in rows] == [["1001", "7", "2.0"], ["1.10", "07.0", "x"]]
