"""A task's questions, made ready for one engine: windows in, answers out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from math import fsum, isfinite
from typing import NamedTuple, TypeAlias

import numpy as np

from riparian.engine import readout
from riparian.engine.cache import pages_for
from riparian.engine.engine import Engine, Request, Result
from riparian.engine.fitted import Readout
from riparian.engine.forest import Branches
from riparian.engine.prompt import Prompt
from riparian.engine.tokenizer import Tokens
from riparian.kernels.elementary import log_softmax, softmax
from riparian.kernels.protocol import Floats, Tensor
from riparian.kernels.resize import Pixels
from riparian.schemas.decision import Answer, Usage
from riparian.schemas.errors import RiparianError

_EMPTY_STATES = ("N/A", "(none)", "...")
_GROUP_TOKENS = 1024  # a group's branches hold their pages all at once
_NO_BRANCHES = Branches([])

Scores: TypeAlias = dict[str, list[float]]  # by question, each option's log-probability


class Asked(NamedTuple):
    """A window's events, oldest first. From `next_start` on they also begin the key's next window."""

    questionnaire: "Questionnaire"
    events: Sequence[Tokens]
    next_start: int | None = None


class Verdict(NamedTuple):
    answers: dict[str, Answer] | None  # None if the model's arithmetic overflowed
    usage: Usage


class _Fork(NamedTuple):
    question: str
    tap: int  # among the model's
    read: int
    columns: list[int]  # of that tap's head, one for each way on
    takers: list[list[int]]  # the options that go each way


@dataclass(frozen=True, slots=True)
class _Group:
    """Questions that hang from the same trunk."""

    sees_window: bool
    branches: Branches
    forks: list[_Fork]


class Questionnaire:
    def __init__(self, prompt: Prompt, engine: Engine, readouts: Mapping[str, Readout]) -> None:
        self._prompt = prompt
        self.engine = engine
        self._readouts = readouts
        self._questions = {name: readout.answerer(question) for name, question in prompt.task.questions.items()}
        self._ways = self._load_heads()
        self._groups = [self._group(names) for names in self._grouped_names()]
        self.branch_tokens = sum(group.branches.size for group in self._groups)
        self._fixed_tokens = sum(len(prompt.root.tokens) + len(b.segment.tokens) for b in prompt.branches.values())
        self._window_questions = sum(branch.sees_window for branch in prompt.branches.values())
        self._biases = {name: one.bias.tolist() for name, one in readouts.items()}
        self._priors = self._content_free_priors() if prompt.task.prior == "content-free" else {}

    def _load_heads(self) -> dict[str, dict[Tokens, _Fork]]:
        """One matrix for each tap: the rows of the options' tokens, and the fitted heads. Returns how each is read."""
        model, last = self.engine.model, len(self.engine.model.taps) - 1
        heads = {name: one for name, one in self._readouts.items() if one.head is not None}
        tries = {
            name: readout.forks(list(b.options.values()))
            for name, b in self._prompt.branches.items()
            if name not in heads
        }
        candidates = sorted({token for forks in tries.values() for ways in forks.values() for token in ways})
        columns = {token: column for column, token in enumerate(candidates)}
        rows = {last: list(model.output_rows(candidates))} if candidates else {}
        found = {
            name: {
                prefix: _Fork(name, last, 0, [columns[t] for t in ways], [*ways.values()])
                for prefix, ways in forks.items()
            }
            for name, forks in tries.items()
        }
        for name, one in heads.items():
            assert one.head is not None
            own, options = rows.setdefault(tap := model.taps.index(one.layer), []), range(len(one.head))
            found[name] = {(): _Fork(name, tap, 0, [len(own) + k for k in options], [[k] for k in options])}
            own.extend(one.head)
        with self.engine.in_use():
            self._heads = {tap: model.ops.load_head(np.array(some, np.float32)) for tap, some in rows.items()}
        return found

    def _sequences(self, name: str) -> list[Tokens]:
        return [self._prompt.branches[name].segment.tokens + prefix for prefix in self._ways[name]]

    def _grouped_names(self) -> Iterator[list[str]]:
        for sees_window in (True, False):
            names: list[str] = []
            size = 0
            for name, branch in self._prompt.branches.items():
                if branch.sees_window == sees_window and self._ways[name]:  # a single option needs no model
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
            fork._replace(read=branches.read_of[sequence])
            for name in names
            for sequence, fork in zip(self._sequences(name), self._ways[name].values(), strict=True)
        ]
        return _Group(self._prompt.branches[names[0]].sees_window, branches, forks)

    def _content_free_priors(self) -> Scores:
        """Each option's mean log-probability when there is nothing to judge."""
        empty = [self._alone(state) for state in _EMPTY_STATES]
        runs = [scores for scores, _ in _scores(empty) if scores is not None]
        if len(runs) < len(empty):
            raise RiparianError(f"model {self._prompt.task.model.path}: its output is not finite")
        return {
            name: [fsum(option) / len(runs) for option in zip(*(run[name] for run in runs), strict=True)]
            for name in self._questions
            if name not in self._readouts or self._readouts[name].head is None
        }

    def _alone(self, state: str, pixels: Pixels | None = None) -> Asked:
        return Asked(self, [self._prompt.event(state, pixels)[0].tokens])

    def probe(self) -> None:
        """Raises if the engine can't judge even an empty event."""
        ask([self._alone(_EMPTY_STATES[-1])])

    def warm_up(self) -> None:
        """Runs every kernel once, so that the first event waits for no compiler and no page of weights."""
        vision = self._prompt.config.vision
        ask([self._alone(_EMPTY_STATES[-1], np.zeros((*vision.size, 3), np.uint8) if vision else None)])

    def prefill(self, asked: Asked, tokens: int, so_far: Usage) -> bool:
        """Computes `tokens` more of a trunk that lacks more than that, and counts them. Returns whether it did."""
        engine, trunk = self.engine, next((request.trunk for request in self.requests(asked)), ())
        # If the cache can't keep it, or has kept losing it, it must be computed in one go.
        if 2 * pages_for(len(trunk)) > engine.budget or so_far.computed_tokens >= len(trunk):
            return False
        with engine.in_use():
            end = len(engine.cache.match(trunk).path) + tokens
            if end >= len(trunk):
                return False
            _, (result,) = engine.run([Request(trunk[:end], _NO_BRANCHES)])
        so_far.computed_tokens += result.computed
        so_far.encoded_frames += result.encoded
        return True

    def usage(self, asked: Asked, results: list[Result]) -> Usage:
        window, newest = sum(map(len, asked.events)), len(asked.events[-1])
        tokens = self._fixed_tokens + len(self._questions) * newest + self._window_questions * (window - newest)
        return Usage(tokens, sum(result.computed for result in results), sum(result.encoded for result in results))

    def answers(self, scores: Scores) -> dict[str, Answer]:
        for name, prior in self._priors.items():
            scores[name] = [score - expected for score, expected in zip(scores[name], prior, strict=True)]
        for name, bias in self._biases.items():
            scale = self._readouts[name].scale
            scores[name] = [scale * score + shift for score, shift in zip(scores[name], bias, strict=True)]
        return {name: answer(softmax(scores[name])) for name, answer in self._questions.items()}

    def requests(self, asked: Asked) -> Iterator[Request]:
        _, events, next_start = asked
        trunk = self._prompt.trunk
        for group in self._groups:
            if group.sees_window:
                # Filling the next window an event at a time spreads the cost of the hop.
                ahead = () if next_start is None else trunk(events[next_start:])
                yield Request(trunk(events), group.branches, ahead, fresh=len(events[-1]))
            else:
                yield Request(trunk(events[-1:]), group.branches)

    def logits(self, hidden: list[Tensor]) -> dict[int, Floats]:
        ops = self.engine.model.ops
        return {tap: ops.read(ops.linear(hidden[tap], head)) for tap, head in self._heads.items()}

    def scores(self, logits: dict[int, Floats], results: list[Result]) -> Scores | None:
        """None if the model's arithmetic overflowed."""
        scores = {name: [0.0] * len(branch.options) for name, branch in self._prompt.branches.items()}
        for group, result in zip(self._groups, results, strict=True):
            own = slice(result.first_read, result.first_read + len(group.branches.read_of))
            rows = {tap: some[own].tolist() for tap, some in logits.items()}
            for name, tap, read, columns, takers in group.forks:
                row, score = rows[tap][read], scores[name]
                for way, options in zip(log_softmax([row[column] for column in columns]), takers, strict=True):
                    for option in options:
                        score[option] += way
        return scores if isfinite(sum(map(sum, scores.values()))) else None


def _scores(batch: Sequence[Asked]) -> Iterator[tuple[Scores | None, list[Result]]]:
    engine = batch[0].questionnaire.engine
    requests = [list(asked.questionnaire.requests(asked)) for asked in batch]
    with engine.in_use():
        hidden, results = engine.run(list(chain(*requests)))
        logits = {one: one.logits(hidden) for one in {asked.questionnaire for asked in batch}}
    remaining = iter(results)
    for (questionnaire, *_), some in zip(batch, requests, strict=True):
        own = list(islice(remaining, len(some)))
        yield questionnaire.scores(logits[questionnaire], own), own


def ask(batch: Sequence[Asked]) -> list[Verdict]:
    """In one forest. The questionnaires may differ, but not their engine."""
    return [
        Verdict(
            None if scores is None else asked.questionnaire.answers(scores), asked.questionnaire.usage(asked, results)
        )
        for asked, (scores, results) in zip(batch, _scores(batch), strict=True)
    ]
