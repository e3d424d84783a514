"""Finds which parts of an event, or of its window, moved each answer. Each is left out in turn, all in one batch."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import Cascade, Evidence, StageInput
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.scoring.prompt import Prompt
from riparian.learning.labels.batches import record_batches
from riparian.schemas.counts import counted
from riparian.schemas.decision import Answer, Failure, likeliest, probabilities_of
from riparian.schemas.errors import EventError
from riparian.schemas.facts import FactValues
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch import EventBatch, Skipped
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.omissions import NewestEvent, WithoutPart, student_without_fields
from riparian.stream_worker.state.masked_event import later_input
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import WindowSnapshot

log = logging.getLogger(__name__)

OmissionKind = Literal["field", "fact", "event"]


class Omission(msgspec.Struct):
    """Says how the answers move when one field, one fact or one earlier event is left out."""

    kind: OmissionKind
    name: str  # the name of the field or the fact, or the id of the event
    shown: str
    changes: dict[str, float]  # by question, what leaving it out adds to the given answer's probability


class Explanation(msgspec.Struct, kw_only=True, omit_defaults=True):
    schema: Literal[1]
    id: str
    key: str | None
    error: Failure | None = None
    answers: dict[str, Answer] | None = None
    without: list[Omission] = []


class _SeenEvent(NamedTuple):
    id: str
    shown: str


def explain(
    loaded_task: LoadedTask, records: Iterable[Record], only_id: str | None, is_live: bool = False
) -> Iterator[Explanation]:
    """Yields each record's explanation. With `only_id`, the other records only fill the windows.

    If the input `is_live`, no record waits for the next one.
    """
    intake, state = loaded_task.intake, StreamState()
    window = loaded_task.task.window
    longest = window.size + window.stride if window else 1
    recent: defaultdict[str | None, deque[_SeenEvent]] = defaultdict(lambda: deque(maxlen=longest))
    duplicates = 0
    for some_records in record_batches(each_item(records, intake.reader.mapping), is_live):
        batch = intake.admit(some_records, state)
        for row, (record, event) in enumerate(zip(batch.records, batch.events, strict=True)):
            is_wanted = only_id in (None, event.id) and not record.is_context
            outcome = batch.unjudged.get(row)
            if isinstance(outcome, Skipped):
                if is_wanted and outcome.reason == "duplicate":
                    duplicates += 1
                continue
            if outcome is None and window:
                recent[event.key].append(_SeenEvent(event.id or "", excerpt_of(event.state) or "(a frame)"))
            if is_wanted:
                masked = None if outcome else intake.reader.masked(event.state)
                yield _explain_row(loaded_task.cascade, batch, row, masked, list(recent.get(event.key, ())))
    if duplicates:
        log.info("%s skipped, as in a run", counted(duplicates, "duplicate was", "duplicates were"))


def _explain_row(cascade: Cascade, batch: EventBatch, row: int, state: Any, recent: list[_SeenEvent]) -> Explanation:
    event, location = batch.events[row], batch.records[row].location
    explanation = Explanation(schema=1, id=event.id or "", key=event.key)
    if isinstance(failure := batch.unjudged.get(row), Failure):
        explanation.error = Failure(failure.code, f"{location}: {failure.message}")
        return explanation
    if cascade.student is not None and (answered := batch.answers[row]) is not None and answered.by_student:
        explanation.answers, explanation.without = answered.answers, _explain_student(cascade.student, state, answered)
        return explanation
    facts = batch.facts[row].values if row in batch.facts else {}
    try:
        explanation.answers, explanation.without = _explain_window(cascade, batch.windows[row], facts, recent)
    except EventError as error:
        explanation.error = Failure(error.code, f"{location}: {error.message}")
    return explanation


def _explain_window(
    cascade: Cascade, window: WindowSnapshot, facts: FactValues, recent: list[_SeenEvent]
) -> tuple[dict[str, Answer], list[Omission]]:
    """Returns a window's answers, and how each part moves them. Raises EventError if it has no answers."""
    newest = NewestEvent(window, facts)
    parts = list(newest.without_parts(0, cascade.stages[0].prompt))
    omissions = [Omission(*part, {}) for part in parts]
    variants: list[Evidence] = [WithoutPart(newest, part) for part in parts]
    for index, seen in enumerate(recent[-len(window.events) : -1]):
        omissions.append(Omission("event", seen.id, seen.shown, {}))
        variants.append(_WithoutEvent(window, index))

    # The whole window comes first, and then one variant for each omission. A variant that fails has no changes.
    outcomes = cascade.answer_variants([window, *variants])
    shown_facts = [facts, *(facts | {one.name: None} if one.kind == "fact" else facts for one in omissions)]
    answered = {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, Answered)}
    given, *varied = cascade.with_trees([shown_facts[index] for index in answered], list(answered.values()))
    for index, variant in zip(list(answered)[1:], varied, strict=True):
        omissions[index - 1].changes = _changes(given, variant)
    return given.answers, omissions


def _explain_student(student: StudentStage, state: Any, given: Answered) -> list[Omission]:
    return [
        Omission("field", name, excerpt_of(state[name]), _changes(given, variant) if variant else {})
        for name, variant in student_without_fields(student, state).items()
    ]


def _changes(given: Answered, variant: Answered) -> dict[str, float]:
    changes = {}
    for question, answer in variant.answers.items():
        option, probability = likeliest(given.answers[question])
        changes[question] = probabilities_of(answer)[option] - probability
    return changes


class _WithoutEvent(NamedTuple):
    """A window that lacks one of its earlier events."""

    window: WindowSnapshot
    position: int

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        events, originals, position = self.window.events, self.window.originals, self.position
        if stage == 0:
            return StageInput(events[:position] + events[position + 1 :])
        return later_input(originals[:position] + originals[position + 1 :], stage, prompt)
