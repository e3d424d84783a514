"""A worker's Prometheus metrics."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from riparian.schemas.decision import Decision
from riparian.stream_worker.pipeline import Pipeline

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self, pipeline: Pipeline) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        decider, engine = pipeline.decider, pipeline.decider.engine
        Info("riparian_task", "The task being served", registry=registry).info(
            {"task": decider.task.name, "version": str(decider.task.version), "fingerprint": decider.fingerprint}
        )
        events = Counter("riparian_events", "Decisions that the broker acknowledged", ["status"], registry=registry)
        self._events = {status: events.labels(status) for status in ("ok", "skipped", "error")}
        self._input = Counter("riparian_input_tokens", "Tokens that separate prompts would hold", registry=registry)
        self._computed = Counter("riparian_computed_tokens", "Tokens that ran", registry=registry)
        self._encoded = Counter("riparian_encoded_frames", "Passes through the vision tower", registry=registry)
        latency = Histogram("riparian_latency_seconds", "Per event", ["stage"], buckets=_SECONDS, registry=registry)
        self._queue, self._compute, self._end_to_end = map(latency.labels, ("queue", "compute", "end_to_end"))
        self._batch = Histogram(
            "riparian_batch_events", "Events in a batch", buckets=[2**power for power in range(9)], registry=registry
        )
        queued = Gauge("riparian_queued_tokens", "Estimated tokens waiting for the engine", registry=registry)
        queued.set_function(lambda: pipeline.batcher.cost)
        cached = Gauge("riparian_cache_bytes", "Keys and values in use", registry=registry)
        cached.set_function(lambda: engine.cache.used * engine.page_bytes)

    def observe(self, batch: Sequence[Decision]) -> None:
        self._batch.observe(len(batch))
        self._input.inc(sum(decision.usage.input_tokens for decision in batch))
        self._computed.inc(sum(decision.usage.computed_tokens for decision in batch))
        self._encoded.inc(sum(decision.usage.encoded_frames for decision in batch))
        for decision in batch:
            self._events[decision.status].inc()
            self._queue.observe(decision.latency.queue_ms / 1000)
            self._compute.observe(decision.latency.compute_ms / 1000)
            if decision.latency.end_to_end_ms is not None:
                self._end_to_end.observe(max(0, decision.latency.end_to_end_ms / 1000))  # clocks differ
