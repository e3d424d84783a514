"""The ledger of a partition, judged by plain lists. No broker is needed for that."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from riparian.stream_worker.kafka.wire import KafkaMessage
from riparian.stream_worker.kafka.worker.session.event_limit import LEAST_EVENTS, MOST_EVENTS, EventLimit
from riparian.stream_worker.kafka.worker.session.ledger import MAX_IN_FLIGHT_BYTES, MAX_WAITING_BYTES, Ledger
from riparian.stream_worker.pipeline.batch_size import MOST_BYTES
from riparian.stream_worker.service.routing import RoutedBatch, RoutedJob, WindowOwner

# Some records have exactly 1 MiB, so that the bounds themselves are met.
VALUES = st.sampled_from([0, 50, 2**20, 2**20, 2**21]).map(bytes) | st.none()
HEADERS = st.sampled_from([(), (), (("empty", None),)]) | st.builds(lambda: (("large", b"x" * 600_000),))


def message_at(offset, value=None, headers=()):
    return KafkaMessage("in", 0, offset, None, None, value, headers)


def new_job():
    return SimpleNamespace(move_triggers=lambda: None, is_done=False, is_dropped=False)


def batch_of(records, *jobs, items=1):
    """The second job is a shadow's."""
    origins = sorted([*range(records)] * items)
    routed_jobs = [RoutedJob(job, WindowOwner("task", number > 0), origins) for number, job in enumerate(jobs)]
    return RoutedBatch([None] * records, routed_jobs)


def messages_of(batches):
    return [message for batch in batches for message in batch.messages]


def bytes_of(messages):
    values = sum(len(message.value) for message in messages if message.value)
    return values + sum(len(name) + len(value or b"") for message in messages for name, value in message.headers)


class Partition(RuleBasedStateMachine):
    """Takes a session's steps in any order. The reference is lists of what was fetched, admitted and committed."""

    @initialize(start=st.integers(0, 20))
    def restore(self, start):
        self.ledger = Ledger(start)
        self.log = []  # every fetched message
        self.jobs = []  # of each admitted message
        self.committed = []
        self.commit_under_way = []
        self.position = start
        self.admitted_offset = start
        self.committed_offset = start

    def waiting(self):
        return self.log[len(self.jobs) :]

    def in_flight(self):
        return self.log[len(self.committed) : len(self.jobs)]

    def undecided_jobs(self):
        return [job for jobs in self.jobs for job in jobs if not job.is_done]

    def decided(self):
        messages = []
        for index in range(len(self.committed), len(self.jobs)):
            if any(not job.is_done for job in self.jobs[index]):
                break
            messages.append(self.log[index])
        return messages

    @rule(records=st.lists(st.tuples(st.integers(0, 3), VALUES, HEADERS), min_size=1, max_size=4))
    def fetch(self, records):
        messages = []
        for gap, value, headers in records:
            messages.append(message_at(self.position + gap, value, headers))
            self.position += gap + 1
        self.log += messages
        self.ledger.add_fetched(messages, 0.0)

    @precondition(lambda self: self.waiting())
    @rule(has_shadow=st.booleans(), most=st.integers(1, 5), taken=st.integers(1, 5))
    def admit(self, has_shadow, most, taken):
        offered = self.ledger.next_to_admit(most).messages
        assert 0 < len(offered) <= most and bytes_of(offered[:-1]) < MOST_BYTES
        assert list(map(id, offered)) == list(map(id, self.waiting()[: len(offered)]))
        messages = offered[:taken]
        jobs = [new_job(), new_job()] if has_shadow else [new_job()]
        self.ledger.admit(batch_of(len(messages), *jobs))
        self.jobs += [jobs] * len(messages)
        self.admitted_offset = messages[-1].offset + 1

    @precondition(lambda self: len(self.committed) == len(self.log))
    @rule(offset=st.integers(0, 100))
    def jump(self, offset):
        self.ledger.jump_to(offset)
        self.position = self.admitted_offset = offset

    @precondition(lambda self: self.undecided_jobs())
    @rule(data=st.data())
    def decide(self, data):
        jobs = self.undecided_jobs()
        jobs[data.draw(st.integers(0, len(jobs) - 1))].is_done = True

    @rule()
    def begin_commit(self):
        """Takes the decided records. If a commit was under way, it is given up, and its records must come again."""
        self.commit_under_way = self.ledger.decided()
        assert list(map(id, messages_of(self.commit_under_way))) == list(map(id, self.decided()))

    @precondition(lambda self: self.commit_under_way)
    @rule()
    def end_commit(self):
        self.committed_offset = self.commit_under_way[-1].messages[-1].offset + 1
        self.ledger.mark_committed(self.commit_under_way, self.committed_offset)
        self.committed += messages_of(self.commit_under_way)
        self.commit_under_way = []

    @precondition(lambda self: self.waiting() and not self.in_flight())
    @rule()
    def commit_only_a_note(self):
        self.committed_offset = self.waiting()[0].offset
        self.ledger.mark_committed([], self.ledger.first_waiting_offset())

    @invariant()
    def offsets_agree(self):
        uncommitted = self.log[len(self.committed) :]
        assert self.ledger.fetched_offset == self.position
        assert self.ledger.admitted_offset == self.admitted_offset
        assert self.ledger.committed_offset == self.committed_offset
        assert self.ledger.oldest_offset() == (uncommitted[0].offset if uncommitted else None)

    @invariant()
    def stages_agree(self):
        assert self.ledger.has_in_flight() == bool(self.in_flight())
        assert self.ledger.has_decided() == bool(self.decided())
        assert (self.ledger.next_to_admit(1) is None) == (not self.waiting())

    @invariant()
    def byte_bounds_agree(self):
        has_room = bytes_of(self.in_flight()) < MAX_IN_FLIGHT_BYTES
        assert self.ledger.should_pause() == (bytes_of(self.waiting()) > MAX_WAITING_BYTES)
        assert self.ledger.can_admit() == (has_room and bool(self.waiting()))

    def teardown(self):
        """Drains the partition. Every fetched message must then have been committed once, in order."""
        if not hasattr(self, "ledger") or sys.exception():
            return
        while len(self.committed) < len(self.log):
            while self.waiting():
                self.admit(has_shadow=False, most=3, taken=3)
            for job in self.undecided_jobs():
                job.is_done = True
            self.begin_commit()
            self.end_commit()
        assert list(map(id, self.committed)) == list(map(id, self.log))
        assert self.ledger.decided() == []
        assert self.ledger.oldest_offset() is None


TestPartition = Partition.TestCase
TestPartition.settings = settings(stateful_step_count=50)


def test_the_items_of_a_small_record_count_against_what_may_be_in_flight():
    ledger = Ledger(0)
    ledger.add_fetched([message_at(0), message_at(1)], 0.0)
    job = new_job()
    ledger.admit(batch_of(1, job, items=5000))
    assert not ledger.can_admit()
    job.is_done = True
    ledger.mark_committed(ledger.decided(), 1)
    assert ledger.can_admit()


def test_empty_records_pause_fetching_by_their_number():
    ledger = Ledger(0)
    ledger.add_fetched([message_at(offset) for offset in range(LEAST_EVENTS + 1)], 0.0)
    assert ledger.should_pause()


def test_the_limit_follows_the_rate_between_its_bounds():
    clock = SimpleNamespace(seconds=0.0)
    limit = EventLimit(lambda: clock.seconds)
    limits = []
    for rate in (5000, 100_000, 0):
        for _ in range(2000):
            clock.seconds += 0.01
            limit.count_committed(rate // 100)
        limits.append(limit.events())
    assert limits == [pytest.approx(5000, rel=0.02), MOST_EVENTS, LEAST_EVENTS]


def test_a_closed_ledger_admits_nothing_and_drops_its_jobs():
    ledger = Ledger(0)
    ledger.add_fetched([message_at(0), message_at(1)], 0.0)
    job, shadow = new_job(), new_job()
    ledger.admit(batch_of(1, job, shadow))
    ledger.close()
    assert ledger.next_to_admit(1) is None
    assert job.is_dropped and shadow.is_dropped


def test_admission_on_another_thread_loses_and_repeats_nothing():
    ledger = Ledger(0)
    offsets = list(range(0, 40_000, 2))
    committed = []

    def admit_waiting():
        while ledger.next_to_admit(1) is not None:
            job = new_job()
            ledger.admit(batch_of(1, job))
            job.is_done = True

    def commit():
        records = ledger.decided()
        if records:
            ledger.mark_committed(records, records[-1].messages[-1].offset + 1)
            committed.extend(message.offset for message in messages_of(records))

    with ThreadPoolExecutor(1) as intake:
        turn = intake.submit(admit_waiting)
        for offset in offsets:
            ledger.add_fetched([message_at(offset)], 0.0)
            commit()
            if turn.done():
                turn.result()
                turn = intake.submit(admit_waiting)
    turn.result()
    admit_waiting()
    commit()
    assert committed == offsets
    assert not ledger.has_in_flight()
    assert not ledger.should_pause()
