"""The protocol between the pipeline and a model: windows in, option scores out."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeAlias

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.runtime.pool import AnyEngine
from riparian.engine.scoring.prompt import Prompt
from riparian.schemas.decision import Usage

Scores: TypeAlias = dict[str, list[float]]  # It maps a question to each option's log-probability, up to a constant.


class Query(NamedTuple):
    """One window for a scorer."""

    scorer: "Scorer"
    events: Sequence[Segment]  # oldest first
    next_start: int | None = None  # from this index on, the events also begin the key's next window
    questions: frozenset[str] | None = None  # if set, the scores of the others aren't needed, and may be anything


class Scored(NamedTuple):
    scores: Scores | None  # None if the model's arithmetic overflowed
    usage: Usage
    # for each question, the probability that no option fits
    none_probabilities: Mapping[str, float] = MappingProxyType({})


class Scorer(Protocol):
    """Scores the options of one task's questions. Priors, fitted biases and actions come later, in answers.py."""

    @property
    def prompt(self) -> Prompt: ...

    @property
    def engine(self) -> AnyEngine: ...

    @property
    def question_tokens(self) -> int:
        """The number of tokens that the questions add to each event's own."""

    @property
    def takes_prior(self) -> Collection[str]:
        """The questions from whose scores a content-free prior may be subtracted."""

    @property
    def none_checked(self) -> Collection[str]:
        """The questions for which it gives a none probability."""

    @property
    def is_prepared(self) -> bool:
        """Whether `prepare_step` has nothing left to do."""

    @staticmethod
    def score(queries: Sequence[Query]) -> list[Scored]:
        """Scores windows in one batch. Their scorers may differ, but are all of this class and share one engine."""

    def describe(self) -> dict[str, str]:
        """Returns what an event costs and how much fits, as `riparian doctor` shows it."""

    def prepare(self) -> None:
        """Runs the model's one-time work now, so that the first window needn't wait for it."""

    def prepare_step(self) -> None:
        """Does one step of `prepare`, so that other tasks' events can run between the steps."""

    def prefill(self, query: Query, tokens: int, so_far: Usage) -> bool:
        """Computes `tokens` more of a window if more than that are uncached, and adds the work to `so_far`.

        Returns whether it did. This is chunked prefill: other work can run between the chunks of a long window.
        """


def score(queries: Sequence[Query]) -> list[Scored]:
    """Scores windows of any tasks, with one batch for each engine, and returns the results in the queries' order."""
    batches: defaultdict[tuple[type[Scorer], AnyEngine], list[int]] = defaultdict(list)
    for index, query in enumerate(queries):
        batches[type(query.scorer), query.scorer.engine].append(index)
    results: dict[int, Scored] = {}
    for (kind, _), indexes in batches.items():
        results.update(zip(indexes, kind.score([queries[index] for index in indexes]), strict=True))
    return [results[index] for index in range(len(queries))]
