from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

class WordCache:
    """Remembers the pieces of some tens of thousands of words, in 4 MB.

    A word is a run of letters, one or two digits, or any other sign but a space. All that isn't ASCII counts as a
    letter. So a new id or amount is made of known words.
    """

    def read(
        self,
        texts: tuple[str, ...],
        tokenise: Callable[[str], bytes],
        room: int,
        most_bytes: int,
        counts: NDArray[np.int64],
        truncated: NDArray[np.bool_],
        /,
    ) -> bytes:
        """Returns the texts' pieces end to end, as int32. `tokenise` gives a word's in that form.

        It reads at most `room` pieces and `most_bytes` of a text, and fills in each one's count and whether it was cut.
        """

def unit_sums(
    table: NDArray[np.int8],
    scales: NDArray[np.float32],
    rows: NDArray[np.int32],
    ends: NDArray[np.int64],
    out: NDArray[np.float32],
    is_portable: bool,
    /,
) -> None:
    """Sums the table's scaled rows in bags, and scales each sum to a length of 1. A negative row stands for zeros.

    The bags lie end to end in `rows`, and `ends` says where each ends.
    """

def softmax_rows(matrix: NDArray[np.float64], width: int, /) -> None:
    """Replaces each row by its softmax."""
