"""The tables of a task that say what follows from its answers: [triggers] and [output]. Neither changes an answer."""

from typing import Literal

import msgspec

from riparian.schemas.durations import duration_ms
from riparian.schemas.questions import Noul, Question, label_names
from riparian.schemas.spelling import unknown_word
from riparian.schemas.table import Count, Name, Share, Target, TomlTable

Change = Literal["fired", "cleared"]


class Trigger(TomlTable, frozen=True, kw_only=True):
    """A threshold on the probability of one option. A noul's `option` defaults to yes, and a choice's may be (none).

    It fires once `after` events of a key in a row are `above`. Without `clear_below`, it also fires on each further
    such event. With `clear_below`, it stays on for that key until the events have been under that value for
    `clear_after`, which is a number of events in a row or a duration. On Kafka, the decisions that fire or clear it
    also go to `topic`.
    With a `precision` or a `recall`, each fit sets `above` for that target.
    """

    question: Name
    option: Name | None = None
    above: Share
    after: Count = 1
    clear_below: Share | None = None
    clear_after: Count | str = 1
    topic: Name | None = None
    precision: Target | None = None
    recall: Target | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and self.recall is not None:
            raise ValueError("one threshold can be set for a precision or for a recall, and not for both")
        if self.above == 1:
            raise ValueError("above is 1, and no probability is above that")
        if self.clear_below is None:
            if self.clear_after != 1:
                raise ValueError("clear_after needs clear_below")
        elif self.clear_below > self.above:
            raise ValueError(f"clear_below is {self.clear_below}, and may be at most above, which is {self.above}")
        elif self.clear_below == 0:
            raise ValueError("clear_below is 0, and no probability is below that")
        if isinstance(self.clear_after, str):
            duration_ms(self.clear_after, "clear_after")

    @property
    def watched_option(self) -> str:
        return self.option or "yes"

    @property
    def has_state(self) -> bool:
        """Whether it depends on a key's earlier events."""
        return self.after > 1 or self.clear_below is not None

    def check_against(self, questions: dict[str, Question]) -> None:
        """Raises ValueError if it names a question or an option that the task doesn't have."""
        if self.question not in questions:
            raise ValueError(unknown_word("question", self.question, questions))
        question = questions[self.question]
        if self.option is None and not isinstance(question, Noul):
            raise ValueError(f'missing key "option". Use one of: {", ".join(question.options)}.')
        if self.watched_option not in label_names(question):
            raise ValueError(unknown_word("option", self.option, label_names(question)))


class Output(TomlTable, frozen=True, kw_only=True):
    """What a decision repeats of its event: the fields in `carry`, and on Kafka the message's `headers`.

    Without `probabilities`, a choice's answer leaves those out.
    """

    carry: list[Name] | None = None
    headers: list[Name] | None = None
    probabilities: bool = True


class TriggerState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one trigger remembers of one key. It holds for as long as the trigger watches this question and option."""

    question: str
    option: str
    is_on: bool = False
    streak: int = 0  # the number of consecutive events that count towards the next change
    since_ms: int | None = None  # the time at which that streak began, while the trigger is on
    alarm_ms: tuple[int, ...] = ()  # the two latest times of the events that fired it or kept it on, in order
    late_streak: int = 0  # the number of consecutive events that would clear it but are older than the last alarm
    late_since_ms: int | None = None


TriggerStates = dict[str, TriggerState]  # by the trigger's name; one that is off and has no streak is left out
