"""Admits a batch to the tasks that judge it, and ends the batch once it has given the model enough to do."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import count, repeat
from typing import NamedTuple

from riparian.engine.cascade.cascade import Case
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.answer_cache import AnswerCache
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.request import estimated_tokens
from riparian.stream_worker.state.stream_state import StreamState

_MOST_STEPS = 2  # of the model, for one batch


class Share(NamedTuple):
    """The events of a batch that go to one task."""

    loaded_task: LoadedTask
    state: StreamState
    records: list[Record]
    origins: Sequence[int]  # for each, the number of the message that it came in. A batch never ends within one.


def admit_shares(shares: Sequence[Share], cache: AnswerCache | None, step_tokens: int) -> list[Job]:
    """Returns a job for each share, with the events of the first messages. A job may so have no event.

    A batch's decisions leave together, and what is admitted must be finished before a worker stops. So when a run of
    known events is followed by new ones, the batch ends early.
    """
    intakes = [share.loaded_task.intake for share in shares]
    opened = [intake.open(share.records, share.state, cache) for intake, share in zip(intakes, shares, strict=True)]
    rows = [0] * len(shares)
    tokens = [0] * len(shares)
    room = _MOST_STEPS * step_tokens
    last_origin = -1
    for origin, index, row in _in_order(shares):
        if room <= 0 and origin != last_origin:
            break
        last_origin = origin
        batch = opened[index].batch
        misses_before = len(batch.misses)
        intakes[index].admit_row(opened[index], row)
        rows[index] = row + 1
        if len(batch.misses) > misses_before and not batch.records[row].is_context:
            miss = batch.misses[-1]
            cost = estimated_tokens(Case(shares[index].loaded_task.cascade, miss.window), miss, batch, step_tokens)
            tokens[index] += cost
            room -= cost
    return [
        Job(share.loaded_task, intakes[index].close(opened[index], rows[index]), share.state.triggers, tokens[index])
        for index, share in enumerate(shares)
    ]


def _in_order(shares: Sequence[Share]) -> Iterable[tuple[int, int, int]]:
    """Returns the origin, the share and the row of each event, in the order of the messages."""
    by_share = [zip(share.origins, repeat(index), count()) for index, share in enumerate(shares)]
    return by_share[0] if len(by_share) == 1 else heapq.merge(*by_share)
