"""Limits how many examples of a common option a head learns from."""

import numpy as np

from riparian.learning.arrays import Indexes, Reals

_MOST_OF_AN_OPTION = 3000


def downsampled(truth: Indexes, options: int) -> tuple[Indexes, Reals]:
    """Returns the rows that a head learns from, and a shift of each option's logit that restores its true share.

    A head learns little from one more example of a common option, and the time would grow with each.
    """
    kept = []
    shift = np.zeros(options)
    for option in np.unique(truth):
        rows = np.flatnonzero(truth == option)
        if len(rows) > _MOST_OF_AN_OPTION:
            shift[option] = np.log(len(rows) / _MOST_OF_AN_OPTION)
            rows = rows[np.linspace(0, len(rows) - 1, _MOST_OF_AN_OPTION).astype(np.intp)]
        kept += rows.tolist()
    return np.array(sorted(kept), np.intp), shift
