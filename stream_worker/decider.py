"""The second stage of the pipeline: a task with its model loaded, which turns a batch of jobs into decisions."""

import time
from collections.abc import Sequence

import msgspec

from riparian.engine.backends import open_backend
from riparian.engine.checkpoint import Checkpoint
from riparian.engine.engine import Engine, load_model
from riparian.engine.fingerprint import fingerprint, fingerprint_parts
from riparian.engine.prompt import Prompt
from riparian.engine.questionnaire import Evidence, Questionnaire, Verdict
from riparian.engine.settings import Settings
from riparian.schemas.decision import Decision, Failure, FrameFacts, Latency, Usage
from riparian.schemas.task import Task
from riparian.stream_worker.intake import Job

_REFUSAL_COST = 8  # so that a flood of bad records fills a queue too


class Decider:
    def __init__(self, task: Task, settings: Settings) -> None:
        self.task = task
        self.settings = settings
        checkpoint = Checkpoint(task.model)
        self.prompt = Prompt(task, checkpoint)
        ops = open_backend(settings, task.model.precision, self.prompt.config.heads)
        self.fingerprint_parts = fingerprint_parts(self.prompt, checkpoint, ops)
        self.fingerprint = fingerprint(self.fingerprint_parts)
        self.engine = Engine(load_model(checkpoint, ops), settings)
        self.questionnaire = Questionnaire(self.prompt, self.engine)

    def cost(self, job: Job) -> int:
        """About how many tokens the job computes if its window is cached. A bulky record counts for its memory."""
        bulk = len(job.record.value) >> 10
        if job.view is None:
            return _REFUSAL_COST + bulk
        copies = 1 if job.view.next_start is None else 2
        # A frame gains nothing from company in the tower, and would only delay the decisions before it.
        tower = 0 if job.event.image is None else self.settings.max_batch_tokens
        return tower + copies * len(job.view.events[-1].tokens) + self.questionnaire.branch_tokens + bulk

    def decide(self, jobs: Sequence[Job]) -> list[Decision]:
        began = time.perf_counter()
        views = [job.view for job in jobs if job.view is not None]
        evidence = [Evidence([event.tokens for event in view.events], view.next_start) for view in views]
        verdicts = iter(self.questionnaire.ask(evidence) if evidence else ())
        ended, clock_ms = time.perf_counter(), time.time() * 1000
        decisions = []
        for job in jobs:
            record = job.record
            latency = Latency(
                queue_ms=round((began - record.received) * 1000, 3),
                compute_ms=round((ended - began) * 1000, 3),
                total_ms=round((ended - record.received) * 1000, 3),
                end_to_end_ms=None if record.created_ms is None else round(clock_ms - record.created_ms, 3),
                batch_events=len(jobs),
            )
            verdict = Verdict(None, Usage(0, 0)) if job.view is None else next(verdicts)
            decisions.append(self._decision(job, verdict, latency))
        return decisions

    def _decision(self, job: Job, verdict: Verdict, latency: Latency) -> Decision:
        failure = job.failure
        if failure is None and verdict.answers is None:
            failure = Failure("not_finite", f"{job.record.source}: the model's output is not a finite number")
        frame = job.record.frame
        if job.view is not None and job.view.repeat_of is not None:
            frame = msgspec.structs.replace(frame or FrameFacts(), repeat_of=job.view.repeat_of)
        return Decision(
            schema=1,
            id=job.event.id or job.record.id,
            key=job.event.key,
            status="ok" if failure is None else "error",
            error=failure,
            task=self.task.name,
            task_version=self.task.version,
            fingerprint=self.fingerprint,
            answers=verdict.answers,
            truncated=job.truncated,
            window=None if job.view is None else job.view.range,
            frame=frame,
            source=job.record.source,
            usage=verdict.usage,
            latency=latency,
        )
