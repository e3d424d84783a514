from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

class CellTable:
    """An immutable table of eight-byte cells. A cell is a float64, which is NaN if missing, or an int64.

    A table shares its memory with those that are made from it, so adding a row seldom copies the others.
    """

    def __init__(self, columns: Sequence[bytes], /) -> None: ...
    def __len__(self) -> int: ...
    def column(self, column: int, /) -> bytes: ...
    def cell(self, row: int, column: int, /) -> int: ...
    def number(self, row: int, column: int, /) -> float: ...
    def find(self, column: int, cell: int, /) -> int | None:
        """Returns the first row that has this cell."""
    def largest(self, column: int, rows: int, /) -> float | None:
        """Returns the largest number in the first `rows` rows."""
    def first_within(self, column: int, row: int, distance: float, /) -> int:
        """Returns the first row before `row` that is at most `distance` below the least number from `row` on.

        Returns `row` if there is none.
        """
    def appended(self, row: tuple[float | int, ...], /) -> CellTable: ...
    def between(self, start: int, end: int, /) -> CellTable: ...

class FactProgram:
    """A task's facts, each as its name, its op, its column, its `within` in milliseconds, and whether it needs a time.

    `median_rows` is how many of the last rows `ratio_to_median` reads.
    """

    def __init__(
        self, facts: tuple[tuple[str, str, str, float | None, bool], ...], time_column: str, median_rows: int, /
    ) -> None: ...
    def run(
        self, cells: dict[str, float | int], table: CellTable | None, columns: Mapping[str, int] | None, /
    ) -> tuple[dict[str, bool | int | float | None], list[str], bool]:
        """Returns an event's facts, the names of those that it lacks a cell for, and whether it is late.

        `cells` are the event's own, by column. It is the last row of `table`, which only `value` can do without.
        """

def fill_fact_columns(
    facts: list[dict[str, bool | int | float | None]], names: tuple[str, ...], out: NDArray[np.float64], /
) -> None: ...
def add_tree_logits(
    options: NDArray[np.int64],
    features: NDArray[np.int64],
    thresholds: NDArray[np.float64],
    missing_left: NDArray[np.bool_],
    leaves: NDArray[np.float64],
    values: NDArray[np.float64],
    logits: NDArray[np.float64],
    rows: int,
    /,
) -> None: ...
