"""Counts committed decisions in the metrics, and shows them to the watchers."""

import time
from collections.abc import Sequence

from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.ledger import Admitted


def report_committed(resources: WorkerResources, input_topic: str, records: Sequence[Admitted]) -> None:
    metrics = resources.metrics
    now = time.perf_counter()
    decisions = []
    shadow_decisions = []
    publish_seconds = []
    for routed in (routed for _, events in records for routed in events):
        if routed.job.record.is_context:
            metrics.context_events.inc()
            continue
        decision = routed.job.decided()
        decisions.append(decision)
        metrics.observe_state(routed.job)
        publish_seconds.append(now - routed.job.record.received - decision.latency.total_ms / 1000)
        if routed.shadow is not None:
            shadow_decisions.append(routed.shadow.decided())
    metrics.observe(decisions, resources.lane_of(input_topic), publish_seconds)
    metrics.observe_answers(decisions + shadow_decisions)
    resources.runner.show(decisions + shadow_decisions)
