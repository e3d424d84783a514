import csv
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian.schemas.task import Input
from riparian.stream_worker.sources.files import tables
from riparian.stream_worker.sources.files.text import Line
from riparian.stream_worker.sources.inputs import read_records


@pytest.mark.parametrize(
    ("name", "content", "failures"),
    [
        ("a.csv", "id,state\n" + '7","text\n' * 500, 500),
        ("a.tsv", "id\tstate\n" + '7"\t"text\n' * 499 + '8"\tend\n', 0),
    ],
    ids=["csv", "tsv"],
)
def test_rows_that_each_leave_a_quote_open_take_linear_work(tmp_path, monkeypatch, name, content, failures):
    parsed = []
    real_reader = csv.reader

    def counted(line):
        parsed.append(line)
        return line

    (tmp_path / name).write_text(content)
    records = read_records(str(tmp_path / name), Input())
    monkeypatch.setattr(csv, "reader", lambda lines, **options: real_reader(map(counted, lines), **options))
    records = list(records)
    assert [record.source.line for record in records] == list(range(2, 502))
    assert sum(record.failure is not None for record in records) == failures
    assert 500 <= len(parsed) <= 5 * 500


def rows_by_starting_afresh(lines, delimiter, width, most_lines, most_size):
    """Tries each row from its first line with the csv module alone, which is plainly right and quadratic."""
    at = 0
    while at < len(lines):
        offered = []
        for line in lines[at : at + most_lines]:
            if line.failure or sum(map(len, offered)) >= most_size:
                break
            offered.append(line.text)
        reader = csv.reader([text + "\n" for text in offered], delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader, None)
        except csv.Error:
            cells = None
        taken = offered[: reader.line_num]
        each_is_whole = delimiter == "\t" and len(taken) > 1 and {text.count("\t") for text in taken} == {width - 1}
        if cells is None or each_is_whole:
            yield lines[at], lines[at].text.split("\t") if delimiter == "\t" else None
            at += 1
        else:
            yield lines[at], cells
            at += len(taken)


PIECES = st.lists(st.sampled_from(['"', '"', '""', '","', ",", ",", "a", " ", "\r"]), max_size=4).map("".join)


@settings(max_examples=500)
@given(
    texts=st.lists(st.one_of(PIECES, st.sampled_from(['7","a', 'a,"b', 'a",b', None])), max_size=12),
    delimiter=st.sampled_from(",\t"),
    most_lines=st.sampled_from([2, 4, 100]),
    most_size=st.sampled_from([6, 15, 1000]),
)
def test_reading_ahead_once_gives_the_rows_that_starting_afresh_gives(texts, delimiter, most_lines, most_size):
    lines = [
        Line(number, "", "unreadable") if text is None else Line(number, text.replace(",", delimiter))
        for number, text in enumerate(texts)
    ]
    with mock.patch.multiple(tables.RowReader.__module__, _MAX_ROW_LINES=most_lines, MAX_RECORD_BYTES=most_size):
        rows = list(tables.RowReader(iter(lines), delimiter, 2))
    assert rows == list(rows_by_starting_afresh(lines, delimiter, 2, most_lines, most_size))
