"""Runs the pipeline over the records of a file, a pipe or a recording."""

import threading
from collections.abc import Iterable, Iterator

from riparian.engine.devices.settings import Settings
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.state.stream_state import StreamState


def admitted(loaded_task: LoadedTask, records: Iterable[Record]) -> Iterator[Job]:
    state = StreamState()
    return (Job.admit(loaded_task, record, state) for record in each_item(records, loaded_task.task.input))


def decide_in_order(jobs: Iterable[Job], settings: Settings) -> Iterator[list[Job]]:
    """Yields the jobs in their order, as soon as they are decided. `jobs` is read on another thread."""
    pipeline = Pipeline(settings)
    output: OrderedOutput[Job] = OrderedOutput()
    errors: list[BaseException] = []

    def feed() -> None:
        try:
            for job in jobs:
                output.add(job, [job])
                if not pipeline.put(job):
                    return
        except BaseException as error:
            errors.append(error)
        finally:
            pipeline.close()

    # It is a daemon, because it may wait on a pipe for ever after the reader of the decisions has gone.
    threading.Thread(target=feed, name="riparian-intake", daemon=True).start()
    try:
        while pipeline.step() is not None:
            yield output.take()
    finally:
        pipeline.close()
    if errors:
        raise errors[0]
