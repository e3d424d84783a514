"""Lays out a batch's rows: trunks, which the KV cache keeps, and the question branches that hang from them."""

from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.runtime.cache import Slots, common_length
from riparian.engine.runtime.states import CARRIED, FORKS
from riparian.kernels.protocol import NO_STATE, Ints, Step


class StatePlan(NamedTuple):
    """Which recurrent states a run of tokens loads and saves, and each token's rotary position."""

    load: int  # With NO_STATE, the run continues from the previous run's state.
    saves: Mapping[int, int]  # maps a number of tokens to the state that is saved after them
    mrope_positions: Ints  # each token's time, row and column


class TrunkEnd(NamedTuple):
    """Where branches begin for a model with recurrent layers."""

    state: int
    position: int  # the rotary position of the next token


class _Run(NamedTuple):
    """A sequence as attention takes it: only the tokens that the sequence before it doesn't share."""

    shared: int
    tokens: "array[int]"


class _Restart(NamedTuple):
    """A sequence as a recurrent layer takes it: from the nearest fork that has a state."""

    start: int
    tokens: "array[int]"
    load: int | None  # None stands for the trunk's state
    saves: dict[int, int]


class Branches:
    """Sequences that continue a trunk, each read at its last token. What they share is computed once."""

    def __init__(self, sequences: Iterable[TokenIds]) -> None:
        ordered = sorted(set(sequences))  # in this order a sequence shares the most with the one before it
        self.read_of = {sequence: index for index, sequence in enumerate(ordered)}
        self.runs = []
        for before, sequence in zip([(), *ordered], ordered, strict=False):
            shared = common_length(before, sequence)
            self.runs.append(_Run(shared, array("i", sequence[shared:])))
        self.size = sum(len(run.tokens) for run in self.runs)

    @cached_property
    def restarts(self) -> list[_Restart]:
        """Plans each sequence's states. A fork that is nested too deeply gets no state, and is recomputed."""
        ordered = list(self.read_of)
        extends_previous = [index > 0 and run.shared == len(ordered[index - 1]) for index, run in enumerate(self.runs)]
        restarts = []
        open_forks: list[tuple[int, int | None]] = [(0, None)]  # the depth and the state of each fork on the way
        for index, sequence in enumerate(ordered):
            shared = self.runs[index].shared
            open_forks = [(depth, state) for depth, state in open_forks if depth <= shared]
            start, load = (shared, NO_STATE) if extends_previous[index] else open_forks[-1]

            # These are the depths after `start` at which later sequences leave this one.
            depths = set()
            common = len(sequence)
            for later in range(index + 1, len(ordered)):
                common = min(common, self.runs[later].shared)
                if common <= start:
                    break
                if common == self.runs[later].shared and not extends_previous[later]:
                    depths.add(common)

            free_states = FORKS[len(open_forks) - 1 :]
            new_forks = list(zip(sorted(depths), free_states, strict=False))
            open_forks += new_forks
            saves = {depth - start: state for depth, state in new_forks}
            restarts.append(_Restart(start, array("i", sequence[start:]), load, saves))
        return restarts


class Forest:
    """Collects rows, parents before children, and cuts them into steps of at most `step_tokens`.

    Its methods yield each step that they complete. The caller must run a step before it asks for the next.
    """

    def __init__(self, step_tokens: int) -> None:
        self._step_tokens = step_tokens
        self.rows = 0  # over all steps
        self.reads = 0
        self._carried_state = NO_STATE  # It passes from the last row of one step to the first row of the next.
        self._begin_step()

    def _begin_step(self) -> None:
        self._tokens = array("i")
        self._slots = array("i")
        self._read_rows = array("i")
        # Each run has three numbers: its rows, its first position minus its first row, and its path's start.
        self._runs: list[int] = []
        # Each row has five numbers: its load, its save, and its three rotary positions.
        self._state_rows: list[Ints] = []

    def add_run(self, tokens: "array[int]", path: Slots, plan: StatePlan | None) -> Iterator[Step]:
        """Adds the last tokens of the sequence whose slots are `path`."""
        self.rows += len(tokens)
        first_position = len(path) - len(tokens)
        state_rows = None if plan is None else _state_rows(plan)
        done = 0
        while done < len(tokens):
            if len(self._tokens) == self._step_tokens:
                yield from self.flush()
            row = len(self._tokens)
            count = min(len(tokens) - done, self._step_tokens - row)
            self._runs += (count, first_position + done - row, len(self._slots))
            self._tokens += tokens[done : done + count]
            self._slots += path
            if state_rows is not None:
                self._state_rows.append(state_rows[done : done + count])
            done += count

    def add_branches(
        self, branches: Branches, trunk: Slots, slots: Slots, trunk_end: TrunkEnd | None
    ) -> Iterator[Step]:
        """Adds branches whose keys and values go in `slots`, and marks each one's last row as a read."""
        path = trunk
        used = 0
        for index, (shared, tokens) in enumerate(branches.runs):
            path = path[: len(trunk) + shared] + slots[used : used + len(tokens)]
            used += len(tokens)
            if trunk_end is None:
                yield from self.add_run(tokens, path, None)
            else:
                restart = branches.restarts[index]
                load = trunk_end.state if restart.load is None else restart.load
                mrope_positions = np.arange(len(restart.tokens), dtype=np.int32)[:, None] + (
                    trunk_end.position + restart.start
                )
                yield from self.add_run(restart.tokens, path, StatePlan(load, restart.saves, mrope_positions))
            self._read_rows.append(len(self._tokens) - 1)
            self.reads += 1

    def flush(self) -> Iterator[Step]:
        """Yields the waiting rows as a step, if there are any."""
        if not self._tokens:
            return
        counts, shifts, starts = np.array(self._runs, np.int32).reshape(-1, 3).T
        step = Step(
            tokens=np.frombuffer(self._tokens, np.int32),
            positions=np.arange(len(self._tokens), dtype=np.int32) + shifts.repeat(counts),
            starts=starts.repeat(counts),
            slots=np.frombuffer(self._slots, np.int32),
            reads=np.frombuffer(self._read_rows, np.int32),
        )
        if self._state_rows:
            step = self._with_states(step, np.concatenate(self._state_rows))
        self._begin_step()
        yield step

    def _with_states(self, step: Step, state_rows: Ints) -> Step:
        loads = state_rows[:, 0].copy()
        saves = state_rows[:, 1].copy()
        if loads[0] == NO_STATE:
            loads[0] = self._carried_state
        if saves[-1] == NO_STATE:
            saves[-1] = CARRIED
        self._carried_state = saves[-1]
        return step._replace(loads=loads, saves=saves, mrope_positions=state_rows[:, 2:])


def _state_rows(plan: StatePlan) -> Ints:
    rows = np.full((len(plan.mrope_positions), 5), NO_STATE, np.int32)
    rows[0, 0] = plan.load
    rows[:, 2:] = plan.mrope_positions
    for length, state in plan.saves.items():
        rows[length - 1, 1] = state
    return rows
