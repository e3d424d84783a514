"""A task's questions, made ready for one engine: windows in, answers out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import fsum, isfinite
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec.structs import replace

from riparian.engine import knockout, readout
from riparian.engine.cache import common_length
from riparian.engine.engine import Engine, Request, Result
from riparian.engine.fitted import Readout
from riparian.engine.forest import Branches
from riparian.engine.prompts import NONE_OPTION, Branch, Prompt
from riparian.engine.prompts.startlux import StartLuxPrompt
from riparian.engine.tokenizer import Tokens
from riparian.kernels.elementary import exp, log_softmax, softmax
from riparian.kernels.protocol import Floats, Linear
from riparian.kernels.resize import Pixels
from riparian.schemas.decision import Answer, Usage
from riparian.schemas.errors import RiparianError

_EMPTY_STATES = ("N/A", "(none)", "...")
_GROUP_TOKENS = 1024  # a group's branches hold their pages all at once
_NO_BRANCHES = Branches([])

Scores: TypeAlias = dict[str, list[float]]  # by question, each option's log-probability, and last that of none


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
    sequence: Tokens  # from the trunk to it
    columns: list[int]  # of that tap's head, one for each way on
    takers: list[list[int]]  # the options that go each way


@dataclass(frozen=True, slots=True)
class _Group:
    """Questions that hang from the same trunk."""

    sees_window: bool
    branches: Branches
    forks: list[tuple[int, _Fork]]  # each with its read


def _group(prompt: Prompt, forks: list[_Fork]) -> _Group:
    branches = Branches(fork.sequence for fork in forks)
    reads = [(branches.read_of[fork.sequence], fork) for fork in forks]
    return _Group(prompt.branches[forks[0].question].sees_window, branches, reads)


class Questionnaire:
    def __init__(self, prompt: Prompt, engine: Engine, readouts: Mapping[str, Readout]) -> None:
        self._prompt = prompt
        self.engine = engine
        self._readouts = readouts
        self._worded = [name for name in prompt.branches if name not in readouts or readouts[name].head is None]
        self._none_checked = prompt.none_checked.intersection(self._worded)
        self._wide = [name for name in self._worded if len(prompt.rounds(name)) > 1]
        self._questions = {name: readout.answerer(question) for name, question in prompt.task.questions.items()}
        self._forks = self._lay_out_heads()
        self._groups = [_group(prompt, forks) for forks in self._grouped_forks()]
        self.branch_tokens = sum(group.branches.size for group in self._groups)
        self._rounds = [branch for name in prompt.branches for branch in prompt.rounds(name)]
        self._fixed_tokens = sum(len(prompt.root.tokens) + len(branch.segment.tokens) for branch in self._rounds)
        self._window_rounds = sum(branch.sees_window for branch in self._rounds)
        self._biases = {name: one.bias.tolist() for name, one in readouts.items()}

    def _lay_out_heads(self) -> dict[str, list[_Fork]]:
        """One matrix for each tap: the rows of the options' tokens, and the fitted heads. Returns how each is read."""
        prompt, model, last = self._prompt, self.engine.model, len(self.engine.model.taps) - 1
        self._columns: dict[int, int] = {}  # by token
        found = {name: [f for one in prompt.rounds(name) for f in self._forks_of(name, one)] for name in self._worded}
        if self._wide and isinstance(prompt, StartLuxPrompt):  # a final round may have more letters than any group
            self._columns_of(letter for (letter,) in prompt.letters)
        self._rows = rows = {last: list(model.output_rows(list(self._columns)))} if self._columns else {}
        for name, one in self._readouts.items():
            if one.head is not None:
                own, options = rows.setdefault(tap := model.taps.index(one.layer), []), range(len(one.head))
                sequence = prompt.branches[name].segment.tokens
                found[name] = [_Fork(name, tap, sequence, [len(own) + k for k in options], [[k] for k in options])]
                own.extend(one.head)
        return found

    @cached_property
    def _heads(self) -> dict[int, Linear]:
        """By tap. Like the priors they wait for their first use, so that making a questionnaire needs no engine."""
        load = self.engine.model.ops.load_head
        return {tap: load(np.array(rows, np.float32), is_lasting=False) for tap, rows in self._rows.items()}

    def _columns_of(self, tokens: Iterable[int]) -> list[int]:
        return [self._columns.setdefault(token, len(self._columns)) for token in tokens]

    def _forks_of(self, name: str, branch: Branch) -> Iterator[_Fork]:
        options = self._prompt.branches[name].options
        numbers = {NONE_OPTION: len(options)} | {option: number for number, option in enumerate(options)}
        own, last = [numbers[option] for option in branch.options], len(self.engine.model.taps) - 1
        for prefix, ways in readout.forks(list(branch.options.values())).items():
            takers = [[own[index] for index in some] for some in ways.values()]
            yield _Fork(name, last, branch.segment.tokens + prefix, self._columns_of(ways), takers)

    def _grouped_forks(self) -> Iterator[list[_Fork]]:
        for sees_window in (True, False):
            forks: list[_Fork] = []
            size = 0
            for name, branch in self._prompt.branches.items():
                if branch.sees_window == sees_window and self._forks[name]:  # a single option needs no model
                    own = Branches(fork.sequence for fork in self._forks[name]).size
                    if forks and size + own > _GROUP_TOKENS:
                        yield forks
                        forks, size = [], 0
                    forks += self._forks[name]
                    size += own
            if forks:
                yield forks

    @cached_property
    def priors(self) -> Scores:
        """Each option's mean log-probability when there is nothing to judge."""
        if self._prompt.task.prior == "none":
            return {}
        empty = [self._alone(state) for state in _EMPTY_STATES]
        runs = [scores for scores, _ in _scores(empty) if scores is not None]
        if len(runs) < len(empty):
            raise RiparianError(f"model {self._prompt.task.model.path}: its output is not finite")
        return {
            name: [fsum(option) / len(runs) for option in zip(*(run[name] for run in runs), strict=True)]
            for name in self._worded
        }

    def _alone(self, state: str, pixels: Pixels | None = None) -> Asked:
        return Asked(self, [self._prompt.event(state, pixels)[0].tokens])

    def warm_up(self) -> None:
        """Runs every kernel once, so that the first event waits for no compiler and no page of weights."""
        ask([self._alone(_EMPTY_STATES[-1], np.zeros((1, 1, 3), np.uint8) if self._prompt.frames else None)])

    def prefill(self, asked: Asked, tokens: int, so_far: Usage) -> bool:
        """Computes `tokens` more of a trunk that lacks more than that, and counts them. Returns whether it did."""
        engine, trunk = self.engine, self._request(asked, self._groups[0]).trunk if self._groups else ()
        # If the cache can't keep it, or has kept losing it, it must be computed in one go.
        if not engine.can_keep(trunk) or so_far.computed_tokens >= len(trunk):
            return False
        with engine.in_use():
            end = engine.cached(trunk) + tokens
            if end >= len(trunk) - self._prompt.unsettled:
                return False
            _, (result,) = engine.run([Request(trunk[:end], _NO_BRANCHES, root=len(self._prompt.root.tokens), end=end)])
        so_far.computed_tokens += result.computed
        so_far.encoded_frames += result.encoded
        return True

    def usage(self, asked: Asked, results: list[Result]) -> Usage:
        earlier, newest = sum(map(len, asked.events[:-1])), len(self._prompt.close(asked.events[-1]))
        tokens = self._fixed_tokens + len(self._rounds) * newest + self._window_rounds * earlier
        return Usage(tokens, sum(result.computed for result in results), sum(result.encoded for result in results))

    def answers(self, scores: Scores) -> dict[str, Answer]:
        nones = {name: exp(scores[name].pop()) for name in self._none_checked}
        for name, prior in self.priors.items():
            scores[name] = [score - expected for score, expected in zip(scores[name], prior, strict=False)]
        for name, bias in self._biases.items():
            scale = self._readouts[name].scale
            scores[name] = [scale * score + shift for score, shift in zip(scores[name], bias, strict=True)]
        answers = {name: answer(softmax(scores[name])) for name, answer in self._questions.items()}
        return answers | {name: replace(answers[name], none_probability=none) for name, none in nones.items()}

    def _request(self, asked: Asked, group: _Group) -> Request:
        (_, events, next_start), prompt = asked, self._prompt
        root, closed = len(prompt.root.tokens), prompt.close(events[-1])
        trunk = prompt.beginning([*events[:-1], closed] if group.sees_window else [closed])
        if not (group.sees_window and prompt.task.window):
            return Request(trunk, group.branches, root=root)
        # Filling the next window an event at a time spreads the cost of the hop.
        ahead = () if next_start is None else prompt.beginning(events[next_start:])
        changed = 0 if closed is events[-1] else len(closed) - common_length(closed, events[-1])
        return Request(trunk, group.branches, ahead, len(closed) + prompt.unsettled, root, len(trunk) - changed)

    def _scored(self, groups: list[_Group], logits: dict[int, Floats], results: list[Result]) -> Scores | None:
        """None if the model's arithmetic overflowed."""
        prompt, decision = self._prompt, self._prompt.config.decision
        scores = {name: [0.0] * (len(b.options) + (name in self._none_checked)) for name, b in prompt.branches.items()}
        for group, result in zip(groups, results, strict=True):
            own = slice(result.first_read, result.first_read + len(group.branches.read_of))
            rows = {tap: some[own].tolist() for tap, some in logits.items()}
            for read, (name, tap, _, columns, takers) in group.forks:
                row, score = rows[tap][read], scores[name]
                ways = [row[column] for column in columns]
                if decision and name in self._worded:
                    ways = decision.calibrated(prompt.task.questions[name].__struct_config__.tag, ways)
                for way, options in zip(log_softmax(ways), takers, strict=True):
                    for option in options:
                        score[option] += way
        return scores if isfinite(sum(map(sum, scores.values()))) else None

    def _finals(self, scores: Scores) -> list[_Group]:
        """The last round of each question whose options are more than the letters."""
        prompt, groups = self._prompt, []
        for name in self._wide:
            assert isinstance(prompt, StartLuxPrompt) and prompt.config.decision
            names = list(prompt.branches[name].options)
            heats = [list(map(names.index, one.options)) for one in prompt.rounds(name)]
            best = knockout.finalists(
                scores[name], heats, prompt.config.decision.wide_choice.keep, prompt.finalists(name)
            )
            if forks := list(self._forks_of(name, prompt.final(name, [names[option] for option in best]))):
                groups.append(_group(prompt, forks))
        return groups

    def _with_finals(self, scores: Scores, groups: list[_Group], finals: Scores) -> Scores:
        assert self._prompt.config.decision
        for _, fork in (group.forks[0] for group in groups):
            name, count = fork.question, len(self._prompt.branches[fork.question].options)
            final = {option: finals[name][option] for (option,) in fork.takers if option < count}
            listed = knockout.combined(scores[name][:count], final, self._prompt.config.decision.wide_choice.residual)
            scores[name] = listed + finals[name][count:]
        return scores


_Read: TypeAlias = tuple[Scores | None, list[Result]]


def _read(batch: Sequence[tuple[Asked, list[_Group]]]) -> list[_Read]:
    engine = batch[0][0].questionnaire.engine
    requests, ops = (
        [one.questionnaire._request(one, group) for one, groups in batch for group in groups],
        engine.model.ops,
    )
    with engine.in_use():
        hidden, results = engine.run(requests)
        logits = {
            questionnaire: {tap: ops.read(ops.linear(hidden[tap], head)) for tap, head in questionnaire._heads.items()}
            for questionnaire in {asked.questionnaire for asked, _ in batch}
        }
    remaining, reads = iter(results), []
    for (questionnaire, *_), groups in batch:
        own = list(islice(remaining, len(groups)))
        reads.append((questionnaire._scored(groups, logits[questionnaire], own), own))
    return reads


def _scores(batch: Sequence[Asked]) -> list[_Read]:
    reads = _read([(asked, asked.questionnaire._groups) for asked in batch])
    finals = {
        index: (asked, groups)
        for index, (asked, (scores, _)) in enumerate(zip(batch, reads, strict=True))
        if scores and (groups := asked.questionnaire._finals(scores))
    }
    if finals:
        for (index, (asked, groups)), (last, more) in zip(finals.items(), _read([*finals.values()]), strict=True):
            scores, results = reads[index]
            reads[index] = scores and last and asked.questionnaire._with_finals(scores, groups, last), results + more
    return reads


def ask(batch: Sequence[Asked]) -> list[Verdict]:
    """In one forest. The questionnaires may differ, but not their engine."""
    return [
        Verdict(
            None if scores is None else asked.questionnaire.answers(scores), asked.questionnaire.usage(asked, results)
        )
        for asked, (scores, results) in zip(batch, _scores(batch), strict=True)
    ]
