"""Prints a report's tables. Users' text never reaches the terminal as markup or escapes."""

from collections.abc import Iterable
from typing import TextIO

from riparian.cli.display import printable
from riparian.reports.tables import ReportTable

_WIDEST_CELL = 70


def print_tables(file: TextIO, tables: Iterable[ReportTable]) -> None:
    from rich.cells import cell_len, set_cell_size

    def shortened(cell: str) -> str:
        text = printable(" ".join(cell.split()))
        if cell_len(text) > _WIDEST_CELL:
            return set_cell_size(text, _WIDEST_CELL - 1) + "…"
        return text

    for table in tables:
        rows = [[shortened(cell) for cell in row] for row in (table.headings, *table.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        print(printable(table.title), file=file)
        for row in rows:
            print("  " + "  ".join(map(set_cell_size, row, widths)).rstrip(), file=file)
        print(file=file)
