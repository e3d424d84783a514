"""Cuts a stream of records into batches for intake."""

from collections.abc import Iterable, Iterator

from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch_size import MOST_RECORDS, BatchSize, in_batches


def record_batches(records: Iterable[Record], is_live: bool = False) -> Iterator[list[Record]]:
    """Yields full batches, since admitting needs no model. If the input `is_live`, no record waits for the next."""
    size = BatchSize(step_tokens=0)
    size.records = 1 if is_live else MOST_RECORDS
    return in_batches(iter(records), size)
