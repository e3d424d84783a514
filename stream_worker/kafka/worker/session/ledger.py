"""The bookkeeping of one partition: how far its records are fetched, admitted, decided and committed."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from riparian.stream_worker.kafka.wire import KafkaMessage
from riparian.stream_worker.kafka.worker.session.event_limit import EventLimit
from riparian.stream_worker.pipeline.batch_size import MOST_BYTES
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.service.routing import RoutedBatch

MAX_WAITING_BYTES = 1 << 20  # fetched and not yet admitted
MAX_IN_FLIGHT_BYTES = 4 << 20  # admitted and not yet committed


class Fetched(NamedTuple):
    """Messages that came in one fetch."""

    messages: Sequence[KafkaMessage]
    received: float  # by time.perf_counter


class Admitted(NamedTuple):
    """One batch. It has more events than messages only if a task splits its records."""

    messages: Sequence[KafkaMessage]
    routed: RoutedBatch
    size: int  # the bytes of its messages
    events: int


class Ledger:
    """Moves records through four stages, always in the order in which they were fetched. It does no I/O.

    A record is *waiting* from its fetch to its admission, and *in flight* from then until its commit. Both are bounded
    in bytes and in number. Offsets have gaps, so the ledger never counts records by their offsets.

    One thread at a time may call `next_to_admit` and `admit` while the event loop calls the rest.
    That needs no lock: the two share only deques, and each number has one writer.
    """

    def __init__(self, offset: int) -> None:
        # Each of these is the offset after the last record that has reached the stage.
        self.fetched_offset = offset
        self.admitted_offset = offset
        self.committed_offset = offset

        self._uncommitted_offsets: deque[int] = deque()  # at every stage
        # Each fetch comes with the bytes before each of its messages, and then the bytes of all.
        self._waiting: deque[tuple[Fetched, list[int]]] = deque()
        self._next_index = 0  # in the first waiting fetch
        self._output: OrderedOutput[Admitted] = OrderedOutput()
        self._decided: list[Admitted] = []
        self._limit = EventLimit()

        # These totals only grow. What a stage holds is the difference between two of them.
        self._fetched_bytes = 0
        self._admitted_bytes = 0
        self._committed_bytes = 0
        self._fetched_records = 0
        self._admitted_records = 0
        self._admitted_events = 0
        self._committed_events = 0

        self._is_closed = False

    # Fetching

    def add_fetched(self, messages: Sequence[KafkaMessage], received: float) -> None:
        if not messages:
            return
        bytes_before = list(accumulate([message.size for message in messages], initial=0))
        self._fetched_bytes += bytes_before[-1]
        self._fetched_records += len(messages)
        self._uncommitted_offsets.extend([message.offset for message in messages])
        self._waiting.append((Fetched(messages, received), bytes_before))
        self.fetched_offset = messages[-1].offset + 1

    def jump_to(self, offset: int) -> None:
        """Goes on at another offset, with no record on the way. Every fetched record must be committed."""
        assert not self._uncommitted_offsets
        self.fetched_offset = offset
        self.admitted_offset = offset

    def should_pause(self) -> bool:
        """Returns whether so much is waiting that fetching should pause, as backpressure."""
        return (
            self._fetched_bytes - self._admitted_bytes > MAX_WAITING_BYTES
            or self._fetched_records - self._admitted_records > self._limit.events()
        )

    # Admission

    def can_admit(self) -> bool:
        """Returns whether a record is waiting, and there is room for more in flight."""
        return (
            bool(self._waiting)
            and self._admitted_bytes - self._committed_bytes < MAX_IN_FLIGHT_BYTES
            and self._admitted_events - self._committed_events < self._limit.events()
        )

    def first_waiting_offset(self) -> int:
        fetched, _ = self._waiting[0]
        return fetched.messages[self._next_index].offset

    def next_to_admit(self, most_records: int) -> Fetched | None:
        """Returns the first waiting records, up to the one that fills a batch, unless the ledger is closed."""
        if self._is_closed or not self._waiting:
            return None
        fetched, bytes_before = self._waiting[0]
        start = self._next_index
        stop = min(start + most_records, bisect_left(bytes_before, bytes_before[start] + MOST_BYTES))
        return Fetched(fetched.messages[start:stop], fetched.received)

    def admit(self, routed: RoutedBatch) -> None:
        """Records the batch of the first waiting records. Its jobs must not be in the pipeline yet."""
        fetched, bytes_before = self._waiting[0]
        start = self._next_index
        stop = start + len(routed.routes)
        if stop == len(fetched.messages):
            self._waiting.popleft()
        self._next_index = stop % len(fetched.messages)
        events = sum(len(one.origins) for one in routed.jobs if not one.owner.is_shadow)
        batch = Admitted(fetched.messages[start:stop], routed, bytes_before[stop] - bytes_before[start], events)
        self._admitted_bytes += batch.size
        self._admitted_records += len(batch.messages)
        self._admitted_events += events
        self.admitted_offset = batch.messages[-1].offset + 1
        self._output.add(batch, [one.job for one in routed.jobs])

    # Committing

    def has_in_flight(self) -> bool:
        return bool(self._decided) or len(self._output) > 0

    def has_decided(self) -> bool:
        return bool(self._decided) or self._output.is_ready()

    def decided(self) -> list[Admitted]:
        """Returns the batches in flight, up to the first that lacks a decision. They stay until `mark_committed`."""
        self._decided += self._output.take()
        return list(self._decided)

    def mark_committed(self, batches: Sequence[Admitted], offset: int) -> None:
        """Records a commit of `offset` that has succeeded. Its `batches` are none, or those that `decided` returned."""
        del self._decided[: len(batches)]
        for batch in batches:
            self._committed_bytes += batch.size
            self._committed_events += batch.events
            self._limit.count_committed(batch.events)
            for _ in batch.messages:
                self._uncommitted_offsets.popleft()
        self.committed_offset = offset

    def oldest_offset(self) -> int | None:
        """Returns the offset of the first record that was fetched and is not committed."""
        return self._uncommitted_offsets[0] if self._uncommitted_offsets else None

    def close(self) -> None:
        """Ends admission, and tells the pipeline that nobody waits for the undecided records."""
        self._is_closed = True
        self._output.drop()
