import numpy as np
from numpy.typing import NDArray

def unit_sums(
    table: NDArray[np.int8],
    scales: NDArray[np.float32],
    rows: NDArray[np.int32],
    ends: NDArray[np.int64],
    out: NDArray[np.float32],
    /,
) -> None:
    """Sums the table's scaled rows in bags, and scales each sum to a length of 1. A negative row stands for zeros.

    The bags lie end to end in `rows`, and `ends` says where each ends.
    """

def softmax_rows(matrix: NDArray[np.float64], width: int, /) -> None:
    """Replaces each row by its softmax."""
