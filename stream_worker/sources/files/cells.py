"""The rules for cells whose meaning depends on their table, since a cell has no type."""

from collections.abc import Sequence
from typing import NamedTuple

from riparian.schemas.decision import Failure
from riparian.schemas.input import with_fallbacks
from riparian.schemas.task import Input
from riparian.stream_worker.events.fields import column_name, lookup
from riparian.stream_worker.events.numbers import has_decimal_comma, has_two_readings, two_readings
from riparian.stream_worker.events.times import may_be_day_number
from riparian.stream_worker.sources.files.header import Header, first_rows


class CellRules(NamedTuple):
    """The rules of one table. Each column is given by its index."""

    id_column: int | None
    name_columns: Sequence[int]  # the columns of ids and keys, in which 7.0 is 7, as it is in JSON
    doubtful_columns: dict[str, int]  # by name, the columns in which the point of 4.000 may be a thousands separator
    has_day_numbers: bool  # its times may be a spreadsheet's days

    def failure_of(self, cells: list[str]) -> Failure | None:
        for name, column in self.doubtful_columns.items():
            if has_two_readings(cells[column]):
                return Failure("invalid_field", two_readings(cells[column], name))
        return None


def cell_rules(sample: str, header: Header, mapping: Input, fact_fields: Sequence[str]) -> CellRules:
    """Returns the rules for a table that begins with this sample."""
    rows = first_rows(sample, header)
    id_path = mapping.id or "id"
    shown = {column_name(path) for path in with_fallbacks(*mapping.state_paths)}  # The model reads these as written.
    name_paths = with_fallbacks(id_path, *(mapping.key_paths or ["key"]))
    name_columns = [column for column in map(column_name, name_paths) if column not in shown]

    fact_columns = [column_name(path) for path in with_fallbacks(*fact_fields)]
    # Spreadsheets use semicolons where the comma is the decimal mark.
    may_have_commas = header.delimiter == ";" or any(
        has_decimal_comma(row.get(column, "")) for row in rows for column in fact_columns
    )
    doubtful_columns = fact_columns if may_have_commas and mapping.decimal is None else []

    times = [time for row in rows if (time := lookup(row, mapping.time or "time"))]
    # Times in seconds pass through the same numbers, but seldom begin there. One cell may be a total or a header.
    day_numbers = sum(map(may_be_day_number, times))
    has_day_numbers = mapping.time_format is None and day_numbers > len(times) / 2 and may_be_day_number(times[0])
    indexes = header.indexes
    return CellRules(
        indexes.get(column_name(id_path)),
        [indexes[name] for name in name_columns if name in indexes],
        {name: indexes[name] for name in doubtful_columns if name in indexes},
        has_day_numbers,
    )
