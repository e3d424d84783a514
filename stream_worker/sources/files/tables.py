"""Turns CSV and TSV rows into records, each a JSON object of its cells."""

import json
from collections.abc import Iterator

from riparian.schemas.decision import Failure, Source
from riparian.stream_worker.events.names import can_be_name
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.cells import CellRules
from riparian.stream_worker.sources.files.header import Header
from riparian.stream_worker.sources.files.rows import RowReader
from riparian.stream_worker.sources.files.text import Text


def table_records(text: Text, header: Header, rules: CellRules) -> Iterator[Record]:
    """Yields a record for each row below the header. A malformed row becomes a record with a failure."""
    columns = header.columns
    header_cells = [cell.strip() for cell in header.cells]
    lines = (line for line in text.lines() if line.number > header.last_line or line.failure)
    for line, cells in RowReader(lines, header.delimiter, len(columns)):
        source = Source(line=line.number)
        if line.failure or cells is None:
            unclosed = Failure("invalid_row", 'a quote is left open, or text follows a closing quote. Write " as "".')
            yield text.record(line.text, source, line.failure or unclosed)
            continue
        cells = [cell.strip() for cell in cells]
        repeats_header = cells[: len(header_cells)] == header_cells  # This happens where tables were joined.
        if repeats_header or not any(cells):
            continue
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            message = f"the row has {len(cells)} cells, and the header has {len(columns)}."
            if len(cells) > len(columns):
                message += f" Put a cell that holds {header.delimiter!r} in quotes."
            yield text.record(line.text, source, Failure("invalid_row", message))
        else:
            row = rules.with_whole_names(dict(zip(columns, cells, strict=False)))
            record = text.record(json.dumps(row, ensure_ascii=False), source, rules.failure_of(row))
            if record.failure is not None and can_be_name(row_id := row.get(rules.id_column)):
                record.id = str(row_id)
            record.is_row = True
            record.has_day_numbers = rules.has_day_numbers
            yield record
