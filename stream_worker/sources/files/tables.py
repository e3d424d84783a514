"""Turns CSV and TSV rows into records, each a JSON object of its cells."""

from collections.abc import Iterator
from json.encoder import encode_basestring

from riparian.schemas.counts import counted
from riparian.schemas.decision import Failure, Source
from riparian.stream_worker.events.names import without_float_ending
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.files.cells import CellRules
from riparian.stream_worker.sources.files.header import Header
from riparian.stream_worker.sources.files.rows import RowReader
from riparian.stream_worker.sources.files.text import Text

_UNCLOSED = Failure("invalid_row", 'a quote is left open, or text follows a closing quote. Write " as "".')


def table_records(text: Text, header: Header, rules: CellRules) -> Iterator[Record]:
    """Yields a record for each row below the header. A malformed row becomes a record with a failure."""
    width = len(header.cells)
    header_cells = [cell.strip() for cell in header.cells]
    json_of = _json_template(header).format
    id_column, name_columns, doubtful_columns, has_day_numbers = rules
    last_header_line = header.last_line
    lines = (line for line in text.lines() if line.number > last_header_line or line.failure)
    for line, cells in RowReader(lines, header.delimiter, width):
        source = Source(line=line.number)
        if line.failure or cells is None:
            yield text.record(line.text, source, line.failure or _UNCLOSED)
            continue
        cells = list(map(str.strip, cells))
        row = cells if len(cells) == width else cells[:width]
        if row == header_cells or not any(cells):  # The header comes again where tables were joined.
            continue
        if len(cells) != width and (len(cells) < width or any(cells[width:])):
            yield text.record(line.text, source, _wrong_width(len(cells), header))
            continue
        for column in name_columns:
            if ".0" in row[column]:
                row[column] = without_float_ending(row[column])
        failure = rules.failure_of(row) if doubtful_columns else None
        record = text.record(json_of(*map(encode_basestring, row)), source, failure)
        if record.failure is not None and id_column is not None:
            record.id = row[id_column] or record.id
        record.is_row = True
        record.has_day_numbers = has_day_numbers
        yield record


def _json_template(header: Header) -> str:
    """Returns the format of a row's JSON, as `json.dumps` spaces it. Recordings and topics hold these very bytes."""
    members = []
    for column, index in header.indexes.items():
        name = encode_basestring(column).replace("{", "{{").replace("}", "}}")
        members.append(f"{name}: {{{index}}}")
    return "{{" + ", ".join(members) + "}}"


def _wrong_width(count: int, header: Header) -> Failure:
    message = f"the row has {counted(count, 'cell')}, and the header has {len(header.cells)}."
    if count > len(header.cells):
        message += f" Put a cell that holds {header.delimiter!r} in quotes."
    return Failure("invalid_row", message)
