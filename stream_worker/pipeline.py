"""The one pipeline behind every transport: intake, micro-batcher, decider.

A transport calls `put` from one thread and `step` from another. The kernels release the GIL, so the next batch is
decoded and tokenised while this one runs.
"""

from typing import NamedTuple

from riparian.schemas.decision import Decision
from riparian.schemas.task import Input
from riparian.stream_worker.batcher import MicroBatcher
from riparian.stream_worker.decider import Decider
from riparian.stream_worker.intake import Intake, Job
from riparian.stream_worker.record import Record


class Outcome(NamedTuple):
    number: int  # counts the records that were put, from 0
    job: Job
    decision: Decision


class Pipeline:
    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self.intake = Intake(decider.prompt)
        self.batcher: MicroBatcher[tuple[int, Job]] = MicroBatcher(decider.settings.max_batch_tokens)
        self.count = 0

    def put(self, record: Record, mapping: Input | None = None) -> bool:
        """Waits while the queue is full. Returns False once the pipeline is closed."""
        job = self.intake.admit(record, mapping)
        self.count += 1
        return self.batcher.put((self.count - 1, job), (record.partition, job.event.key), self.decider.cost(job))

    def step(self) -> list[Outcome]:
        """Waits for work and decides one batch: in order within a key, but not across keys. Empty at the end."""
        batch = self.batcher.take()
        decisions = self.decider.decide([job for _, job in batch])
        return [Outcome(number, job, decision) for (number, job), decision in zip(batch, decisions, strict=True)]

    def close(self) -> None:
        """No more records. Those that are queued still get their decisions."""
        self.batcher.close()
