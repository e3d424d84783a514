"""Runs the pipeline over a file's records."""

import threading
from collections.abc import Iterable, Iterator

from riparian.stream_worker.pipeline import Outcome, Pipeline
from riparian.stream_worker.record import Record


def decide_in_order(pipeline: Pipeline, records: Iterable[Record]) -> Iterator[list[Outcome]]:
    """Outcomes in the order of their records, as soon as they are known. The pipeline is closed afterwards."""
    errors: list[BaseException] = []

    def feed() -> None:
        try:
            all(map(pipeline.put, records))
        except BaseException as error:
            errors.append(error)
        finally:
            pipeline.close()

    # A daemon, because it may be waiting on a pipe for ever when the reader of the decisions has gone.
    threading.Thread(target=feed, name="riparian-intake", daemon=True).start()
    early: dict[int, Outcome] = {}
    due = 0
    try:
        while outcomes := pipeline.step():
            early.update((outcome.number, outcome) for outcome in outcomes)
            ready = []
            while due in early:
                ready.append(early.pop(due))
                due += 1
            yield ready
    finally:
        pipeline.close()
    if errors:
        raise errors[0]
