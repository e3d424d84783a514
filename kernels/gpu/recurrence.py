"""This module turns a step's loads and saves of recurrent states into what the DeltaNet kernels read."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from riparian.kernels.protocol import CONV_WIDTH, NO_STATE, Ints

_HISTORY = CONV_WIDTH - 1


class Recurrence(NamedTuple):
    """A run is a stretch of rows that loads a state only before its first, and saves one only after its last.

    A source says where one of the three rows before a row is. It is a row of the step, or if it is negative,
    `~(3 * state + index)` for a row of the history that a state had before the step.
    """

    runs: Ints  # their number, and then each one's length, the state that it loads and the state that it saves
    sources: Ints  # three for each row, with the oldest first
    history_indices: Ints  # for each row, the index in `saved_states` of the state that keeps its history, or -1
    saved_states: Ints  # their number, and then each state that the step saves


def plan_recurrence(loads: Ints, saves: Ints) -> Recurrence:
    """Returns the plan for a step's `loads` and `saves`, which are empty if the model has no recurrent layer."""
    count = len(loads)
    cuts = {0, count, *np.flatnonzero(loads != NO_STATE).tolist(), *(np.flatnonzero(saves != NO_STATE) + 1).tolist()}
    sources = np.add.outer(np.arange(count), np.arange(-_HISTORY, 0)).astype(np.int32)
    runs: list[int] = []
    history: list[int] = []
    histories: dict[int, list[int]] = {}  # the sources of each state's history, once the step has saved it
    last_saves: dict[int, int] = {}  # the row after which each state is saved for the last time
    for first, end in pairwise(sorted(cuts)):
        load = int(loads[first])
        save = int(saves[end - 1])
        runs += (end - first, load, save)
        if load != NO_STATE:
            history = histories.get(load) or [~(_HISTORY * load + index) for index in range(_HISTORY)]
        for row in range(first, min(first + _HISTORY, end)):
            sources[row] = [*history, *range(first, row)][-_HISTORY:]
        history = [*sources[end - 1, 1:].tolist(), end - 1]
        if save != NO_STATE:
            histories[save] = history
            last_saves[save] = end - 1

    history_indices = np.full(count, -1, np.int32)
    history_indices[list(last_saves.values())] = np.arange(len(last_saves))
    return Recurrence(
        runs=np.array([len(runs) // 3, *runs], np.int32),
        sources=sources.reshape(-1),
        history_indices=history_indices,
        saved_states=np.array([len(last_saves), *last_saves], np.int32),
    )
