"""Counts what students answer, and has their teachers answer a few of those events too. It changes no decision."""

import contextlib
import time
import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Gauge

from riparian.engine.student.margins import effect
from riparian.schemas.decision import Decision
from riparian.schemas.errors import EventError
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.pipeline import Pipeline

_ONE_IN = 100  # events, by a hash of their ids
# After a check, none begins for this many times as long as it took. So checks take a small share of a busy worker.
_REST = 20


class StudentChecks:
    """Only the event loop calls it."""

    def __init__(self, pipeline: Pipeline, registry: CollectorRegistry) -> None:
        self._pipeline = pipeline
        labels = ["task", "version"]
        counter = partial(Counter, namespace="riparian", registry=registry)
        self._events = counter("student_events", "Events that a student answered or handed on", [*labels, "outcome"])
        self._checks = counter("student_checks", "Its answers that the teacher checked", [*labels, "outcome"])
        self._promised = Gauge("riparian_student_promised_agreement", "From `distil`", labels, registry=registry)
        self._rests_until: WeakKeyDictionary[LoadedTask, float] = WeakKeyDictionary()

    def watch(self, loaded_tasks: Iterable[LoadedTask]) -> None:
        self._promised.clear()
        for loaded_task in loaded_tasks:
            if (student := loaded_task.cascade.student) is not None:
                labels = loaded_task.task.name, loaded_task.task.version
                self._promised.labels(*labels).set(student.terms.agreement)
                # A series that first appears at 1 shows no increase.
                for outcome in ("answered", "handed_on"):
                    self._events.labels(*labels, outcome)
                for outcome in ("agreed", "differed"):
                    self._checks.labels(*labels, outcome)

    def observe(self, job: Job, rows: Sequence[int]) -> None:
        """Takes the rows of a job whose decisions have been delivered."""
        loaded_task, student = job.loaded_task, job.loaded_task.cascade.student
        if student is None:
            return
        answers = job.batch.answers
        judged = [row for row in rows if row not in job.batch.unjudged]
        own = [row for row in judged if (answered := answers[row]) is not None and answered.by_student]
        labels = loaded_task.task.name, loaded_task.task.version
        self._events.labels(*labels, "answered").inc(len(own))
        self._events.labels(*labels, "handed_on").inc(len(judged) - len(own))
        if not student.answers_alone and time.monotonic() >= self._rests_until.get(loaded_task, 0):
            chosen = (row for row in own if zlib.crc32(job.decisions[row].id.encode()) % _ONE_IN == 0)
            if (row := next(chosen, None)) is not None:
                with contextlib.suppress(EventError):  # The teacher can't read it, so there is nothing to compare.
                    self._begin(loaded_task, job.batch.events[row].state, job.whole_decision(row))

    def _begin(self, loaded_task: LoadedTask, state: object, decision: Decision) -> None:
        record = Record(value=b"", source=decision.source, id=decision.id)
        check = Job(loaded_task, loaded_task.intake.admit_for_models(record, state, self._pipeline.answer_cache))
        check.on_done = partial(self._end, check, decision, time.monotonic())
        self._rests_until[loaded_task] = float("inf")
        self._pipeline.put(check, "bulk", waits=False)
        if not check.needed_model:
            check.on_done()

    def _end(self, check: Job, decision: Decision, began: float) -> None:
        check.on_done = None  # It refers to the job, and that cycle would keep the job's model alive.
        loaded_task, student = check.loaded_task, check.loaded_task.cascade.student
        now = time.monotonic()
        self._rests_until[loaded_task] = now + _REST * min(now - began, check.decisions[0].latency.compute_ms / 1000)
        if student is not None and decision.answers and (teachers := check.whole_decision(0).answers):
            cuts = student.terms.trigger_cuts
            outcome = "agreed" if effect(decision.answers, cuts) == effect(teachers, cuts) else "differed"
            self._checks.labels(loaded_task.task.name, loaded_task.task.version, outcome).inc()
