"""The tables of a task that say what follows from its answers: [triggers] and [output]. Neither changes an answer."""

import math
from typing import Literal

import msgspec

from riparian.schemas.durations import duration_ms
from riparian.schemas.facts import Fact
from riparian.schemas.questions import Noul, Question, label_names
from riparian.schemas.spelling import unknown_word
from riparian.schemas.table import Count, Name, Target, TomlTable

Change = Literal["fired", "cleared"]

_BETWEEN_FALSE_AND_TRUE = 0.5
_LARGEST_BURST = 1000  # A key's state has a time for each event of a burst.


class Trigger(TomlTable, frozen=True, kw_only=True):
    """A threshold on the probability of one option, or on a `fact`.

    A noul's `option` defaults to yes, and a choice's may be (none). A fact that is true or false needs no `above`.
    It fires once `after` events of a key are `above`: in a row, or `within` a duration. Without `clear_below`, it also
    fires on each further such event. With `clear_below`, it stays on for that key until the events have been under that
    value for `clear_after`, which is a number of events in a row or a duration. It doesn't fire during a key's
    `warm_up`. On Kafka, the decisions that fire or clear it also go to `topic`, with a `snapshot` of their frame.
    With a `precision` or a `recall`, each fit sets `above` for that target.
    """

    question: Name | None = None
    fact: Name | None = None
    option: Name | None = None
    above: float | None = None
    after: Count = 1
    within: str | None = None
    warm_up: str | None = None
    clear_below: float | None = None
    clear_after: Count | str = 1
    topic: Name | None = None
    precision: Target | None = None
    recall: Target | None = None
    reasons: bool = False
    snapshot: bool = False

    def __post_init__(self) -> None:
        if (self.question is None) == (self.fact is None):
            raise ValueError('give either "question" or "fact"')
        if self.fact is None:
            self._check_probabilities()
        elif (self.option, self.precision, self.recall) != (None, None, None):
            raise ValueError("option, precision and recall are for a question, and not for a fact")
        if not all(map(math.isfinite, (self.threshold, self.clear_below or 0))):
            raise ValueError("above and clear_below must be finite numbers")
        if self.clear_below is None:
            if self.clear_after != 1:
                raise ValueError("clear_after needs clear_below")
        elif self.clear_below > self.threshold:
            raise ValueError(f"clear_below is {self.clear_below}, and may be at most above, which is {self.threshold}")
        for key, duration in self.durations.items():
            duration_ms(duration, key)
        if self.within is not None and not 2 <= self.after <= _LARGEST_BURST:
            raise ValueError(f"within needs an after from 2 to {_LARGEST_BURST:,}, the number of events that fire it")

    def _check_probabilities(self) -> None:
        if self.above is None:
            raise ValueError('missing key "above"')
        if self.precision is not None and self.recall is not None:
            raise ValueError("one threshold can be set for a precision or for a recall, and not for both")
        if self.above == 1:
            raise ValueError("above is 1, and no probability is above that")
        if self.clear_below == 0:
            raise ValueError("clear_below is 0, and no probability is below that")
        for key, value in (("above", self.above), ("clear_below", self.clear_below or 0)):
            if not 0 <= value <= 1:
                raise ValueError(f"{key} is {value}, and a probability is between 0 and 1")

    @property
    def watched(self) -> str:
        """The name of its question or its fact."""
        return self.question or self.fact or ""

    @property
    def watched_option(self) -> str:
        """It is empty for a fact."""
        return "" if self.question is None else self.option or "yes"

    @property
    def threshold(self) -> float:
        return _BETWEEN_FALSE_AND_TRUE if self.above is None else self.above

    @property
    def durations(self) -> dict[str, str]:
        """Its keys that go by the events' times."""
        values = {"within": self.within, "warm_up": self.warm_up, "clear_after": self.clear_after}
        return {key: value for key, value in values.items() if isinstance(value, str)}

    @property
    def has_state(self) -> bool:
        """Whether it depends on a key's earlier events."""
        return self.after > 1 or self.clear_below is not None or self.warm_up is not None

    def check_against(self, questions: dict[str, Question], facts: dict[str, Fact]) -> None:
        """Raises ValueError if it names a question, an option or a fact that the task doesn't have."""
        if self.fact is not None:
            self._check_fact(facts)
            return
        if self.watched not in questions:
            raise ValueError(unknown_word("question", self.watched, questions))
        question = questions[self.watched]
        if self.option is None and not isinstance(question, Noul):
            raise ValueError(f'missing key "option". Use one of: {", ".join(question.options)}.')
        if self.watched_option not in label_names(question):
            raise ValueError(unknown_word("option", self.option, label_names(question)))

    def _check_fact(self, facts: dict[str, Fact]) -> None:
        if not facts:
            raise ValueError(f'there is no fact "{self.fact}". Define it under [facts].')
        if self.watched not in facts:
            raise ValueError(unknown_word("fact", self.watched, facts))
        if facts[self.watched].op != "is_new":
            if self.above is None:
                raise ValueError('missing key "above". For a field that is true or false, write above = 0.')
        elif not 0 <= self.threshold < 1:
            raise ValueError(f"{self.fact} is true or false, so leave above out")


class Output(TomlTable, frozen=True, kw_only=True):
    """What a decision repeats of its event: the fields in `carry`, and on Kafka the message's `headers`.

    Without `probabilities`, a choice's answer leaves those out.
    """

    carry: list[Name] | None = None
    headers: list[Name] | None = None
    probabilities: bool = True


class TriggerState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one trigger remembers of one key. It holds for as long as the trigger watches this question and option."""

    question: str  # or a fact, which has an empty option
    option: str
    is_on: bool = False
    streak: int = 0  # the number of consecutive events that count towards the next change
    since_ms: int | None = None  # the time at which that streak began, while the trigger is on
    alarm_ms: tuple[int, ...] = ()  # the two latest times of the events that fired it or kept it on, in order
    late_streak: int = 0  # the number of consecutive events that would clear it but are older than the last alarm
    late_since_ms: int | None = None
    burst_ms: tuple[int, ...] = ()  # with `within`, the times of events above the threshold, in the order they came
    first_ms: int | None = None  # during a warm-up, the earliest time of the key's events
    is_warm: bool = False


TriggerStates = dict[str, TriggerState]  # by the trigger's name; one that is off and has no streak is left out
