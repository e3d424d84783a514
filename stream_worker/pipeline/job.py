"""A job is one record on its way to its decision. It is all that the pipeline sees of the record."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import msgspec
from msgspec.structs import replace

from riparian.engine.scoring.scorer import Query, Scores
from riparian.schemas.decision import Answer, Decision, Failure, FrameFacts, Latency, Usage
from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.events.elapsed import Elapsed, exact_elapsed
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import PLAUSIBLE_MS, iso_time
from riparian.stream_worker.pipeline.escalation import SecondQuery
from riparian.stream_worker.pipeline.intake import HistoryPosition, Skipped
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.facts import Facts
from riparian.stream_worker.state.history import HistoryChange
from riparian.stream_worker.state.losses import Loss
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.triggers import Move, Triggers
from riparian.stream_worker.state.windows import WindowSnapshot

_REFUSAL_COST = 8  # in tokens, so that a flood of bad records fills a queue too


class Answered(NamedTuple):
    answers: dict[str, Answer]
    usage: Usage
    truncated: bool = False  # for the second model; the window itself says so for the first
    shortened: bool = False
    encoded: msgspec.Raw | None = None  # the answers as JSON. If it is set, other decisions share them.


@dataclass(slots=True)
class Unsure:
    """The first model's result, when some of its answers must go to the second."""

    answered: Answered
    logits: Scores
    questions: frozenset[str]
    second: SecondQuery | None = None  # made when the job's turn comes


Outcome: TypeAlias = Answered | Unsure | Skipped | Failure


@dataclass(slots=True, eq=False)
class Job:
    """It holds its whole window, so admitted jobs can run in any order and in any company."""

    loaded_task: LoadedTask
    record: Record
    event: Event

    # These come from intake, whose Admission describes them.
    window: WindowSnapshot | None = None
    failure: Failure | None = None
    skipped: Skipped | None = None
    time_ms: int | None = None
    elapsed: Elapsed = exact_elapsed
    has_exact_time: bool = True
    fields: dict[str, Any] | None = None
    facts: Facts | None = None
    history_position: HistoryPosition | None = None
    history_change: HistoryChange | None = None
    losses: tuple[Loss, ...] = ()  # Moving its triggers may add to these.

    triggers: Triggers | None = None  # of its stream, if it has one
    deadline_ms: float | None = None  # by the wall clock; past it the event is skipped
    on_done: Callable[[], object] | None = None  # wakes the transport, on its event loop
    is_dropped: bool = False  # nobody waits for it any more
    prefilled: Usage | None = None  # the work that was done for it in earlier turns of the bulk lane
    unsure: Unsure | None = None  # set while it waits for the second model
    cache_key: Hashable = None  # of its window in the answer cache
    remembered: Answered | None = None  # what that cache had when the job was queued
    encoded_answers: msgspec.Raw | None = None  # its decision's answers as JSON, if they are shared
    decision: Decision | None = None
    move: Move | None = None  # what that decision did to the triggers

    @classmethod
    def admit(
        cls,
        loaded_task: LoadedTask,
        record: Record,
        state: StreamState,
        mapping: Input | None = None,
        payload: Payload | None = None,
    ) -> Self:
        """Makes a record's job, as `Intake.admit` describes. A refused record gets one too, and so keeps its place."""
        admission = loaded_task.intake.admit(record, state, mapping, payload)
        return cls(
            loaded_task,
            record,
            admission.event,
            admission.window,
            admission.failure,
            admission.skipped,
            admission.time_ms,
            admission.elapsed,
            admission.has_exact_time,
            admission.fields,
            admission.facts,
            admission.history_position,
            admission.history_change,
            admission.losses,
            state.triggers,
        )

    @property
    def frame_digest(self) -> str | None:
        return None if self.window is None else self.window.frame_digest

    def cost(self, frame_tokens: int) -> int:
        """Estimates the tokens that it computes if its window is cached. A bulky record counts for its memory too."""
        cost = self.record.size >> 10
        if self.remembered is not None or self.record.is_context or not self.loaded_task.needs_model:
            return cost + 1
        if self.window is None:
            return cost + _REFUSAL_COST
        if self.window.frame_digest is not None:
            cost += frame_tokens
        tokens = len(self.window.events[-1].tokens)
        if self.unsure is not None:  # the second model has seen none of the earlier events
            scorer = self.loaded_task.stages[1].scorer
            share = len(self.unsure.questions) / len(scorer.prompt.task.questions)
            return cost + tokens * len(self.window.events) + round(share * scorer.question_tokens)
        copies = 1 if self.window.next_start is None else 2
        return cost + copies * tokens + self.loaded_task.stage.scorer.question_tokens

    def is_late(self) -> bool:
        return self.deadline_ms is not None and time.time() * 1000 > self.deadline_ms

    def query(self) -> Query:
        """Returns what its next model is to score. Raises EventError if a second model can't read the event."""
        assert self.window is not None
        if self.unsure is None:
            return Query(self.loaded_task.stage.scorer, self.window.events, self.window.next_start)
        if self.unsure.second is None:
            assert self.loaded_task.escalation is not None
            self.unsure.second = self.loaded_task.escalation.query(self.window.originals, self.unsure.questions)
        return self.unsure.second.query

    def decided(self) -> Decision:
        """Returns the decision of a job that has come out of the pipeline."""
        assert self.decision is not None
        return self.decision

    def move_triggers(self) -> None:
        """Lets its decision fire and clear triggers. The jobs of a stream must do so once each, in their order."""
        if self.triggers is not None:
            decision = self.decided()
            self.move = self.triggers.advance(self.loaded_task.task, decision, self.time_ms, self.elapsed)
            if self.move is not None and self.move.changes:
                decision.triggers = self.move.changes
            if self.move is not None and self.move.losses:
                self.losses += self.move.losses
                self.loaded_task.intake.losses.add(self.move.losses)

    def encoded_decision(self) -> bytes:
        """Returns the decision as JSON. Answers that were encoded for the answer cache aren't encoded again."""
        decision = self.decided()
        if self.encoded_answers is not None and decision.answers is not None:
            decision = replace(decision, answers=self.encoded_answers)
        return msgspec.json.encode(decision)

    def decide(self, outcome: Answered | Skipped | Failure, latency: Latency) -> None:
        """Sets its decision."""
        record = self.record
        window = self.window
        frame = record.frame
        if window is not None and window.repeat_of is not None:
            frame = replace(frame or FrameFacts(), repeat_of=window.repeat_of)
        decision = Decision(
            schema=1,
            id=self.event.id or record.id,
            key=self.event.key,
            time=self._published_time(),
            status="ok",
            task=self.loaded_task.task.name,
            task_version=self.loaded_task.task.version,
            fingerprint=self.loaded_task.fingerprint,
            fields=self.fields,
            truncated=window is not None and window.truncated,
            window=None if window is None else window.range,
            frame=frame,
            source=record.source,
            usage=outcome.usage if isinstance(outcome, Answered) else Usage(0, 0),
            latency=latency,
        )
        if self.facts is not None:
            decision.facts = self.facts.values
            decision.facts_cut_short = self.facts.cut_short or None
        if isinstance(outcome, Answered):
            decision.answers = outcome.answers
            self.encoded_answers = outcome.encoded
            decision.truncated |= outcome.truncated
            if outcome.shortened and decision.window is not None:
                decision.window = replace(decision.window, shortened=True)
            if self.prefilled is not None:
                decision.usage = Usage(
                    outcome.usage.input_tokens,
                    outcome.usage.computed_tokens + self.prefilled.computed_tokens,
                    outcome.usage.encoded_frames + self.prefilled.encoded_frames,
                )
        elif isinstance(outcome, Skipped):
            decision.status = "skipped"
            decision.reason = outcome.reason
        else:
            decision.status = "error"
            decision.error = record.with_location(outcome)
        self.decision = decision  # last, because other threads take this for the sign that the job is done

    def _published_time(self) -> str | None:
        """Returns the event's time, unless it is no one moment, such as a place in a video or a day of no year."""
        if self.time_ms is None or self.time_ms not in PLAUSIBLE_MS or not self.has_exact_time:
            return None
        return iso_time(self.time_ms)
