"""Puts a stream's decisions back in the order of their records, and has them move its triggers in that order."""

from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from riparian.stream_worker.pipeline.job import Job

Entry = TypeVar("Entry")


class OrderedOutput(Generic[Entry]):
    """Holds one stream's batches from their admission until their decisions may be published.

    A stream is a Kafka partition or a WebSocket. Jobs finish in any order, and this puts them back in theirs, so each
    key's decisions pass `take` once and in order, which triggers need. An entry is whatever the transport needs back
    with a batch. A batch has several jobs if several tasks judge its records.

    One thread may add while another takes.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[Entry, Sequence[Job]]] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, entry: Entry, jobs: Sequence[Job]) -> None:
        """Notes a batch's jobs, which must not be in the pipeline yet."""
        self._waiting.append((entry, jobs))

    def is_ready(self) -> bool:
        """Returns whether the oldest batch has all its decisions."""
        if not self._waiting:
            return False
        _, jobs = self._waiting[0]
        return all(job.is_done for job in jobs)

    def take(self) -> list[Entry]:
        """Removes and returns the oldest batches, up to the first that lacks a decision. Those are now final."""
        entries = []
        while self.is_ready():
            entry, jobs = self._waiting.popleft()
            for job in jobs:
                job.move_triggers()
            entries.append(entry)
        return entries

    def drop(self) -> None:
        """Tells the pipeline that nobody waits for the rest any more."""
        for _, jobs in list(self._waiting):
            for job in jobs:
                job.is_dropped = True
                job.on_done = None  # It may refer to the job, and that cycle would keep the job's model alive.
