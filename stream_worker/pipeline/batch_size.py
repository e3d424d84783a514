"""Chooses how many records a stream's next batch takes."""

from collections.abc import Iterator

from riparian.stream_worker.events.record import Record

MOST_RECORDS = 256
MOST_BYTES = 1 << 20
_GROWTH = 4


class BatchSize:
    """Aims at batches that give the model about one step of work.

    A batch's decisions leave together. So where the model is slow it has a few events, and where the answers are known
    it has hundreds. No batch waits to be filled, and its size changes no decision.
    """

    def __init__(self, step_tokens: int) -> None:
        self._step_tokens = step_tokens
        self.records = 1

    def observe(self, records: int, tokens: int) -> None:
        """Learns from a batch of this many records, for which the model had this many tokens to compute."""
        fitting = records * self._step_tokens // tokens if tokens else MOST_RECORDS
        self.records = max(1, min(fitting, _GROWTH * self.records, MOST_RECORDS))


def in_batches(records: Iterator[Record], size: BatchSize) -> Iterator[list[Record]]:
    """Cuts records that never make their reader wait into batches. Those that were read come before any exception."""
    batch: list[Record] = []
    room = MOST_BYTES
    while True:
        try:
            for record in records:
                batch.append(record)
                room -= record.size
                if len(batch) >= size.records or room <= 0:
                    break
        except BaseException:
            if batch:
                yield batch
            raise
        if not batch:
            return
        yield batch
        batch, room = [], MOST_BYTES
