"""A request asks the cascade about one window of a job. It is all that crosses to the engine's thread."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import Case, Outcome, total_usage
from riparian.schemas.decision import Usage
from riparian.stream_worker.pipeline.answer_cache import without_work
from riparian.stream_worker.pipeline.batch import EventBatch, Miss, Skipped
from riparian.stream_worker.pipeline.job import Job


@dataclass(slots=True, eq=False)
class Request:
    job: Job
    miss: Miss
    case: Case  # It is replaced at each stage.
    prefilled: Usage | None = None  # the work that was done for it in earlier turns of the bulk lane

    def rows(self) -> list[int]:
        """Returns the rows that still want its answers."""
        unjudged = self.job.batch.unjudged
        return [row for row in self.miss.rows if row not in unjudged]

    def cost(self, frame_tokens: int) -> int:
        return estimated_tokens(self.case, self.miss, self.job.batch, frame_tokens)

    def settle(self, outcome: Outcome) -> None:
        """Gives the outcome to each of its rows. The work is counted for the first."""
        batch = self.job.batch
        rows = self.rows()
        if not isinstance(outcome, Answered):
            for row in rows:
                batch.unjudged[row] = outcome
                batch.windows.setdefault(row, self.miss.window)
            return
        if self.prefilled is not None:
            outcome = replace(outcome, usage=total_usage(outcome.usage, self.prefilled))
        batch.answers[rows[0]] = outcome
        if len(rows) > 1:
            shared = without_work(outcome)
            for row in rows[1:]:
                batch.answers[row] = shared


def estimated_tokens(case: Case, miss: Miss, batch: EventBatch, frame_tokens: int) -> int:
    """Estimates the tokens that a stage computes if its KV cache has the window. A bulky record counts for more."""
    window, scorer = miss.window, case.cascade.stages[case.stage].scorer
    cost = batch.records[miss.rows[0]].size >> 10
    if window.frame_digest is not None:
        cost += frame_tokens
    tokens = len(window.events[-1].tokens)
    if case.questions is not None:  # A later stage has seen none of the earlier events.
        share = len(case.questions) / len(scorer.prompt.task.questions)
        return cost + tokens * len(window.events) + round(share * scorer.question_tokens)
    copies = 1 if window.next_start is None else 2
    return cost + copies * tokens + scorer.question_tokens


def skip_late(batch: EventBatch, rows: Iterable[int]) -> None:
    """Skips those of these rows whose deadline has passed."""
    now_ms = time.time() * 1000
    for row in rows:
        deadline_ms = batch.records[row].deadline_ms
        if deadline_ms is not None and now_ms > deadline_ms:
            batch.unjudged[row] = Skipped("deadline")
