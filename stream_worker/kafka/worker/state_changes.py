"""Lists what the batches of one commit do to the state topic, in the order that a restore needs."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from riparian.stream_worker.kafka.worker import history_state, trigger_state, window_state
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.service.routing import RoutedBatch, WindowOwner

_Row: TypeAlias = tuple[WindowOwner, Job, int]


def state_changes(batches: Iterable[RoutedBatch], room: int) -> dict[bytes, bytes | None]:
    """Returns the last value of each key that the batches change, in the order of their events.

    The order is triggers, histories, windows. Without transactions, a restore skips the events that are
    in the stored windows or histories. So the kinds that come before those must be stored already.
    """
    rows = [row for batch in batches for row in _rows_of(batch)]
    of_triggers = [
        change for owner, job, row in rows if not owner.is_shadow for change in trigger_state.changes(job, row)
    ]
    of_histories = history_state.changes(rows)
    of_windows = [change for owner, job, row in rows for change in window_state.changes(owner, job, row, room)]
    changes: dict[bytes, bytes | None] = {}
    for key, value in (*of_triggers, *of_histories, *of_windows):
        changes.pop(key, None)  # a key that is only assigned again would keep its old position
        changes[key] = value
    return changes


def _rows_of(batch: RoutedBatch) -> Iterator[_Row]:
    for (job, owner, _), rows in batch.in_order():
        if job.loaded_task.task.keeps_state or job.moves or job.batch.dropped_windows:
            for row in rows:
                yield owner, job, row
