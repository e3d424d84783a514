"""Finds which parts of an event, or of its window, moved each answer. Each is left out in turn, all in one batch."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.models.frames import frame_of
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.prompt import Prompt
from riparian.engine.scoring.scorer import Query, Scored, score
from riparian.schemas.decision import Answer, Failure, likeliest, probabilities_of
from riparian.schemas.errors import EventError
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import is_skipped
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.escalation import Escalation
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.content import Original, with_facts
from riparian.stream_worker.state.stream_state import StreamState

log = logging.getLogger(__name__)

OmissionKind = Literal["field", "fact", "event"]
_Event = TypeVar("_Event")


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
    loaded_task: LoadedTask, records: Iterable[Record], mapping: Input, only_id: str | None
) -> Iterator[Explanation]:
    """Yields each record's explanation. With `only_id`, the other records only fill the windows."""
    state = StreamState()
    window = loaded_task.task.window
    longest = window.size + window.stride if window else 1
    recent: defaultdict[str | None, deque[_SeenEvent]] = defaultdict(lambda: deque(maxlen=longest))
    duplicates = 0
    for record in each_item(records, mapping):
        job = Job.admit(loaded_task, record, state, mapping)
        if job.skipped and only_id in (None, job.event.id) and not record.is_context:
            duplicates += 1
        if job.skipped or (job.failure is not None and is_skipped(job.failure.code, loaded_task.task.input)):
            continue
        if job.window is not None and window:
            recent[job.event.key].append(_SeenEvent(job.event.id or "", excerpt_of(job.event.state) or "(a frame)"))
        if only_id in (None, job.event.id) and not record.is_context:
            yield _explain_job(loaded_task, job, list(recent.get(job.event.key, ())))
    if duplicates:
        log.info("%s duplicates were skipped, as in a run", f"{duplicates:,}")


def _explain_job(loaded_task: LoadedTask, job: Job, recent: list[_SeenEvent]) -> Explanation:
    explanation = Explanation(schema=1, id=job.event.id or "", key=job.event.key)
    if job.window is None:
        assert job.failure is not None
        explanation.error = Failure(job.failure.code, f"{job.record.location}: {job.failure.message}")
        return explanation

    try:
        answers, omissions = _explain_window(loaded_task, job, recent)
    except EventError as error:
        explanation.error = Failure(error.code, f"{job.record.location}: {error.message}")
        return explanation
    explanation.answers = answers
    explanation.without = omissions
    return explanation


def _explain_window(
    loaded_task: LoadedTask, job: Job, recent: list[_SeenEvent]
) -> tuple[dict[str, Answer], list[Omission]]:
    """Returns the job's answers, and how each part moves them. Raises EventError if it has no answers."""
    assert job.window is not None
    stage = loaded_task.stage
    events = job.window.events
    fields = list(_without_parts(stage.prompt, job, events[-1]))
    omissions = [omission for omission, _ in fields]
    omissions += [Omission("event", seen.id, seen.shown, {}) for seen in recent[-len(events) : -1]]
    scored = _score_variants(events, [segment for _, segment in fields], lambda window: Query(stage.scorer, window))

    # The whole window comes first, and then one variant for each omission. A variant that isn't finite has no answers.
    logits = [stage.answerer.logits(one) if one.scores else {} for one in scored]
    answers = [stage.answerer.answers(own, one.none_probabilities) for own, one in zip(logits, scored, strict=True)]
    escalation = loaded_task.escalation
    if escalation is not None and (questions := escalation.unsure_questions(answers[0])):
        # The same questions escalate in every variant. So a change comes from the omission, not from another model.
        for index, second in enumerate(_score_escalated(escalation, job, questions)):
            if logits[index] and second.scores:
                answers[index] |= escalation.answers(logits[index], second, questions)
            else:
                answers[index] = {}

    if loaded_task.fact_answerer is not None and job.facts is not None:
        for index, omission in enumerate([None, *omissions]):
            facts = dict(job.facts.values)
            if omission is not None and omission.kind == "fact":
                facts[omission.name] = None
            if answers[index]:
                (answers[index],) = loaded_task.fact_answerer.answers([facts], [answers[index]])

    given_answers, *varied_answers = answers
    for omission, own_answers in zip(omissions, varied_answers, strict=True):
        for question, answer in own_answers.items():
            option, probability = likeliest(given_answers[question])
            omission.changes[question] = probabilities_of(answer)[option] - probability
    return given_answers, omissions


def _score_escalated(escalation: Escalation, job: Job, questions: frozenset[str]) -> list[Scored]:
    """Has the second model score the job's window, and the same variants as the first."""
    assert job.window is not None
    originals = job.window.originals
    newest = escalation.query(originals, questions).query.events[-1]
    segments = [segment for _, segment in _without_parts(escalation.stage.prompt, job, newest)]
    variants = {id(segment): Original(None, segment) for segment in segments}
    return _score_variants(
        originals,
        [variants[id(segment)] for segment in segments],
        lambda window: escalation.query(window, questions).query,
    )


def _score_variants(
    window: Sequence[_Event], newest_variants: list[_Event], query_of: Callable[[list[_Event]], Query]
) -> list[Scored]:
    """Scores the window, then the window with each variant of its newest event, then without each earlier event.

    A variant that is listed several times is scored once.
    """
    events = list(window)
    distinct = {id(variant): variant for variant in newest_variants}
    windows = [events]
    windows += [[*events[:-1], variant] for variant in distinct.values()]
    windows += [events[:index] + events[index + 1 :] for index in range(len(events) - 1)]
    whole, *others = score([query_of(one) for one in windows])
    if whole.scores is None:
        raise EventError("not_finite", "the model's output is not a finite number")
    by_variant = dict(zip(distinct, others, strict=False))
    return [whole, *(by_variant[id(variant)] for variant in newest_variants), *others[len(distinct) :]]


def _within_reach(prompt: Prompt, state: dict[str, Any]) -> dict[str, Any]:
    """Drops the fields that truncation would hide from the model, even if any one other field were left out."""
    fields = list(state.items())

    def end_of_overflow(start: int) -> int:
        """Returns the end of a run of fields that is too long by itself, or else the end of the state."""
        count = 1
        while start + count < len(fields) and not prompt.event(dict(fields[start : start + count]))[1]:
            count *= 2
        return start + count

    if not prompt.event(state)[1]:
        return state
    # Two overflowing runs are kept, so one stays whole whichever field is left out. The last fields stay too, because
    # the tokens at a text's end affect where it is cut.
    return dict(fields[: end_of_overflow(end_of_overflow(0))] + fields[-2:])


def _without_parts(prompt: Prompt, job: Job, segment: Segment) -> Iterator[tuple[Omission, Segment]]:
    """Yields an event's segment without each of its parts. Its frame comes first, and stays as it was shown."""
    assert job.window is not None
    prompt = prompt.taking_unreadable()
    state = job.window.state
    reachable: Any = _within_reach(prompt, state) if isinstance(state, dict) else state
    facts = {} if job.facts is None else job.facts.values
    frame = None
    if isinstance(prompt, DecoderPrompt) and prompt.frames and (shown_frame := frame_of(segment)):
        frame = Segment("", segment.tokens[: prompt.frames.length_of(shown_frame)])

    def showing(own_state: object, own_facts: FactValues) -> Segment:
        text, _ = prompt.event(with_facts(prompt, own_state, own_facts))
        return text if frame is None else frame + Segment("", text.tokens[: prompt.room - len(frame.tokens)])

    if frame is not None and state is not None:
        yield Omission("field", "image", "(the frame)", {}), Segment("", segment.tokens[len(frame.tokens) :])
        yield Omission("field", "state", excerpt_of(state), {}), showing(None, facts) if facts else frame
    if isinstance(state, dict):
        unchanged = showing(reachable, facts)
        for name in state:
            variant = unchanged
            if name in reachable:
                variant = showing({field: value for field, value in reachable.items() if field != name}, facts)
            omission = Omission("field", name, excerpt_of(state[name]), {})
            yield omission, unchanged if variant is unchanged or variant.tokens == unchanged.tokens else variant
    for name, value in facts.items():
        omission = Omission("fact", name, msgspec.json.encode(value).decode(), {})
        yield omission, showing(reachable, facts | {name: None}) if prompt.reads_facts else segment
