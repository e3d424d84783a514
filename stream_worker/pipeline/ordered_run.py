"""Runs the pipeline over the records of a file, a pipe or a recording."""

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator

from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch_size import in_batches
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.pipeline.read_ahead import as_they_arrive
from riparian.stream_worker.state.stream_state import StreamState

_JOBS_AHEAD = 16  # of the one whose decisions are being written


def admitted(pipeline: Pipeline, loaded_task: LoadedTask, records: Iterable[Record], may_wait: bool) -> Iterator[Job]:
    """Yields the jobs of one stream. Its records `may_wait` if reading the next can block, as on a pipe."""
    state = StreamState()
    size = pipeline.batch_size()
    items = each_item(records, loaded_task.task.input)
    for batch in as_they_arrive(items, size) if may_wait else in_batches(items, size):
        yield from pipeline.admit_all(loaded_task, batch, state, size)


def decide_in_order(pipeline: Pipeline, jobs: Iterable[Job]) -> Iterator[Job]:
    """Yields the jobs in their order, as soon as each is decided. `jobs` is read on another thread."""
    in_order: queue.Queue[Job | BaseException | None] = queue.Queue(_JOBS_AHEAD)

    def feed() -> None:
        try:
            for job in jobs:
                if not pipeline.put(job):
                    return
                in_order.put(job)
            in_order.put(None)
        except BaseException as error:
            in_order.put(error)

    # It is a daemon, because it may wait on a pipe for ever after the reader of the decisions has gone.
    threading.Thread(target=feed, name="riparian-intake", daemon=True).start()
    try:
        while (job := in_order.get()) is not None:
            if isinstance(job, BaseException):
                raise job
            while not job.is_done:
                pipeline.step()
            job.move_triggers()
            yield job
    finally:
        pipeline.close()
        with contextlib.suppress(queue.Empty):
            while True:  # The other thread may be waiting for room.
                in_order.get_nowait()
