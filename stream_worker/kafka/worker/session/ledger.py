"""The bookkeeping of one partition: how far its records are fetched, admitted, decided and committed."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from riparian.stream_worker.kafka.wire import KafkaMessage
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.service.routing import Routed

MAX_WAITING_BYTES = 1 << 20  # fetched and not yet admitted
MAX_IN_FLIGHT_BYTES = 4 << 20  # admitted and not yet committed
_RECORD_BYTES = 1000  # what a record counts for, beside its value and headers


class Fetched(NamedTuple):
    message: KafkaMessage
    received: float  # by time.perf_counter
    size: int  # what it counts for against the byte bounds


class Admitted(NamedTuple):
    message: KafkaMessage
    events: Sequence[Routed]  # several only if the task splits its records


class Ledger:
    """Moves records through four stages, always in the order in which they were fetched. It does no I/O.

    A record is *waiting* from its fetch to its admission, and *in flight* from then until its commit. Offsets have
    gaps, so the ledger never counts records by their offsets.

    One thread at a time may call `next_to_admit` and `admit` while the event loop calls the rest.
    That needs no lock: the two share only deques, and each number has one writer.
    """

    def __init__(self, offset: int) -> None:
        # Each of these is the offset after the last record that has reached the stage.
        self.fetched_offset = offset
        self.admitted_offset = offset
        self.committed_offset = offset

        self._uncommitted: deque[Fetched] = deque()  # at every stage
        self._waiting: deque[Fetched] = deque()
        self._output: OrderedOutput[Admitted] = OrderedOutput()
        self._decided: list[Admitted] = []

        # These totals only grow. What a stage holds is the difference between two of them.
        self._fetched_bytes = 0
        self._admitted_bytes = 0
        self._committed_bytes = 0
        self._admitted_items = 0  # the events of records with several, less the first of each
        self._committed_items = 0

        self._is_closed = False

    # Fetching

    def add_fetched(self, messages: Sequence[KafkaMessage], received: float) -> None:
        for message in messages:
            fetched = Fetched(message, received, _size_of(message))
            self._fetched_bytes += fetched.size
            self._uncommitted.append(fetched)
            self._waiting.append(fetched)
            self.fetched_offset = message.offset + 1

    def jump_to(self, offset: int) -> None:
        """Goes on at another offset, with no record on the way. Every fetched record must be committed."""
        assert not self._uncommitted
        self.fetched_offset = offset
        self.admitted_offset = offset

    def should_pause(self) -> bool:
        """Returns whether so much is waiting that fetching should pause, as backpressure."""
        return self._fetched_bytes - self._admitted_bytes > MAX_WAITING_BYTES

    # Admission

    def can_admit(self) -> bool:
        """Returns whether a record is waiting, and there is room for more in flight."""
        item_bytes = _RECORD_BYTES * (self._admitted_items - self._committed_items)
        return bool(self._waiting) and self._admitted_bytes - self._committed_bytes + item_bytes < MAX_IN_FLIGHT_BYTES

    def first_waiting_offset(self) -> int:
        return self._waiting[0].message.offset

    def next_to_admit(self) -> Fetched | None:
        """Returns the first waiting record, unless the ledger is closed."""
        if self._is_closed or not self._waiting:
            return None
        return self._waiting[0]

    def admit(self, events: Sequence[Routed]) -> None:
        """Records the jobs of the record that `next_to_admit` returned. They must not be in the pipeline yet."""
        fetched = self._waiting.popleft()
        self._admitted_bytes += fetched.size
        self._admitted_items += len(events) - 1
        self.admitted_offset = fetched.message.offset + 1
        self._output.add(Admitted(fetched.message, events), [job for routed in events for job in routed.jobs()])

    # Committing

    def has_in_flight(self) -> bool:
        return bool(self._decided) or len(self._output) > 0

    def has_decided(self) -> bool:
        return bool(self._decided) or self._output.is_ready()

    def decided(self) -> list[Admitted]:
        """Returns the records in flight, up to the first that lacks a decision. They stay until `mark_committed`."""
        self._decided += self._output.take()
        return list(self._decided)

    def mark_committed(self, records: Sequence[Admitted], offset: int) -> None:
        """Records a commit of `offset` that has succeeded. Its `records` are none, or those that `decided` returned."""
        del self._decided[: len(records)]
        for record in records:
            self._committed_items += len(record.events) - 1
            self._committed_bytes += self._uncommitted.popleft().size
        self.committed_offset = offset

    def oldest_offset(self) -> int | None:
        """Returns the offset of the first record that was fetched and is not committed."""
        return self._uncommitted[0].message.offset if self._uncommitted else None

    def close(self) -> None:
        """Ends admission, and tells the pipeline that nobody waits for the undecided records."""
        self._is_closed = True
        self._output.drop()


def _size_of(message: KafkaMessage) -> int:
    header_bytes = sum(len(value or b"") for _, value in message.headers)
    return _RECORD_BYTES + max(0, message.serialized_value_size) + header_bytes
