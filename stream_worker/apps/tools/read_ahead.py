"""Reads records on a thread, and hands them to the event loop in batches."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Iterable

from riparian.stream_worker.events.record import Record

_MAX_RECORDS = 256
_MAX_BYTES = 4 << 20
_IDLE_SECONDS = 0.25


class ReadAhead:
    """Holds the records that have been read and not yet taken. A batch is whatever is there, so none waits for more."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._records = records
        self._loop = asyncio.get_running_loop()
        self._has_news = asyncio.Event()
        self._room = threading.Condition()  # This guards the fields below.
        self._batch: list[Record] = []
        self._size = 0
        self._has_ended = False
        self._error: Exception | None = None

    async def batches(self) -> AsyncIterator[list[Record]]:
        """Yields the records in order, and an empty batch now and then while there are none."""
        # The thread is a daemon because a pipe or a followed file may block for ever.
        threading.Thread(target=self._read, name="riparian-reader", daemon=True).start()
        has_ended = False
        while not has_ended:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self._has_news.wait()
            self._has_news.clear()
            with self._room:
                batch, has_ended = self._batch, self._has_ended
                self._batch, self._size = [], 0
                self._room.notify()
            yield batch
        if self._error is not None:
            raise self._error

    def _read(self) -> None:
        try:
            for record in self._records:
                self._add(record)
        except Exception as error:
            self._error = error
        with self._room:
            self._has_ended = True
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._has_news.set)

    def _add(self, record: Record) -> None:
        with self._room:
            while len(self._batch) >= _MAX_RECORDS or self._size >= _MAX_BYTES:
                self._room.wait()
            self._batch.append(record)
            self._size += len(record.value)
            is_first = len(self._batch) == 1
        if is_first:
            self._loop.call_soon_threadsafe(self._has_news.set)
