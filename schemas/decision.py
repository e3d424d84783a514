"""The decision that is published for each record, and its parts."""

from operator import itemgetter
from typing import Any, Literal

import msgspec

from riparian.schemas.errors import ErrorCode
from riparian.schemas.facts import FactValues
from riparian.schemas.questions import NONE
from riparian.schemas.triggers import Change

Action = Literal["act", "review", "abstain"]


class ChoiceAnswer(msgspec.Struct, tag="choice", omit_defaults=True):
    """The answer to a choice question.

    `none_probability` is the probability that no option fits. Only a question with a none check has it.
    `choice` and `probabilities` are over the question's own options even so. The task's [output] may leave
    `probabilities` out.
    """

    choice: str
    confidence: float
    probabilities: dict[str, float] = {}
    action: Action | None = None
    none_probability: float | None = None
    escalated: bool = False
    student: bool = False


class NoulAnswer(msgspec.Struct, tag="noul", omit_defaults=True):
    """The answer to a yes-or-no question. `noul` is the probability of yes."""

    noul: float
    action: Action | None = None
    escalated: bool = False
    student: bool = False


class ScoreAnswer(msgspec.Struct, tag="score", omit_defaults=True):
    """The answer to a score question. `score` is the expected level, counted from 0, and `legend` names the levels."""

    score: float
    confidence: float
    legend: dict[str, str]
    probabilities: dict[str, float]
    action: Action | None = None
    escalated: bool = False
    student: bool = False


Answer = ChoiceAnswer | NoulAnswer | ScoreAnswer


def own_probabilities(answer: Answer) -> dict[str, float]:
    """Returns each option's probability if one of them fits, by the option's name and in the task's order."""
    if isinstance(answer, NoulAnswer):
        return {"yes": answer.noul, "no": 1 - answer.noul}
    if isinstance(answer, ChoiceAnswer):
        return answer.probabilities
    return {answer.legend.get(level, level): probability for level, probability in answer.probabilities.items()}


def none_probability_of(answer: Answer) -> float | None:
    return answer.none_probability if isinstance(answer, ChoiceAnswer) else None


def probabilities_of(answer: Answer) -> dict[str, float]:
    """Returns the probabilities to act on. With a none check, (none) comes last, and the options share the rest."""
    none = none_probability_of(answer)
    if none is None:
        return own_probabilities(answer)
    return {name: own * (1 - none) for name, own in own_probabilities(answer).items()} | {NONE: none}


def sureness(answer: Answer) -> float:
    """Returns the probability that the likeliest of the question's own options is right."""
    if isinstance(answer, ChoiceAnswer):
        return answer.probabilities.get(answer.choice, 0.0) * (1 - (answer.none_probability or 0))
    return max(own_probabilities(answer).values(), default=0.0)


def is_turned_away(answer: Answer) -> bool:
    """Returns whether (none) is likelier than any option. Without the probabilities, it takes more than a half."""
    if not isinstance(answer, ChoiceAnswer) or not (none := answer.none_probability):
        return False
    return none > answer.probabilities.get(answer.choice, 1.0) * (1 - none)


def likeliest(answer: Answer) -> tuple[str, float]:
    """Returns the name and the probability of the likeliest option, or of (none). The first wins a tie."""
    if isinstance(answer, ChoiceAnswer):
        if is_turned_away(answer):
            return NONE, answer.none_probability or 0
        # If the probabilities were left out, the confidence is the nearest that is known.
        return answer.choice, sureness(answer) if answer.probabilities else answer.confidence
    return max(own_probabilities(answer).items(), key=itemgetter(1), default=("", 0.0))


def trigger_probability(answer: Answer, option: str) -> float:
    """Returns what a trigger sees. An event that fits no option fires no option's trigger, however low that is set."""
    none = none_probability_of(answer)
    if none is None:
        return own_probabilities(answer).get(option, 0.0)
    if option == NONE:
        return none
    return 0.0 if is_turned_away(answer) else own_probabilities(answer)[option] * (1 - none)


class Failure(msgspec.Struct, frozen=True):
    """The reason why a record could not be judged: a `code` for programs, and a `message` for people."""

    code: ErrorCode
    message: str


class WindowRange(msgspec.Struct, frozen=True, omit_defaults=True):
    """The events that the model saw, numbered from 0 among the key's accepted events."""

    first: int
    last: int
    shortened: bool = False


class Source(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where the record was: a file's line, a video's frame, an item of an array, or an offset in Kafka."""

    line: int | None = None
    item: int | None = None
    frame: int | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        parts = msgspec.structs.asdict(self).items()
        return ", ".join(f"{name} {value}" for name, value in parts if value is not None)


class FrameFacts(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a frame came from: its time in a video, or its file in a folder.

    `repeat_of` is the event, numbered as in `window`, whose frame the model saw in place of this one.
    """

    seconds: float | None = None
    file: str | None = None
    repeat_of: int | None = None


class Reason(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A fact or a field that made a trigger fire. Without it, the trigger's probability would be lower by `effect`.

    A hard rule's fact has no effect, and nor has a text that is all that the task reads.
    """

    trigger: str
    kind: Literal["fact", "field"]
    name: str
    effect: float | None = None


class Usage(msgspec.Struct, omit_defaults=True):
    """The work that a decision took. `computed_tokens` leaves out the input tokens that were reused."""

    input_tokens: int
    computed_tokens: int
    encoded_frames: int = 0


class Latency(msgspec.Struct, kw_only=True, omit_defaults=True):
    """How long a decision took, in milliseconds, and how many events shared its batch."""

    queue_ms: float
    compute_ms: float
    total_ms: float
    end_to_end_ms: float | None = None
    batch_events: int


class Decision(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The result for one record. It has `answers` only if its `status` is `ok`.

    `time` is the event's. `triggers` has those that it fired or cleared, and `fields` what the task carries over.
    `facts_cut_short` names the facts that needed more than the key's history holds. With a mask, `kind` is a digest of
    the masked state. `snapshot` is a JPEG, which only a trigger's own message has.
    """

    schema: Literal[1]
    id: str
    key: str | None
    time: str | None = None
    status: Literal["ok", "skipped", "error"]
    reason: str | None = None
    error: Failure | None = None
    task: str
    task_version: int
    fingerprint: str
    answers: dict[str, Answer] | None = None
    kind: str | None = None
    triggers: dict[str, Change] | None = None
    reasons: list[Reason] | None = None
    fields: dict[str, Any] | None = None
    facts: FactValues | None = None
    facts_cut_short: list[str] | None = None
    truncated: bool = False
    window: WindowRange | None = None
    frame: FrameFacts | None = None
    source: Source
    usage: Usage
    latency: Latency
    snapshot: bytes | None = None
