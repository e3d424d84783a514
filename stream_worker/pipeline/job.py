"""A job is one batch of events on its way through one task, from its admission to its decisions."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import NO_ANSWERS
from riparian.schemas.decision import Answer, ChoiceAnswer, Decision, FrameFacts, Latency
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import PLAUSIBLE_MS, iso_time
from riparian.stream_worker.pipeline import reasons
from riparian.stream_worker.pipeline.batch import EventBatch, Skipped
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.triggers import Move, Triggers

log = logging.getLogger(__name__)

_SNAPSHOT_SIDES = (480, 240, 120, 60)  # in pixels
_encode = msgspec.json.Encoder().encode


class StepStart(NamedTuple):
    """The step of the pipeline in which a job got its last answers."""

    began: float  # by time.perf_counter
    events: int  # that shared it


@dataclass(slots=True, eq=False)
class Job:
    """Its events hold their whole windows, so admitted jobs can run in any order and in any company.

    One thread has it at a time: intake's, then the engine's if the model is needed, and then its transport's.
    """

    loaded_task: LoadedTask
    batch: EventBatch
    triggers: Triggers | None = None  # of its stream, if it has one
    tokens: int = 0  # an estimate of the model's work on it
    on_done: Callable[[], object] | None = None  # wakes the transport if the decisions are made on the engine's thread
    is_dropped: bool = False  # Nobody waits for it any more.

    needed_model: bool = False
    open_requests: int = 0
    decisions: list[Decision] = field(default_factory=list)  # one for each row, even for one that is only context
    is_done: bool = False
    moves: dict[int, Move] = field(default_factory=dict)  # by row, what its decision did to the triggers
    answered: Sequence[Answered] = ()  # each row's final answers, of which its decision may leave a part out
    variants: dict[int, reasons.Variants] = field(default_factory=dict)  # by row, for its reasons

    def rows_to_vary(self) -> list[int]:
        """Returns the rows for whose reasons the models must run again. Each row has its answers or is unjudged."""
        if not reasons.explained_triggers(self.loaded_task.task):
            return []
        rows = [row for row in self.batch.judged_rows() if reasons.is_seen_in_parts(self.loaded_task, self.batch, row)]
        if not rows:
            return []
        final = self._final_answers()
        return [row for row in rows if reasons.may_fire(self.loaded_task.task, final[row])]

    def answer_variants(self) -> None:
        """Runs on the engine's thread, before `decide`. Known events share their answers, and so their variants."""
        by_answers: dict[int, reasons.Variants] = {}
        for row in self.rows_to_vary():
            identity = id((self.batch.answers[row] or NO_ANSWERS).answers)
            try:
                if identity not in by_answers:
                    by_answers[identity] = reasons.variants_of(self.loaded_task, self.batch, row)
                self.variants[row] = by_answers[identity]
            except Exception as error:  # Its answers stand, and its alert mustn't be lost for want of a reason.
                log.error("%s: its reasons failed with %s", self.batch.records[row].location, type(error).__name__)

    def decide(self, step: StepStart) -> None:
        """Makes the decisions, once each row has its answers or is unjudged."""
        batch = self.batch
        name, version = self.loaded_task.task.name, self.loaded_task.task.version
        fingerprint = self.loaded_task.fingerprint
        self.answered = self._final_answers()
        rows = zip(batch.records, batch.events, self.answered, _latencies(batch.records, step), strict=True)
        self.decisions = [
            Decision(
                schema=1,
                id=event.id or record.id,
                key=event.key,
                status="ok",
                task=name,
                task_version=version,
                fingerprint=fingerprint,
                answers=answered.answers,
                truncated=answered.truncated,
                frame=record.frame,
                source=record.source,
                usage=answered.usage,
                latency=latency,
            )
            for record, event, answered, latency in rows
        ]
        if self.loaded_task.task.hides_probabilities:
            for decision in self.decisions:
                decision.answers = _without_probabilities(decision.answers or {})
        self._add_what_some_events_have()
        self.is_done = True  # It comes last, because another thread may be looking at it.

    def _final_answers(self) -> list[Answered]:
        batch = self.batch
        answered = [one or NO_ANSWERS for one in batch.answers]
        for row in batch.unjudged:
            answered[row] = NO_ANSWERS
        cascade = self.loaded_task.cascade
        if cascade.trees is not None:
            rows = batch.judged_rows()
            facts = [batch.facts[row].values if row in batch.facts else {} for row in rows]
            for row, final in zip(rows, cascade.with_trees(facts, [answered[row] for row in rows]), strict=True):
                answered[row] = final
        return answered

    def _add_what_some_events_have(self) -> None:
        batch, decisions = self.batch, self.decisions
        for decision, event_time in zip(decisions, batch.times, strict=True):
            # A position in a video and a date without a year are not absolute times.
            if event_time is not None and event_time.is_exact and event_time.ms in PLAUSIBLE_MS:
                decision.time = iso_time(event_time.ms)
        for decision, kind in zip(decisions, batch.kinds, strict=False):
            decision.kind = kind
        for row, carried in batch.carried.items():
            decisions[row].fields = carried
        for row, facts in batch.facts.items():
            decisions[row].facts = facts.values
            decisions[row].facts_cut_short = facts.cut_short or None
        for row, window in batch.windows.items():
            decision = decisions[row]
            decision.truncated |= window.truncated
            decision.window = window.range
            if window.range is not None and self.answered[row].shortened:
                decision.window = replace(window.range, shortened=True)
            if window.repeat_of is not None:
                decision.frame = replace(decision.frame or FrameFacts(), repeat_of=window.repeat_of)
        for row, outcome in batch.unjudged.items():
            decision = decisions[row]
            decision.answers = None
            if isinstance(outcome, Skipped):
                decision.status = "skipped"
                decision.reason = outcome.reason
            else:
                decision.status = "error"
                decision.error = batch.records[row].with_location(outcome)

    def move_triggers(self) -> None:
        """Lets its decisions fire and clear triggers. The jobs of a stream must do so once each, in their order."""
        if self.triggers is not None and self.loaded_task.task.triggers:
            for row in range(len(self.decisions)):
                self.move_triggers_by(row, self.triggers)

    def move_triggers_by(self, row: int, triggers: Triggers) -> None:
        decision = self.decisions[row]
        move = triggers.advance(self.loaded_task.task, self.whole_decision(row), *self.batch.time_of(row))
        if move is None:
            return
        self.moves[row] = move
        if move.changes:
            decision.triggers = move.changes
            fired = [name for name, change in move.changes.items() if change == "fired"]
            of_models, variants = self.batch.answers[row] or NO_ANSWERS, self.variants.get(row, {})
            found = reasons.reasons_for(self.loaded_task, fired, decision.facts or {}, of_models, variants)
            decision.reasons = found or None
        if move.losses:
            self.batch.losses += move.losses
            self.loaded_task.intake.losses.add(move.losses)

    def snapshots(self, row: int, trigger_names: Iterable[str]) -> Iterator[bytes]:
        """Yields ever smaller pictures of what the model saw, if one of these triggers asks for a snapshot."""
        task, image = self.loaded_task.task, self.batch.events[row].image
        if image is not None and any((task.triggers or {})[name].snapshot for name in trigger_names):
            from riparian.stream_worker.events.images import small_jpeg  # A text task needn't wait for Pillow.

            yield from (small_jpeg(image, side, task.input.crop) for side in _SNAPSHOT_SIDES)

    def whole_decision(self, row: int) -> Decision:
        """Returns a row's decision with its probabilities, even if it is published without them."""
        decision = self.decisions[row]
        if decision.answers is None or not self.loaded_task.task.hides_probabilities:
            return decision
        return replace(decision, answers=self.answered[row].answers)

    def distinct_answers(self, rows: Sequence[int]) -> list[tuple[dict[str, Answer], int]]:
        """Returns these rows' answers with their counts. Known events share theirs, which so are listed once."""
        all_answers = [self.answered[row].answers for row in rows]
        by_identity = dict(zip(map(id, all_answers), all_answers, strict=True))
        counts = Counter(map(id, all_answers))
        return [(answers, counts[identity]) for identity, answers in by_identity.items() if answers]

    def published_rows(self) -> Sequence[int]:
        """Returns the rows whose decisions are to be published. The others only fill windows and histories."""
        rows, records = range(len(self.batch)), self.batch.records
        return [row for row in rows if not records[row].is_context] if self.batch.unjudged else rows

    def encoded_decisions(self) -> list[bytes]:
        """Returns each row's decision as JSON. Answers that were encoded for the answer cache aren't encoded again."""
        if self.loaded_task.task.hides_probabilities:
            return list(map(_encode, self.decisions))
        return [
            _encode(decision if answered.encoded is None else replace(decision, answers=answered.encoded))
            for decision, answered in zip(self.decisions, self.answered, strict=True)
        ]


def _without_probabilities(answers: dict[str, Answer]) -> dict[str, Answer]:
    return {
        name: replace(answer, probabilities={}) if isinstance(answer, ChoiceAnswer) else answer
        for name, answer in answers.items()
    }


def _latencies(records: Sequence[Record], step: StepStart) -> list[Latency]:
    """Returns each record's latency. They count from when the batch's first record was received."""
    ended, clock_ms, received = time.perf_counter(), time.time() * 1000, records[0].received
    of_batch = Latency(
        queue_ms=round((step.began - received) * 1000, 3),
        compute_ms=round((ended - step.began) * 1000, 3),
        total_ms=round((ended - received) * 1000, 3),
        batch_events=max(len(records), step.events),
    )
    created = [record.created_ms for record in records]
    by_creation = {
        created_ms: of_batch if created_ms is None else replace(of_batch, end_to_end_ms=round(clock_ms - created_ms, 3))
        for created_ms in set(created)
    }
    return [by_creation[created_ms] for created_ms in created]
