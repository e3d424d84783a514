"""Makes batches of records whose reader may block, as on a pipe or a camera. No record waits for a later one."""

import threading
from collections.abc import Iterable, Iterator

from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch_size import MOST_BYTES, BatchSize


class ReadAhead:
    """Reads on a thread of its own, and holds at most one batch. A batch is whatever has arrived."""

    def __init__(self, records: Iterable[Record], size: BatchSize) -> None:
        self._size = size
        self._changed = threading.Condition(threading.Lock())  # This guards the fields below.
        self._batch: list[Record] = []
        self._bytes = 0
        self._has_ended = False
        self._error: BaseException | None = None
        # The thread is a daemon because a pipe or a followed file may block for ever.
        threading.Thread(target=self._read, args=(records,), name="riparian-reader", daemon=True).start()

    def take(self, timeout: float | None = None) -> list[Record] | None:
        """Waits for records. Returns none after `timeout` seconds, and None at their end. Raises what reading did."""
        with self._changed:
            self._changed.wait_for(lambda: self._batch or self._has_ended, timeout)
            batch, self._batch, self._bytes = self._batch, [], 0
            self._changed.notify()
            if batch or not self._has_ended:
                return batch
        if self._error is not None:
            raise self._error
        return None

    def _read(self, records: Iterable[Record]) -> None:
        try:
            for record in records:
                self._add(record)
        except BaseException as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify()

    def _add(self, record: Record) -> None:
        with self._changed:
            self._batch.append(record)
            self._bytes += record.size
            if len(self._batch) == 1:
                self._changed.notify()
            # It waits before the next read, so that a camera's next frame is a fresh one.
            while len(self._batch) >= self._size.records or self._bytes >= MOST_BYTES:
                self._changed.wait()


def as_they_arrive(records: Iterable[Record], size: BatchSize) -> Iterator[list[Record]]:
    return iter(ReadAhead(records, size).take, None)
