"""Says where in a forest a task's questions are read, and turns the logits there into log-probabilities.

A question's options form a trie of their tokens. Each fork takes a softmax over its own tokens alone, and an option's
probability is the product along its path. That sums to 1 without the rest of the vocabulary.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple, TypeAlias

import numpy as np
from cachetools import LRUCache

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.runtime.batch import Result
from riparian.engine.runtime.engine import Engine, Head
from riparian.engine.runtime.forest import Branches
from riparian.engine.scoring.decoder_prompt import Branch, DecoderPrompt
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.scorer import Scores
from riparian.kernels.elementary import log_softmax
from riparian.kernels.protocol import Floats

_GROUP_TOKENS = 1024  # This limits a group, because all its branches hold their pages at once.
_REMEMBERED_SUBSETS = 256

Calibrate: TypeAlias = Callable[[str, list[float]], list[float]]  # It takes a question's name and its tokens' logits.


class Fork(NamedTuple):
    """A node of the options' trie that has several children."""

    question: str
    layer: int  # The hidden state is read after this layer.
    sequence: TokenIds  # the tokens from the end of the trunk to this fork
    columns: list[int]  # the column of that layer's head for each child
    takers: list[list[int]]  # the options under each child


@dataclass(frozen=True, slots=True)
class ForkGroup:
    """Forks that hang from the same trunk, and so make one request."""

    sees_window: bool
    branches: Branches
    forks: list[tuple[int, Fork]]  # Each fork comes with the index of its read among the branches' reads.


def trie_forks(options: Sequence[TokenIds]) -> dict[TokenIds, dict[int, list[int]]]:
    """Returns each prefix after which options diverge, with the next tokens and the options that take each."""
    trie: dict[TokenIds, dict[int, list[int]]] = {}
    for option, tokens in enumerate(options):
        for length, token in enumerate(tokens):
            trie.setdefault(tokens[:length], {}).setdefault(token, []).append(option)
    return {prefix: ways for prefix, ways in trie.items() if len(ways) > 1}


class Reads:
    """The reads of one task. A question with a fitted head has one read, and any other has one at each fork."""

    def __init__(
        self,
        prompt: DecoderPrompt,
        engine: Engine,
        readouts: Mapping[str, Readout],
        extra_options: Mapping[str, str] = {},
        extra_tokens: Iterable[int] = (),
        calibrate: Calibrate | None = None,
    ) -> None:
        """`extra_options` are scored after a question's own. `extra_tokens` may be read by groups made later."""
        self._prompt = prompt
        self._calibrate = calibrate
        self._last_layer = engine.read_layers[-1]
        self.by_tokens = {name for name in prompt.branches if name not in readouts or readouts[name].head is None}
        self._options = {name: list(branch.options) for name, branch in prompt.branches.items()}
        for name in self.by_tokens.intersection(extra_options):
            self._options[name].append(extra_options[name])

        self._token_columns: dict[int, int] = {}
        self._forks = forks = {
            name: [fork for branch in prompt.rounds(name) for fork in self._token_forks(name, branch)]
            for name in prompt.branches
            if name in self.by_tokens
        }
        self._columns_of(extra_tokens)

        # Each layer that is read gets one matrix, with the rows of the options' tokens and then the fitted heads.
        rows: defaultdict[int, list[Floats]] = defaultdict(list)
        if self._token_columns:
            rows[self._last_layer].extend(engine.output_rows(list(self._token_columns)))
        for name, readout in readouts.items():
            if readout.head is not None and readout.layer is not None:
                first_column = len(rows[readout.layer])
                options = range(len(readout.head))
                columns = [first_column + option for option in options]
                sequence = prompt.branches[name].segment.tokens
                forks[name] = [Fork(name, readout.layer, sequence, columns, [[option] for option in options])]
                rows[readout.layer].extend(readout.head)
        self.heads = [Head(layer, np.array(own_rows, np.float32)) for layer, own_rows in rows.items()]
        self.groups = self._groups_of(prompt.branches)
        self._groups_by_questions: LRUCache[frozenset[str], list[ForkGroup]] = LRUCache(_REMEMBERED_SUBSETS)

    def groups_for(self, questions: frozenset[str] | None) -> list[ForkGroup]:
        """Returns the groups that read some of the questions, or all of them."""
        if questions is None:
            return self.groups
        if questions not in self._groups_by_questions:
            self._groups_by_questions[questions] = self._groups_of(questions)
        return self._groups_by_questions[questions]

    def group_for(self, question: str, branch: Branch) -> ForkGroup | None:
        """Returns a group that reads one more branch of a question, or None if that has a single option."""
        forks = list(self._token_forks(question, branch))
        return self._group(forks) if forks else None

    def scores(self, groups: list[ForkGroup], logits: Mapping[Head, Floats], results: list[Result]) -> Scores | None:
        """Returns each option's log-probability, or None if the model's arithmetic overflowed."""
        scores = {name: [0.0] * len(options) for name, options in self._options.items()}
        for group, result in zip(groups, results, strict=True):
            own_reads = slice(result.first_read, result.first_read + len(group.branches.read_of))
            rows = {head.layer: logits[head][own_reads].tolist() for head in self.heads}
            for read, (question, layer, _, columns, takers) in group.forks:
                row = rows[layer][read]
                ways = [row[column] for column in columns]
                if self._calibrate is not None and question in self.by_tokens:
                    ways = self._calibrate(question, ways)
                option_scores = scores[question]
                for log_probability, options in zip(log_softmax(ways), takers, strict=True):
                    for option in options:
                        option_scores[option] += log_probability
        return scores if isfinite(sum(map(sum, scores.values()))) else None

    def _columns_of(self, tokens: Iterable[int]) -> list[int]:
        return [self._token_columns.setdefault(token, len(self._token_columns)) for token in tokens]

    def _token_forks(self, question: str, branch: Branch) -> Iterator[Fork]:
        numbers = [self._options[question].index(option) for option in branch.options]
        for prefix, ways in trie_forks(list(branch.options.values())).items():
            takers = [[numbers[index] for index in indexes] for indexes in ways.values()]
            yield Fork(question, self._last_layer, branch.segment.tokens + prefix, self._columns_of(ways), takers)

    def _groups_of(self, questions: Collection[str]) -> list[ForkGroup]:
        return [self._group(forks) for forks in self._packed(questions)]

    def _packed(self, questions: Collection[str]) -> Iterator[list[Fork]]:
        """Packs whole questions into groups of about _GROUP_TOKENS, by whether they see the window."""
        for sees_window in (True, False):
            packed: list[Fork] = []
            size = 0
            for question, branch in self._prompt.branches.items():
                forks = self._forks[question]  # there are none for a single option, which needs no model
                if question not in questions or branch.sees_window != sees_window or not forks:
                    continue
                own_size = Branches(fork.sequence for fork in forks).size
                if packed and size + own_size > _GROUP_TOKENS:
                    yield packed
                    packed = []
                    size = 0
                packed += forks
                size += own_size
            if packed:
                yield packed

    def _group(self, forks: list[Fork]) -> ForkGroup:
        branches = Branches(fork.sequence for fork in forks)
        sees_window = self._prompt.branches[forks[0].question].sees_window
        return ForkGroup(sees_window, branches, [(branches.read_of[fork.sequence], fork) for fork in forks])
