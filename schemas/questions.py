"""The three types of question that a task can ask, and the checks on their options."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from msgspec import Meta

from riparian.schemas.limits import MAX_LEVELS, MAX_OPTIONS, MIN_LEVELS
from riparian.schemas.table import Name, Share, Target, TomlTable

NONE = "(none)"  # stands for the answer that no option of a choice fits


class Actions(TomlTable, frozen=True, kw_only=True):
    """The thresholds that turn the probability of the likeliest option into an action.

    The action is `act` from the probability `act` up, `review` from `review` up, and `abstain` below that, or if no
    option fits.
    With a `precision`, each fit sets `act` so that this share of the `act` answers is right.
    """

    act: Share
    review: Share = 0.0
    precision: Target | None = None

    def __post_init__(self) -> None:
        if self.review > self.act:
            raise ValueError("review is above act")


class _Question(TomlTable, frozen=True, kw_only=True):
    """The keys that every type of question has."""

    instructions: Name
    cue: str | None = None
    scope: Literal["window", "event"] = "window"
    actions: Actions | None = None


def _check_names(names: list[str], what: str) -> None:
    """Raises ValueError for a blank or repeated name. `what` is "option" or "level"."""
    for index, name in enumerate(names):
        if not name.strip():
            raise ValueError(f"{what} {index + 1} has no name")
        if name in names[:index]:
            raise ValueError(f'the {what} "{name}" is there twice')


class Choice(_Question, frozen=True, kw_only=True, tag="choice"):
    """A question whose answer is one of several options.

    `criteria` is a list of the options' names, or a table of their names and descriptions. `none_check` overrides the
    task's.
    """

    criteria: (
        Annotated[dict[str, str | None], Meta(min_length=1, max_length=MAX_OPTIONS)]
        | Annotated[list[str], Meta(min_length=1, max_length=MAX_OPTIONS)]
    )
    none_check: bool | None = None

    def __post_init__(self) -> None:
        _check_names(list(self.criteria), "option")

    def __eq__(self, other: object) -> bool:
        """Compares the options in order, which dicts don't. Prompts, letters and fitted rows all go by that order."""
        return isinstance(other, Choice) and super().__eq__(other) and list(self.options) == list(other.options)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def options(self) -> dict[str, str | None]:
        return self.criteria if isinstance(self.criteria, dict) else dict.fromkeys(self.criteria)


class NoulCriteria(TomlTable, frozen=True, kw_only=True):
    """Descriptions of what yes (`true`) and no (`false`) mean."""

    true: str | None = None
    false: str | None = None


class Noul(_Question, frozen=True, kw_only=True, tag="noul"):
    """A question whose answer is yes or no."""

    criteria: NoulCriteria = NoulCriteria()

    @property
    def options(self) -> dict[str, str | None]:
        return {"yes": self.criteria.true, "no": self.criteria.false}


class Score(_Question, frozen=True, kw_only=True, tag="score"):
    """A question whose answer is one of a few levels. `criteria` lists them, lowest first."""

    criteria: Annotated[list[str], Meta(min_length=MIN_LEVELS, max_length=MAX_LEVELS)]

    def __post_init__(self) -> None:
        _check_names(self.criteria, "level")

    @property
    def options(self) -> dict[str, str | None]:
        return dict.fromkeys(self.criteria)


Question = Choice | Noul | Score


def label_names(question: Question) -> list[str]:
    """Returns what an event can be labelled as, or a trigger can watch: the options, and after a choice's, (none)."""
    names = list(question.options)
    return [*names, NONE] if isinstance(question, Choice) and NONE not in names else names


def doubts_about(questions: Mapping[str, Question]) -> Iterator[str]:
    """Yields a warning for each option that is valid but probably a mistake."""
    for name, question in questions.items():
        first_spellings: dict[str, str] = {}
        for option in question.options:
            folded = " ".join(unicodedata.normalize("NFKC", option).casefold().split())
            first = first_spellings.setdefault(folded, option)
            if first != option:
                yield (
                    f'questions.{name}: "{first}" and "{option}" differ only by case or spaces, '
                    "so they split one answer's probability. Keep one."
                )
            elif option != option.strip():
                yield f'questions.{name}: "{option}" has spaces around it, which the model reads too. Remove them.'
