"""The one pipeline behind every transport: batches of records go in, and come out as jobs with their decisions.

A transport calls `admit` and `put` on one thread, and `step` on another. The kernels release the GIL, so the next batch
is decoded and tokenised while the model runs.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Hashable, Iterator, Sequence

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import Case, Outcome
from riparian.engine.devices.settings import Settings
from riparian.schemas.decision import Usage
from riparian.schemas.routes import Lane
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.admission import Share, admit_shares
from riparian.stream_worker.pipeline.answer_cache import AnswerCache, without_work
from riparian.stream_worker.pipeline.batch import Miss, Skipped
from riparian.stream_worker.pipeline.batch_size import BatchSize
from riparian.stream_worker.pipeline.batcher import MicroBatch, MicroBatcher, Queued
from riparian.stream_worker.pipeline.escalation_queue import EscalationQueue
from riparian.stream_worker.pipeline.job import Job, StepStart
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.request import Request, skip_late
from riparian.stream_worker.pipeline.retries import advance_with_retries
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import WindowSnapshot

_SWITCH_SECONDS = 0.0002


class Pipeline:
    def __init__(self, settings: Settings, owns_process: bool = False) -> None:
        """If it `owns_process`, as a command's does, it may change how the interpreter switches threads."""
        self._while_stepping = _quick_thread_switches if owns_process else contextlib.nullcontext
        self._step_tokens = settings.max_batch_tokens
        # The vision tower encodes one frame at a time, so batching frames only adds latency. Each fills a step.
        self._frame_tokens = settings.max_batch_tokens
        self.batcher: MicroBatcher[Request] = MicroBatcher(self._step_tokens)
        self.escalated: EscalationQueue[Request] = EscalationQueue(self._step_tokens)
        self.answer_cache = AnswerCache(settings) if settings.remembers_answers else None
        self.remembered_events = 0  # those that were answered without a model
        self._hits_lock = threading.Lock()
        self.model_seconds = {"first": 0.0, "second": 0.0}  # that new requests have taken, and escalated ones

    def batch_size(self) -> BatchSize:
        """Returns what sizes the batches of a new stream."""
        return BatchSize(self._step_tokens)

    def admit(self, loaded_task: LoadedTask, records: list[Record], state: StreamState) -> Job:
        """Makes a job of a stream's next records. It may end before the last of them, as `admit_shares` describes."""
        (job,) = self.admit_shares([Share(loaded_task, state, records, range(len(records)))])
        return job

    def admit_shares(self, shares: Sequence[Share]) -> list[Job]:
        return admit_shares(shares, self.answer_cache, self._step_tokens)

    def admit_all(
        self, loaded_task: LoadedTask, records: list[Record], state: StreamState, size: BatchSize
    ) -> Iterator[Job]:
        """Yields the jobs of all these records. Each is admitted only once the one before it has been taken."""
        while records:
            job = self.admit(loaded_task, records[: size.records], state)
            size.observe(len(job.batch), job.tokens)
            records = records[len(job.batch) :]
            yield job

    def put(self, job: Job, lane: Lane = "live", stream: Hashable = None, waits: bool = True) -> bool:
        """Queues a request for each window that the job needs the model for. `MicroBatcher.put` describes the rest.

        A job that needs none is decided here, and its `on_done` is not called.
        """
        began = time.perf_counter()
        batch, cascade = job.batch, job.loaded_task.cascade
        for row, record in enumerate(batch.records):
            if record.is_context:
                batch.unjudged[row] = Skipped("context")
        rows = batch.judged_rows()
        skip_late(batch, rows)
        if cascade.needs_model:
            self._count_hits(len([row for row in rows if _is_hit(batch.answers[row]) and row not in batch.unjudged]))

        requests = [Request(job, miss, Case(cascade, miss.window)) for miss in batch.misses]
        queued = [
            Queued(request, (stream, batch.events[request.miss.rows[0]].key), request.cost(self._frame_tokens))
            for request in requests
            if request.rows()
        ]
        if not queued and (to_vary := job.rows_to_vary()):
            # A request without rows only brings the job to the engine's thread.
            miss = Miss(None, WindowSnapshot(()), [])
            queued = [Queued(Request(job, miss, Case(cascade, miss.window)), (stream, None), len(to_vary))]
        job.needed_model = bool(queued)
        job.open_requests = len(queued)
        if queued:
            return self.batcher.put(queued, lane, waits)
        job.decide(StepStart(began, len(batch)))
        return not self.batcher.is_closed

    def step(self) -> list[Job] | None:
        """Waits for requests, and takes some of them through one stage of their cascades.

        Returns the jobs that this has decided, or None once the pipeline is closed and empty.
        """
        escalated = self.escalated.next_batch(new_requests_wait=self.batcher.has_items())
        micro_batch = escalated or self.batcher.take()
        if micro_batch is None:
            return None
        step = StepStart(time.perf_counter(), sum(len(request.miss.rows) for request in micro_batch.items))
        requests = [request for request in micro_batch.items if not request.job.is_dropped]
        for request in requests:
            skip_late(request.job.batch, request.rows())

        decided = []
        with self._while_stepping():
            for request in self._run(requests, micro_batch, is_escalated=escalated is not None):
                request.job.open_requests -= 1
                if request.job.open_requests == 0:
                    request.job.answer_variants()
                    request.job.decide(step)
                    decided.append(request.job)
        self.model_seconds["first" if escalated is None else "second"] += time.perf_counter() - step.began
        return decided

    def close(self) -> None:
        """Takes no more jobs. Those that are queued still get their decisions."""
        self.batcher.close()

    def _count_hits(self, events: int) -> None:
        with self._hits_lock:
            self.remembered_events += events

    def _run(self, requests: list[Request], micro_batch: MicroBatch[Request], is_escalated: bool) -> list[Request]:
        """Returns the requests that are finished. Work that may wait goes in parts, so that live work can overtake."""
        if is_escalated or micro_batch.lane == "bulk":
            if any(_prefill(request, micro_batch.room) for request in requests):
                if not is_escalated:
                    self.batcher.hand_back(micro_batch)
                return []
        else:
            requests = [request for request in requests if not self._postpone(request)]
        if is_escalated:
            self.escalated.remove(micro_batch)

        finished = [request for request in requests if not request.rows()]
        wanted = [request for request in requests if request.rows()]
        for request, result in zip(wanted, self._results(wanted), strict=True):
            if isinstance(result, Case):
                request.case = result
                self.escalated.put(request, micro_batch.lane, request.cost(self._frame_tokens))
            else:
                request.settle(result)
                finished.append(request)
        return finished

    def _results(self, requests: Sequence[Request]) -> list[Case | Outcome]:
        """Takes each request through its stage. Those of different jobs that have the same window share the work."""
        results: dict[Request, Case | Outcome] = {}
        groups: dict[Hashable, list[Request]] = {}
        for request in requests:
            fingerprint, key = request.job.loaded_task.fingerprint, request.miss.key
            if self.answer_cache is None or key is None:
                groups[request] = [request]
            elif (answered := self.answer_cache.get(fingerprint, key)) is not None:  # It came while this one waited.
                results[request] = answered
                self._count_hits(len(request.rows()))
            else:
                groups.setdefault((fingerprint, key, request.case.stage), []).append(request)

        cases = [group[0].case for group in groups.values()]
        for (first, *others), result in zip(groups.values(), advance_with_retries(cases), strict=True):
            if isinstance(result, Answered) and self.answer_cache is not None and first.miss.key is not None:
                result = self.answer_cache.put(first.job.loaded_task.fingerprint, first.miss.key, result)
                self._count_hits(sum(len(request.rows()) for request in (first, *others)) - 1)
            results[first] = result
            for request in others:
                results[request] = _without_work(result)
        return [results[request] for request in requests]

    def _postpone(self, request: Request) -> bool:
        """Encodes one step of a call's own options. If more are left, it queues the request again and returns True."""
        if not request.miss.rows:
            return False
        scorer = request.case.cascade.stages[0].scorer
        if scorer.is_prepared:
            return False
        with contextlib.suppress(Exception):  # A fault comes again when the request is run, and is dealt with there.
            scorer.prepare_step()
            again = Queued(request, request, self._step_tokens)
            return not scorer.is_prepared and self.batcher.put([again], waits=False)
        return False


@contextlib.contextmanager
def _quick_thread_switches() -> Iterator[None]:
    """Lets the engine's thread have the GIL back soon after each kernel, and not only after 5 ms of intake.

    It holds only during a step, because known events run faster with fewer switches.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _is_hit(answered: Answered | None) -> bool:
    return answered is not None and not answered.by_student


def _prefill(request: Request, tokens: int) -> bool:
    """Computes the next part of a window that has more than its last part left. Returns whether it did."""
    if not request.rows():
        return False
    if request.prefilled is None:
        request.prefilled = Usage(0, 0)
    with contextlib.suppress(Exception):  # A fault comes again when the request is run, and is dealt with there.
        query = request.case.query()
        return query.scorer.prefill(query, tokens, request.prefilled)
    return False


def _without_work(result: Case | Outcome) -> Case | Outcome:
    if isinstance(result, Answered):
        return without_work(result)
    if isinstance(result, Case) and result.so_far is not None:
        return result._replace(so_far=without_work(result.so_far))
    return result
