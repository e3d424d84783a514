"""Counts committed decisions in the metrics, and shows them to the watchers."""

from collections.abc import Sequence

from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.ledger import Admitted


def report_committed(resources: WorkerResources, input_topic: str, batches: Sequence[Admitted]) -> None:
    lane = resources.lane_of(input_topic)
    for batch in batches:
        for job, owner, _ in batch.routed.jobs:
            if not owner.is_shadow:
                resources.metrics.observe(job, lane)
            resources.metrics.observe_answers(job)
        if resources.runner.watchers:
            for (job, _, _), rows in batch.routed.in_order():
                resources.runner.show([job.decisions[row] for row in rows if not job.batch.records[row].is_context])
