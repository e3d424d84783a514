"""A task's questions, made ready for one engine: windows in, answers out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import fsum, isfinite
from typing import NamedTuple

from riparian.engine import readout
from riparian.engine.engine import Engine, Request, Result
from riparian.engine.forest import Branches
from riparian.engine.prompt import Prompt
from riparian.engine.tokenizer import Tokens
from riparian.kernels.elementary import log_softmax, softmax
from riparian.schemas.decision import Answer, Usage
from riparian.schemas.errors import RiparianError

_EMPTY_STATES = ("N/A", "(none)", "...")
_GROUP_TOKENS = 1024  # a group's branches hold their pages all at once


class Evidence(NamedTuple):
    """A window's events, oldest first. From `next_start` on they also begin the key's next window."""

    events: Sequence[Tokens]
    next_start: int | None = None


class Verdict(NamedTuple):
    answers: dict[str, Answer] | None  # None if the model's arithmetic overflowed
    usage: Usage


class _Fork(NamedTuple):
    question: str
    read: int
    columns: list[int]  # of the head, one for each way on
    takers: list[list[int]]  # the options that go each way


@dataclass(frozen=True, slots=True)
class _Group:
    """Questions that hang from the same trunk."""

    sees_window: bool
    branches: Branches
    forks: list[_Fork]


class Questionnaire:
    def __init__(self, prompt: Prompt, engine: Engine) -> None:
        self._prompt = prompt
        self._engine = engine
        self._questions = {name: readout.answerer(question) for name, question in prompt.task.questions.items()}
        self._forks = {name: readout.forks(list(branch.options.values())) for name, branch in prompt.branches.items()}
        candidates = sorted({token for forks in self._forks.values() for ways in forks.values() for token in ways})
        self._head = engine.model.head(candidates or [0])
        self._columns = {token: column for column, token in enumerate(candidates)}
        self._groups = [self._group(names) for names in self._grouped_names()]
        self.branch_tokens = sum(group.branches.size for group in self._groups)
        self._fixed_tokens = sum(len(prompt.root.tokens) + len(b.segment.tokens) for b in prompt.branches.values())
        self._window_questions = sum(branch.sees_window for branch in prompt.branches.values())
        self._priors = self._content_free_priors() if prompt.task.prior == "content-free" else {}

    def _sequences(self, name: str) -> list[Tokens]:
        return [self._prompt.branches[name].segment.tokens + prefix for prefix in self._forks[name]]

    def _grouped_names(self) -> Iterator[list[str]]:
        for sees_window in (True, False):
            names: list[str] = []
            size = 0
            for name, branch in self._prompt.branches.items():
                if branch.sees_window == sees_window and self._forks[name]:  # a single option needs no model
                    own = Branches(self._sequences(name)).size
                    if names and size + own > _GROUP_TOKENS:
                        yield names
                        names, size = [], 0
                    names.append(name)
                    size += own
            if names:
                yield names

    def _group(self, names: list[str]) -> _Group:
        branches = Branches(sequence for name in names for sequence in self._sequences(name))
        forks = [
            _Fork(name, branches.read_of[sequence], [self._columns[token] for token in ways], list(ways.values()))
            for name in names
            for sequence, ways in zip(self._sequences(name), self._forks[name].values(), strict=True)
        ]
        return _Group(self._prompt.branches[names[0]].sees_window, branches, forks)

    def _content_free_priors(self) -> dict[str, list[float]]:
        """Each option's mean log-probability when there is nothing to judge."""
        empty = [Evidence([self._prompt.event(state)[0].tokens]) for state in _EMPTY_STATES]
        runs = [scores for scores, _ in self._score(empty) if scores is not None]
        if len(runs) < len(empty):
            raise RiparianError(f"model {self._prompt.task.model.path}: its output is not finite")
        return {
            name: [fsum(option) / len(runs) for option in zip(*(run[name] for run in runs), strict=True)]
            for name in self._questions
        }

    def ask(self, batch: Sequence[Evidence]) -> list[Verdict]:
        return [
            Verdict(None if scores is None else self._answers(scores), self._usage(evidence, results))
            for evidence, (scores, results) in zip(batch, self._score(batch), strict=True)
        ]

    def _usage(self, evidence: Evidence, results: list[Result]) -> Usage:
        window, newest = sum(map(len, evidence.events)), len(evidence.events[-1])
        tokens = self._fixed_tokens + len(self._questions) * newest + self._window_questions * (window - newest)
        return Usage(tokens, sum(result.computed for result in results), sum(result.encoded for result in results))

    def _answers(self, scores: dict[str, list[float]]) -> dict[str, Answer]:
        for name, prior in self._priors.items():
            scores[name] = [score - expected for score, expected in zip(scores[name], prior, strict=True)]
        return {name: answer(softmax(scores[name])) for name, answer in self._questions.items()}

    def _requests(self, evidence: Evidence) -> Iterator[Request]:
        events, next_start = evidence
        trunk = self._prompt.trunk
        for group in self._groups:
            if group.sees_window:
                # Filling the next window an event at a time spreads the cost of the hop.
                ahead = () if next_start is None else trunk(events[next_start:])
                yield Request(trunk(events), group.branches, ahead, fresh=len(events[-1]))
            else:
                yield Request(trunk(events[-1:]), group.branches)

    def _score(self, batch: Sequence[Evidence]) -> Iterator[tuple[dict[str, list[float]] | None, list[Result]]]:
        """For each window: the log-probability of every option, and what it cost."""
        hidden, results = self._engine.run([request for evidence in batch for request in self._requests(evidence)])
        ops = self._engine.model.ops
        logits: list[list[float]] = ops.read(ops.linear(hidden, self._head)).tolist()
        for index in range(len(batch)):
            own = results[index * len(self._groups) : (index + 1) * len(self._groups)]
            scores = {name: [0.0] * len(branch.options) for name, branch in self._prompt.branches.items()}
            for group, result in zip(self._groups, own, strict=True):
                for name, read, columns, takers in group.forks:
                    row, score = logits[result.first_read + read], scores[name]
                    for way, options in zip(log_softmax([row[column] for column in columns]), takers, strict=True):
                        for option in options:
                            score[option] += way
            finite = isfinite(sum(map(sum, scores.values())))
            yield scores if finite else None, own
