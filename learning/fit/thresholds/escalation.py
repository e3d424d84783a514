"""Chooses the probabilities under which questions escalate, so that a given share of the events does."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from riparian.learning.arrays import Reals

_FEWEST_COMMON = 10


def thresholds_for_share(top_probabilities: Mapping[str, Mapping[int, float]], share: float) -> dict[str, float]:
    """Returns a threshold for each question, so that about `share` of the events are under at least one.

    `top_probabilities` are by question, and then by example. All questions escalate equally often.
    """
    if not top_probabilities:
        return {}
    common = sorted(set.intersection(*map(set, top_probabilities.values())))
    if len(common) >= _FEWEST_COMMON:
        table = np.array([[tops[row] for tops in top_probabilities.values()] for row in common])
        return dict(zip(top_probabilities, _thresholds(table, share), strict=True))
    # Nothing shows how often the questions are unsure together, so each gets an even part of the share.
    part = share / len(top_probabilities)
    return {name: _thresholds(np.array([list(tops.values())]).T, part)[0] for name, tops in top_probabilities.items()}


def _thresholds(table: Reals, share: float) -> list[float]:
    """Returns a threshold for each column, so that about `share` of the rows are under at least one."""
    count = len(table)
    ranks = rankdata(table, method="ordinal", axis=0)  # 1 for the least sure event
    escalated = max(1, round(share * count))
    last_rank = int(np.sort(ranks.min(1))[escalated - 1])
    ascending = np.sort(table, axis=0)
    midway = (ascending[last_rank - 1] + ascending[min(last_rank, count - 1)]) / 2
    return [round(threshold, 9) for threshold in midway.tolist()]
