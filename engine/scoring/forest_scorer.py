"""What all scorers of language models share: a window becomes a trunk, and its questions become branches."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from riparian.engine.runtime.batch import ForestRequest, Result
from riparian.engine.runtime.cache import common_length
from riparian.engine.runtime.engine import Engine
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.reads import ForkGroup, Reads
from riparian.engine.scoring.scorer import Query, Scores
from riparian.schemas.decision import Usage


class _PromptSizes(NamedTuple):
    """The separate prompts that some questions would need, without any events."""

    prompts: int
    window_prompts: int  # how many of those prompts include the window's earlier events
    tokens: int


def _prompt_sizes(prompt: DecoderPrompt, questions: Iterable[str]) -> _PromptSizes:
    branches = [branch for question in questions for branch in prompt.rounds(question)]
    tokens = sum(len(prompt.root.tokens) + len(branch.segment.tokens) for branch in branches)
    return _PromptSizes(len(branches), sum(branch.sees_window for branch in branches), tokens)


class ForestScorer:
    is_prepared = True
    none_checked: Collection[str] = ()

    def __init__(self, prompt: DecoderPrompt, engine: Engine, reads: Reads) -> None:
        self.prompt = prompt
        self.engine = engine
        self.reads = reads
        self.question_tokens = sum(group.branches.size for group in reads.groups)
        self._prompt_sizes = {question: _prompt_sizes(prompt, [question]) for question in prompt.branches}
        self._all_prompt_sizes = _prompt_sizes(prompt, prompt.branches)

    def describe(self) -> dict[str, str]:
        prompt = self.prompt
        stats = self.engine.stats()
        branches = ", ".join(f"{name} {len(branch.segment.tokens)}" for name, branch in prompt.branches.items())
        facts = {
            "shared tokens": f"{len(prompt.root.tokens)}, computed once",
            "tokens per event": f"its own and {self.question_tokens} for the questions ({branches})",
        }
        if prompt.frames is not None:
            facts["tokens per frame"] = f"at most {prompt.frames.longest}"
        facts["room for events"] = f"{prompt.room:,} of the context's {prompt.config.max_position_embeddings:,} tokens"
        facts["cache"] = f"{stats.cache_tokens:,} tokens of {stats.token_bytes:,} bytes"
        if stats.state_bytes:
            facts["recurrent states"] = f"{stats.states:,} of {stats.state_bytes:,} bytes"
        return facts

    def prepare(self) -> None:
        """Does nothing, because a language model has nothing to compute ahead."""

    def prepare_step(self) -> None:
        """Does nothing, for the same reason as `prepare`."""

    def first_reading(self, query: Query) -> "Reading":
        return Reading(self, query, self.reads.groups_for(query.questions))

    def usage(self, query: Query, results: Sequence[Result]) -> Usage:
        """Returns the work that was done, and the tokens that separate, whole prompts for the query would hold."""
        sizes = [self._all_prompt_sizes]
        if query.questions is not None:
            sizes = [self._prompt_sizes[question] for question in query.questions]
        earlier = sum(len(event.tokens) for event in query.events[:-1])
        newest = len(self.prompt.close(query.events[-1].tokens))
        input_tokens = sum(size.tokens + size.prompts * newest + size.window_prompts * earlier for size in sizes)
        computed_tokens = sum(result.computed_tokens for result in results)
        encoded_frames = sum(result.encoded_frames for result in results)
        return Usage(input_tokens, computed_tokens, encoded_frames)

    def prefill(self, query: Query, tokens: int, so_far: Usage) -> bool:
        groups = self.reads.groups_for(query.questions)
        if not groups:
            return False
        request = self.request(query, groups[0])
        # The cache keeps evicting the trunk, so the trunk must run in one batch.
        if so_far.computed_tokens >= len(request.trunk):
            return False
        limit = len(request.trunk) - self.prompt.unsettled_tokens
        result = self.engine.prefill(request.trunk, request.root_length, tokens, limit)
        if result is None:
            return False
        so_far.computed_tokens += result.computed_tokens
        so_far.encoded_frames += result.encoded_frames
        return True

    def request(self, query: Query, group: ForkGroup) -> ForestRequest:
        prompt = self.prompt
        root_length = len(prompt.root.tokens)
        newest = query.events[-1].tokens
        closed = prompt.close(newest)
        earlier = [event.tokens for event in query.events[:-1]] if group.sees_window else []
        trunk = prompt.beginning([*earlier, closed])
        if not group.sees_window or prompt.task.window is None:
            return ForestRequest(trunk, group.branches, root_length=root_length)

        # Filling the next window an event at a time spreads the cost of the hop.
        ahead = () if query.next_start is None else prompt.beginning([*earlier, newest][query.next_start :])
        changed_tokens = 0 if closed is newest else len(closed) - common_length(closed, newest)
        fresh_tokens = len(closed) + prompt.unsettled_tokens
        return ForestRequest(
            trunk, group.branches, ahead, fresh_tokens, root_length, resume_at=len(trunk) - changed_tokens
        )


class Reading(NamedTuple):
    """The groups to read after one window."""

    scorer: ForestScorer
    query: Query
    groups: list[ForkGroup]


def read(readings: Sequence[Reading]) -> list[tuple[Scores | None, list[Result]]]:
    """Runs readings of one engine as one forest, and returns each one's scores and the results of its requests."""
    requests = [scorer.request(query, group) for scorer, query, groups in readings for group in groups]
    scorers = dict.fromkeys(reading.scorer for reading in readings)
    heads = [head for scorer in scorers for head in scorer.reads.heads]
    logits, all_results = readings[0].scorer.engine.logits(requests, heads)
    remaining = iter(all_results)
    outputs = []
    for scorer, _, groups in readings:
        results = list(islice(remaining, len(groups)))
        outputs.append((scorer.reads.scores(groups, logits, results), results))
    return outputs
