"""The Prometheus metrics of a worker or a server."""

import time
from collections import Counter as Tally
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from riparian.engine.fitted.summaries import AnswerTally
from riparian.schemas.decision import Decision
from riparian.schemas.errors import ErrorCode
from riparian.schemas.routes import Lane
from riparian.schemas.triggers import Change
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.drift import DriftMetrics
from riparian.stream_worker.service.histogram import BatchHistogram
from riparian.stream_worker.service.runner import LANES, Runner
from riparian.stream_worker.service.student_checks import StudentChecks
from riparian.stream_worker.state.losses import Loss, LossCause, StateKind

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_STAGES = ("queue", "compute", "publish", "end_to_end")

GapCause = Literal["retention", "truncated", "input_replaced", "state_lost"]


class Metrics:
    """Counts what the transports report, and reads the pipeline and the engines at each scrape."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        self._batch = BatchHistogram([2**n for n in range(9)])
        self._latency = {lane: [BatchHistogram(_SECONDS) for _ in _STAGES] for lane in LANES}
        self._drift = DriftMetrics()
        self._students = StudentChecks(runner.pipeline, registry)
        registry.register(self)
        counter = partial(Counter, namespace="riparian", registry=registry)
        gauge = partial(Gauge, namespace="riparian", registry=registry)
        self._tasks = gauge("task_info", "The tasks being served", ["task", "version", "fingerprint"])
        self._refused = gauge("reload_refused", "1 while the files hold a change that was refused")
        self._events = counter("events", "Decisions that were delivered, or made for a WebSocket", ["status"])
        self._errors = counter("errors", "Error decisions", ["code"])
        self._missed = counter("missed_deadlines", "Events that were skipped because they were too old")
        self._answers = counter("answers", "The likeliest options", ["task", "version", "question", "option"])
        self._escalated = counter("escalated_answers", "Answers from a second model", ["task", "version", "question"])
        self._triggers = counter("triggers", "Triggers that fired or cleared", ["task", "trigger", "change"])
        self._unreadable = counter("unreadable_facts", "Facts that lacked their field or a time", ["task", "fact"])
        self._forgotten = counter("forgotten_keys", "Keys whose state had to go", ["task", "state", "cause"])
        self._context_events = counter("context_events", "Events that only filled windows, and got no decision")
        self._input = counter("input_tokens", "Tokens that separate prompts would hold")
        self._computed = counter("computed_tokens", "Tokens that ran")
        self._encoded = counter("encoded_frames", "Passes through the vision tower")
        self.lag = gauge("lag_records", "Offsets that are not committed yet", ["topic", "partition", "lane"])
        self.stalled = gauge("stalled_seconds", "Since a partition with work committed any", ["topic", "partition"])
        self.gaps = counter("gaps", "Times that a partition's events or state were found gone", ["cause"])
        self.restarts = counter("partition_restarts", "Times that a partition was read again after a failure")
        self.http_calls = counter("http_calls", "Calls that were answered or refused", ["route", "status"])
        # These series start at 0, because Prometheus shows no increase for one that first appears at 1.
        for status in ("ok", "skipped", "error"):
            self._events.labels(status)
        for cause in get_args(GapCause):
            self.gaps.labels(cause)
        for code in get_args(ErrorCode):
            self._errors.labels(code)

    def collect(self) -> Iterator[Metric]:
        """Yields the values that are read at each scrape. The registry calls it."""
        pipeline = self._runner.pipeline
        queued = GaugeMetricFamily("riparian_queued_tokens", "Estimated tokens waiting for the engine", labels=["lane"])
        for lane in LANES:
            queued.add_metric([lane], pipeline.batcher.cost(lane))
        yield queued
        yield CounterMetricFamily("riparian_result_hits", "Events answered from memory", pipeline.remembered_events)
        yield GaugeMetricFamily(
            "riparian_escalated_queued_tokens", "Estimated tokens waiting for a second model", pipeline.escalated.cost
        )
        seconds = CounterMetricFamily("riparian_model_seconds", "The time that batches have taken", labels=["model"])
        for model, total in pipeline.model_seconds.items():
            seconds.add_metric([model], total)
        yield seconds
        yield from self._histograms()
        yield from self._drift.collect()

        engines = [engine.stats() for engine in self._runner.engines.loaded()]
        cache_bytes = sum(stats.cache_bytes for stats in engines)
        budget_bytes = sum(stats.cache_budget_bytes for stats in engines)
        weight_bytes = sum(stats.weight_bytes for stats in engines)
        silent_seconds = self._runner.silent_seconds()
        yield GaugeMetricFamily("riparian_cache_bytes", "Keys, values and states in use", cache_bytes)
        yield GaugeMetricFamily("riparian_cache_budget_bytes", "Keys, values and states that may be kept", budget_bytes)
        yield GaugeMetricFamily("riparian_weight_bytes", "The models' weights", weight_bytes)
        answer_bytes = 0 if pipeline.answer_cache is None else pipeline.answer_cache.bytes
        yield GaugeMetricFamily("riparian_result_bytes", "Answers that are remembered", answer_bytes)
        yield GaugeMetricFamily(
            "riparian_engine_silent_seconds", "Since a busy engine finished a chunk", silent_seconds
        )

    def _histograms(self) -> Iterator[Metric]:
        batch = HistogramMetricFamily("riparian_batch_events", "The size of each event's batch")
        self._batch.add_to(batch, {})
        yield batch
        latency = HistogramMetricFamily("riparian_latency_seconds", "Of each event", labels=["stage", "lane"])
        for lane, histograms in self._latency.items():
            for stage, histogram in zip(_STAGES, histograms, strict=True):
                histogram.add_to(latency, {"stage": stage, "lane": lane})
        yield latency

    def show_tasks(self, loaded_tasks: Collection[LoadedTask]) -> None:
        self._drift.watch(loaded_tasks)
        self._students.watch(loaded_tasks)
        self._tasks.clear()
        for loaded_task in loaded_tasks:
            self._tasks.labels(loaded_task.task.name, loaded_task.task.version, loaded_task.fingerprint).set(1)
            for question in loaded_task.task.questions:  # a series that first appears at 1 shows no increase
                self._escalated.labels(loaded_task.task.name, loaded_task.task.version, question)
            for fact in loaded_task.task.facts or ():
                self._unreadable.labels(loaded_task.task.name, fact)
            for kind, cause in product(get_args(StateKind), get_args(LossCause)):
                self._forgotten.labels(loaded_task.task.name, kind, cause)
            for trigger, change in product(loaded_task.task.triggers or (), get_args(Change)):
                self._triggers.labels(loaded_task.task.name, trigger, change)

    def reloaded(self, accepted: bool) -> None:
        self._refused.set(not accepted)

    def observe(self, job: Job, lane: Lane) -> None:
        """Counts a job whose decisions have just been delivered."""
        batch, task_name = job.batch, job.loaded_task.task.name
        rows = job.published_rows()
        self._context_events.inc(len(batch) - len(rows))
        for loss in batch.losses:
            self.count_losses(task_name, loss)
        if not rows:
            return
        decisions = [job.decisions[row] for row in rows]
        self._observe_latency(decisions, lane, time.perf_counter() - batch.records[0].received)
        self._input.inc(sum([decision.usage.input_tokens for decision in decisions]))
        self._computed.inc(sum([decision.usage.computed_tokens for decision in decisions]))
        self._encoded.inc(sum([decision.usage.encoded_frames for decision in decisions]))
        for status, count in Tally([decision.status for decision in decisions]).items():
            self._events.labels(status).inc(count)
        for decision in decisions:
            if decision.error is not None:
                self._errors.labels(decision.error.code).inc()
            elif decision.reason == "deadline":
                self._missed.inc()
            if decision.triggers is not None:
                for trigger, change in decision.triggers.items():
                    self._triggers.labels(task_name, trigger, change).inc()
        for row, facts in batch.facts.items():
            for fact in () if batch.records[row].is_context else facts.unreadable:
                self._unreadable.labels(task_name, fact).inc()

    def _observe_latency(self, decisions: Sequence[Decision], lane: Lane, seconds_since_received: float) -> None:
        queue, compute, publish, end_to_end = self._latency[lane]
        latency, count = decisions[0].latency, len(decisions)  # A batch's decisions differ only from end to end.
        publish_seconds = max(0, seconds_since_received - latency.total_ms / 1000)
        self._batch.observe_equal(latency.batch_events, count)
        queue.observe_equal(latency.queue_ms / 1000, count)
        compute.observe_equal(latency.compute_ms / 1000, count)
        publish.observe_equal(publish_seconds, count)
        spans_ms = [decision.latency.end_to_end_ms for decision in decisions]
        # The producer's clock may be ahead.
        end_to_end.observe([(ms / 1000 if ms > 0 else 0) + publish_seconds for ms in spans_ms if ms is not None])

    def count_losses(self, task_name: str, loss: Loss, keys: int = 1) -> None:
        self._forgotten.labels(task_name, *loss).inc(keys)

    def observe_answers(self, job: Job) -> None:
        """Counts the likeliest option of each answer, and the answers that were escalated."""
        task = job.loaded_task.task
        tallies = {question: AnswerTally() for question in task.questions}
        escalated: Tally[str] = Tally()
        rows = job.published_rows()
        self._students.observe(job, rows)
        for answers, count in job.distinct_answers(rows):
            for question, answer in answers.items():
                tallies[question].add(answer, count)
                if answer.escalated:
                    escalated[question] += count
        self._drift.add(job.loaded_task, tallies)
        for question, tally in tallies.items():
            for option, count in tally.weights.items():
                self._answers.labels(task.name, task.version, question, option).inc(count)
        for question, count in escalated.items():
            self._escalated.labels(task.name, task.version, question).inc(count)
