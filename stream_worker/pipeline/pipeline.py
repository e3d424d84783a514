"""The one pipeline behind every transport: jobs go in, and come out with their decisions.

A transport admits jobs and calls `put` on one thread, and calls `step` on another. The kernels release the GIL, so the
next batch is decoded and tokenised while this one runs.
"""

import contextlib
import dataclasses
import time
from collections.abc import Hashable, Iterator, Sequence
from math import fsum
from typing import Literal

from riparian.engine.devices.settings import Settings
from riparian.engine.scoring.scorer import Scored, score
from riparian.schemas.decision import Answer, Failure, Latency, NoulAnswer, Usage
from riparian.schemas.errors import EventError
from riparian.schemas.routes import Lane
from riparian.stream_worker.events.decoding import is_skipped
from riparian.stream_worker.pipeline.answer_cache import AnswerCache, without_work
from riparian.stream_worker.pipeline.batcher import Batch, MicroBatcher
from riparian.stream_worker.pipeline.escalation_queue import EscalationQueue
from riparian.stream_worker.pipeline.intake import Skipped
from riparian.stream_worker.pipeline.job import Answered, Job, Outcome, Unsure
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.retries import with_retries


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self.batcher: MicroBatcher[Job] = MicroBatcher(settings.max_batch_tokens)
        self.escalated = EscalationQueue(settings.max_batch_tokens)
        self.answer_cache = AnswerCache(settings)
        self.remembered_events = 0  # those that were answered without a model
        self.model_seconds = {"first": 0.0, "second": 0.0}  # the time that each stage's batches have taken
        # The vision tower encodes one frame at a time, so batching frames only adds latency. Each fills a batch.
        self._frame_tokens = settings.max_batch_tokens
        self._step_tokens = settings.max_batch_tokens

    def put(self, job: Job, lane: Lane = "live", stream: Hashable = None, waits: bool = True) -> bool:
        """Queues a job behind the earlier ones of its stream and key. `MicroBatcher.put` describes the rest."""
        # A job that is answered from memory costs next to nothing, so hundreds of them share a batch.
        job.remembered = self.answer_cache.get(job)
        return self.batcher.put(job, (stream, job.event.key), job.cost(self._frame_tokens), lane, waits)

    def step(self) -> list[Job] | None:
        """Waits for a batch and runs it. Returns the decided jobs, or None once the pipeline is closed and empty."""
        batch = self.escalated.next_batch(new_jobs_wait=self.batcher.has_items())
        if batch is not None:
            with self._timed("second"):
                return self._run_escalated(batch)
        batch = self.batcher.take()
        if batch is None:
            return None
        with self._timed("first"):
            return self._run_new(batch)

    def close(self) -> None:
        """Takes no more jobs. Those that are queued still get their decisions."""
        self.batcher.close()

    def _run_new(self, batch: Batch[Job]) -> list[Job]:
        """Runs a batch on its first models. Bulk work goes in parts, so that live jobs can overtake it."""
        began = time.perf_counter()
        jobs = _wanted_jobs(batch)
        if batch.lane == "live":
            jobs = [job for job in jobs if job.loaded_task.stage.scorer.is_prepared or not self._postpone(job)]
        elif _prefill_one_part(jobs, batch.room):
            self.batcher.hand_back(batch)
            return []
        return self._decide(jobs, batch.lane, began)

    def _postpone(self, job: Job) -> bool:
        """Encodes one step of a call's own options. If more are left, it queues the job again and returns True."""
        if job.remembered is not None or job.window is None:
            return False
        scorer = job.loaded_task.stage.scorer
        with contextlib.suppress(Exception):  # A fault comes again when the job is decided, and is dealt with there.
            scorer.prepare_step()
            return not scorer.is_prepared and self.batcher.put(job, job, self._step_tokens, waits=False)
        return False

    def _run_escalated(self, batch: Batch[Job]) -> list[Job]:
        """Runs a batch on its second models. It goes in parts, and stays in its queue until the last of them."""
        began = time.perf_counter()
        jobs = _wanted_jobs(batch)
        if _prefill_one_part(jobs, batch.room):
            return []
        self.escalated.remove(batch)
        return self._decide(jobs, batch.lane, began)

    @contextlib.contextmanager
    def _timed(self, model: Literal["first", "second"]) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.model_seconds[model] += time.perf_counter() - began

    def _decide(self, jobs: list[Job], lane: Lane, began: float) -> list[Job]:
        """Gives each job its decision, or queues it for its second model. Returns those that have one."""
        outcomes = {job: outcome for job in jobs if (outcome := self._outcome_without_model(job)) is not None}
        unknown = [job for job in jobs if job not in outcomes]
        if unknown:
            outcomes |= self._ask_once_for_equal_windows(unknown)
        outcomes |= _answers_of_trees(outcomes)

        ended = time.perf_counter()
        clock_ms = time.time() * 1000
        decided = []
        for job in jobs:
            outcome = outcomes[job]
            if isinstance(outcome, Unsure):
                job.unsure = outcome
                self.escalated.put(job, lane, job.cost(self._frame_tokens))
            else:
                job.decide(outcome, _latency(job, began, ended, clock_ms, len(jobs)))
                decided.append(job)
        return decided

    def _ask_once_for_equal_windows(self, jobs: list[Job]) -> dict[Job, Outcome]:
        """Returns each job's outcome. Jobs with the same `cache_key` share the work of the first of them."""
        groups: dict[Hashable, list[Job]] = {}
        for job in jobs:
            groups.setdefault(job if job.cache_key is None else job.cache_key, []).append(job)
        firsts = [group[0] for group in groups.values()]
        outcomes: dict[Job, Outcome] = {}
        for (first, *others), outcome in zip(groups.values(), with_retries(ask_model, firsts), strict=True):
            if isinstance(outcome, Answered):
                outcome = self.answer_cache.put(first, outcome)
                self.remembered_events += len(others)
            outcomes[first] = outcome
            for job in others:
                outcomes[job] = _for_an_equal_window(outcome)
        return outcomes

    def _outcome_without_model(self, job: Job) -> Outcome | None:
        if job.record.is_context:
            return Skipped("context")
        if job.skipped is not None:
            return job.skipped
        if job.failure is not None:
            return Skipped("empty") if is_skipped(job.failure.code, job.loaded_task.task.input) else job.failure
        if job.is_late():
            return Skipped("deadline")
        if not job.loaded_task.needs_model:
            return Answered({}, Usage(0, 0))
        # Its window may have been answered while it waited.
        if (answered := job.remembered or self.answer_cache.get(job)) is not None:
            self.remembered_events += 1
            return answered
        if job.unsure is not None:
            try:
                job.query()
            except EventError as error:
                return Failure(error.code, error.message)
        return None


def ask_model(jobs: Sequence[Job]) -> list[Outcome]:
    """Has each job's next model score its window, and makes answers of the scores."""
    outcomes: list[Outcome] = []
    for job, scored in zip(jobs, score([job.query() for job in jobs]), strict=True):
        if scored.scores is None:
            outcomes.append(Failure("not_finite", "the model's output is not a finite number"))
        elif job.unsure is None:
            outcomes.append(_first_outcome(job, scored))
        else:
            outcomes.append(_second_outcome(job, job.unsure, scored))
    return outcomes


def _first_outcome(job: Job, scored: Scored) -> Outcome:
    answerer = job.loaded_task.stage.answerer
    logits = answerer.logits(scored)
    answered = Answered(answerer.answers(logits, scored.none_probabilities), scored.usage)
    if (fault := _fault_in(answered.answers)) is not None:
        return fault
    escalation = job.loaded_task.escalation
    if escalation is not None and (questions := escalation.unsure_questions(answered.answers)):
        return Unsure(answered, logits, questions)
    return answered


def _second_outcome(job: Job, unsure: Unsure, scored: Scored) -> Outcome:
    assert job.loaded_task.escalation is not None and unsure.second is not None
    answers = job.loaded_task.escalation.answers(unsure.logits, scored, unsure.questions)
    first, second = unsure.answered.usage, scored.usage
    usage = Usage(
        first.input_tokens + second.input_tokens,
        first.computed_tokens + second.computed_tokens,
        first.encoded_frames + second.encoded_frames,
    )
    all_answers = unsure.answered.answers | answers
    return _fault_in(answers) or Answered(all_answers, usage, unsure.second.truncated, unsure.second.shortened)


def _answers_of_trees(outcomes: dict[Job, Outcome]) -> dict[Job, Outcome]:
    """Returns the final answers of the jobs whose task reads its facts beside the model's answers.

    They come after the answer cache, which so still serves equal texts with other facts.
    """
    by_task: dict[LoadedTask, dict[Job, Answered]] = {}
    for job, outcome in outcomes.items():
        if job.loaded_task.fact_answerer is not None and isinstance(outcome, Answered):
            by_task.setdefault(job.loaded_task, {})[job] = outcome
    final: dict[Job, Outcome] = {}
    for loaded_task, answered in by_task.items():
        assert loaded_task.fact_answerer is not None
        facts = [{} if job.facts is None else job.facts.values for job in answered]
        all_answers = loaded_task.fact_answerer.answers(facts, [outcome.answers for outcome in answered.values()])
        for (job, outcome), answers in zip(answered.items(), all_answers, strict=True):
            final[job] = outcome._replace(answers=answers, encoded=None)
    return final


def _fault_in(answers: dict[str, Answer]) -> Failure | None:
    for name, answer in answers.items():
        if isinstance(answer, NoulAnswer):
            is_sound = 0 <= answer.noul <= 1
        else:
            probabilities = answer.probabilities.values()
            is_sound = min(probabilities) >= 0 and abs(fsum(probabilities) - 1) < 1e-9
        if not is_sound:
            return Failure("invalid_answer", f'the probabilities of "{name}" are not between 0 and 1 with a sum of 1')
    return None


def _for_an_equal_window(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Answered):
        return without_work(outcome)
    if isinstance(outcome, Unsure):
        return dataclasses.replace(outcome, answered=without_work(outcome.answered))
    return outcome


def _wanted_jobs(batch: Batch[Job]) -> list[Job]:
    return [job for job in batch.items if not job.is_dropped]


def _prefill_one_part(jobs: Sequence[Job], tokens: int) -> bool:
    """Computes one part of the first window that has more than its last part left. Returns whether there was one."""
    for job in jobs:
        did_work = _prefill(job, tokens)
        if did_work:
            return True
    return False


def _prefill(job: Job, tokens: int) -> bool:
    """Computes the next part of a long window, so that live jobs can overtake the rest. Returns whether it did."""
    if job.window is None or job.failure is not None or job.record.is_context:
        return False
    if job.remembered is not None or not job.loaded_task.needs_model or job.is_late():
        return False
    if job.prefilled is None:
        job.prefilled = Usage(0, 0)
    with contextlib.suppress(Exception):  # a fault will come again when the job is decided, and be dealt with there
        query = job.query()
        return query.scorer.prefill(query, tokens, job.prefilled)
    return False


def _latency(job: Job, began: float, ended: float, clock_ms: float, batch_events: int) -> Latency:
    record = job.record
    return Latency(
        queue_ms=round((began - record.received) * 1000, 3),
        compute_ms=round((ended - began) * 1000, 3),
        total_ms=round((ended - record.received) * 1000, 3),
        end_to_end_ms=None if record.created_ms is None else round(clock_ms - record.created_ms, 3),
        batch_events=batch_events,
    )
