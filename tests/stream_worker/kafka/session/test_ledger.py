"""The ledger of a partition, judged by plain lists. No broker is needed for that."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from riparian.stream_worker.kafka.worker.session.ledger import MAX_IN_FLIGHT_BYTES, MAX_WAITING_BYTES, Ledger
from riparian.stream_worker.service.routing import Routed

# A record of 2**20 - 1000 bytes counts for exactly 1 MiB, so that the bounds themselves are met.
VALUE_SIZES = st.sampled_from([-1, 0, 50, 2**20 - 1000, 2**20 - 1000, 2**21])
HEADERS = st.sampled_from([(), (), (("empty", None),), (("large", b"x" * 600_000),)])


def message_at(offset, value_size=0, headers=()):
    return SimpleNamespace(offset=offset, serialized_value_size=value_size, headers=headers)


def new_job():
    return SimpleNamespace(move_triggers=lambda: None, decision=None, is_dropped=False)


def bytes_of(messages):
    values = sum(max(0, message.serialized_value_size) for message in messages)
    headers = sum(len(value) for message in messages for _, value in message.headers if value)
    return 1000 * len(messages) + values + headers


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
        return [job for jobs in self.jobs for job in jobs if job.decision is None]

    def decided(self):
        messages = []
        for index in range(len(self.committed), len(self.jobs)):
            if any(job.decision is None for job in self.jobs[index]):
                break
            messages.append(self.log[index])
        return messages

    @rule(records=st.lists(st.tuples(st.integers(0, 3), VALUE_SIZES, HEADERS), min_size=1, max_size=4))
    def fetch(self, records):
        messages = []
        for gap, value_size, headers in records:
            messages.append(message_at(self.position + gap, value_size, headers))
            self.position += gap + 1
        self.log += messages
        self.ledger.add_fetched(messages, 0.0)

    @precondition(lambda self: self.waiting())
    @rule(has_shadow=st.booleans())
    def admit(self, has_shadow):
        message = self.waiting()[0]
        assert self.ledger.next_to_admit().message is message
        jobs = [new_job(), new_job()] if has_shadow else [new_job()]
        self.ledger.admit([Routed(None, jobs[0], jobs[1] if has_shadow else None)])
        self.jobs.append(jobs)
        self.admitted_offset = message.offset + 1

    @precondition(lambda self: len(self.committed) == len(self.log))
    @rule(offset=st.integers(0, 100))
    def jump(self, offset):
        self.ledger.jump_to(offset)
        self.position = self.admitted_offset = offset

    @precondition(lambda self: self.undecided_jobs())
    @rule(data=st.data())
    def decide(self, data):
        jobs = self.undecided_jobs()
        jobs[data.draw(st.integers(0, len(jobs) - 1))].decision = "decided"

    @rule()
    def begin_commit(self):
        """Takes the decided records. If a commit was under way, it is given up, and its records must come again."""
        self.commit_under_way = self.ledger.decided()
        assert [id(record.message) for record in self.commit_under_way] == list(map(id, self.decided()))

    @precondition(lambda self: self.commit_under_way)
    @rule()
    def end_commit(self):
        self.committed_offset = self.commit_under_way[-1].message.offset + 1
        self.ledger.mark_committed(self.commit_under_way, self.committed_offset)
        self.committed += [record.message for record in self.commit_under_way]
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
        assert (self.ledger.next_to_admit() is None) == (not self.waiting())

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
                self.admit(has_shadow=False)
            for job in self.undecided_jobs():
                job.decision = "decided"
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
    events = [Routed(None, new_job(), None) for _ in range(5000)]
    ledger.admit(events)
    assert not ledger.can_admit()
    for routed in events:
        routed.job.decision = "decided"
    ledger.mark_committed(ledger.decided(), 1)
    assert ledger.can_admit()


def test_a_closed_ledger_admits_nothing_and_drops_its_jobs():
    ledger = Ledger(0)
    ledger.add_fetched([message_at(0), message_at(1)], 0.0)
    routed = Routed(None, new_job(), new_job())
    ledger.admit([routed])
    ledger.close()
    assert ledger.next_to_admit() is None
    assert routed.job.is_dropped and routed.shadow.is_dropped


def test_admission_on_another_thread_loses_and_repeats_nothing():
    ledger = Ledger(0)
    offsets = list(range(0, 40_000, 2))
    committed = []

    def admit_waiting():
        while ledger.next_to_admit() is not None:
            routed = Routed(None, new_job(), None)
            ledger.admit([routed])
            routed.job.decision = "decided"

    def commit():
        records = ledger.decided()
        if records:
            ledger.mark_committed(records, records[-1].message.offset + 1)
            committed.extend(record.message.offset for record in records)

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
