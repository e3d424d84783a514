"""The scorer of encoders. One pass gives an event's vector, and one product with it answers every question."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import fsum
from typing import cast

import numpy as np

from riparian.engine.checkpoint.tokenizer import Segment, TokenIds
from riparian.engine.models.frames import FrameToken
from riparian.engine.runtime.encoder_engine import EncoderEngine
from riparian.engine.runtime.engine import Head
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.scorer import Query, Scored
from riparian.engine.scoring.similarity.prompt import KeptVector, SimilarityPrompt, TextInput
from riparian.kernels.protocol import Floats
from riparian.schemas.decision import Usage

# Text encoders differ in how they use the range of a cosine: unrelated texts get about 0 from MiniLM and 0.7 from e5.
# So the temperature is this share of the distance from the cosine of unrelated texts to 1. It has the least log loss
# for MiniLM, multilingual MiniLM and e5-small, on Banking77's six and 77 intents and on the SMS Spam Collection.
# A change to either constant changes answers, and needs a new method in prompt.py.
_TEMPERATURE_SHARE = 0.06
_UNRELATED_TEXTS = (
    "The train leaves at seven.",
    "Add two spoons of salt to the soup.",
    "Her team won the final match.",
    "The server could not be reached.",
    "How much does this coat cost?",
    "Rain is expected in the north.",
    "I broke my arm last year.",
    "The court heard the appeal.",
)


class SimilarityScorer:
    question_tokens = 0

    def __init__(self, prompt: SimilarityPrompt, engine: EncoderEngine, readouts: Mapping[str, Readout]) -> None:
        self.prompt = prompt
        self.engine = engine
        self._fitted_heads = {name: readout.head for name, readout in readouts.items() if readout.head is not None}
        self._unfitted = [name for name in prompt.options if name not in self._fitted_heads]
        self.takes_prior = [] if prompt.sees_frames else self._unfitted  # a prior is measured on texts
        options = (text for name in self._unfitted for text in prompt.options[name].values())
        self._waiting_options = list(dict.fromkeys(options))  # the options that aren't encoded yet
        self._option_vectors: dict[TokenIds, Floats] = {}  # the encoded options, until the head is built
        self.is_prepared = not self._waiting_options
        self._reads_window = any(map(prompt.sees_window, prompt.options))
        self._columns: dict[str, slice] = {}  # each question's columns in the product
        start = 0
        for name, own_options in prompt.options.items():
            self._columns[name] = slice(start, start + len(own_options))
            start += len(own_options)

    def describe(self) -> dict[str, str]:
        config = self.prompt.config
        if config.frame_side is None:
            added = config.longest_input - self.prompt.room
            facts = {"tokens per event": f"its own and {added}, whatever the questions"}
            facts["room for events"] = f"{self.prompt.room:,} tokens each"
        else:
            facts = {"frames": f"stretched to {config.frame_side} pixels a side"}
        if self._unfitted:
            facts["temperature"] = f"{1 / self.logit_scale:.4f}, for {', '.join(self._unfitted)}"
        return facts

    def prepare(self) -> None:
        _ = self._head

    def prepare_step(self) -> None:
        self._encode_options(self.engine.first_step_of_options(self._waiting_options))

    def _encode_options(self, first_waiting: Sequence[TokenIds]) -> None:
        self._option_vectors.update(zip(first_waiting, self.engine.encode_options(first_waiting), strict=True))
        self._waiting_options = self._waiting_options[len(first_waiting) :]
        self.is_prepared = not self._waiting_options

    def prefill(self, query: Query, tokens: int, so_far: Usage) -> bool:
        """Encodes some options. No token of an event can be computed ahead, since each attends to all the others."""
        if self.is_prepared:
            return False
        self.prepare_step()
        return True

    @staticmethod
    def score(queries: Sequence[Query]) -> list[Scored]:
        usages = _encode_new_events(queries)
        by_scorer: defaultdict[SimilarityScorer, list[int]] = defaultdict(list)
        for index, query in enumerate(queries):
            by_scorer[cast(SimilarityScorer, query.scorer)].append(index)

        results = [Scored(None, usage) for usage in usages]
        for scorer, indexes in by_scorer.items():
            features = scorer._features([queries[index].events for index in indexes], scorer._reads_window)
            logits = scorer.engine.logits(features, scorer._head)
            is_finite = np.isfinite(logits.sum(axis=1)).tolist()
            for index, row, is_row_finite in zip(indexes, logits.tolist(), is_finite, strict=True):
                if is_row_finite:
                    scores = {name: row[columns] for name, columns in scorer._columns.items()}
                    results[index] = Scored(scores, usages[index])
        return results

    def head_inputs(self, windows: Sequence[Sequence[Segment]], question: str) -> Floats:
        """Returns, for each window, the values that a question's head reads."""
        _encode_new_events([Query(self, events) for events in windows])
        return self._features(windows, self.prompt.sees_window(question))

    def similarity_rows(self, question: str) -> Floats:
        """Returns the head that a question has until it is fitted: its options' vectors over the temperature."""
        return self._rows_of(question, self.engine.encode_options(list(self.prompt.options[question].values())))

    def _rows_of(self, question: str, vectors: Floats) -> Floats:
        rows: Floats = vectors * np.float32(self.logit_scale)
        if self.prompt.sees_window(question):  # the newest event counts as much as all the earlier ones together
            rows = np.hstack([rows, rows]) * np.float32(0.5)
        return rows

    @cached_property
    def logit_scale(self) -> float:
        """The factor from a cosine to a logit, which is 1 over the temperature."""
        if self.engine.logit_scale is not None:
            return self.engine.logit_scale
        vectors = self.engine.encode_options([self.prompt.text_tokens(text) for text in _UNRELATED_TEXTS])
        cosines = self.engine.logits(vectors, Head(0, vectors))[np.triu_indices(len(vectors), 1)].tolist()
        spread = max(1e-3, 1 - fsum(cosines) / len(cosines))
        return 1 / (_TEMPERATURE_SHARE * spread)

    @cached_property
    def _head(self) -> Head:
        """All questions' heads as one matrix. Its first use runs the model."""
        self._encode_options(self._waiting_options)
        width = max(map(self.prompt.head_width, self._columns))
        rows = np.zeros((max(columns.stop for columns in self._columns.values()), width), np.float32)
        for name, columns in self._columns.items():
            own_rows = self._fitted_heads.get(name)
            if own_rows is None:
                vectors = [self._option_vectors[text] for text in self.prompt.options[name].values()]
                own_rows = self._rows_of(name, np.array(vectors))
            rows[columns, : own_rows.shape[1]] = own_rows
        self._option_vectors = {}
        return Head(self.engine.read_layers[-1], rows)

    def _events_read(self, events: Sequence[Segment]) -> Sequence[Segment]:
        return events if self._reads_window else events[-1:]

    def _features(self, windows: Sequence[Sequence[Segment]], with_earlier: bool) -> Floats:
        """Returns each window's newest vector, and beside it the mean of the earlier ones, or the newest again."""
        newest = np.array([self._vector(events[-1]) for events in windows], np.float32)
        if not with_earlier:
            return newest
        earlier = newest.copy()
        for row, events in enumerate(windows):
            if len(events) > 1:
                total = self._vector(events[0])
                for event in events[1:-1]:  # one at a time, which fixes the order of the sum
                    total = total + self._vector(event)
                earlier[row] = total / np.float32(len(events) - 1)
        return np.hstack([newest, earlier])

    def _vector(self, event: Segment) -> Floats:
        if isinstance(event, TextInput):
            assert event.vector.value is not None
            return event.vector.value
        return self.engine.encode_frame(cast(FrameToken, event.tokens[0]).frame)


def _encode_new_events(queries: Sequence[Query]) -> list[Usage]:
    """Gives a vector to each event that the queries read, and returns the work that was done for each query."""
    usages = []
    waiting: dict[TokenIds, list[KeptVector]] = {}  # equal texts of one batch are encoded once
    for query in queries:
        scorer = cast(SimilarityScorer, query.scorer)
        usage = Usage(0, 0)
        for event in scorer._events_read(query.events):
            usage.input_tokens += len(event.tokens)
            if not isinstance(event, TextInput):
                frame = cast(FrameToken, event.tokens[0]).frame
                if not frame.is_encoded:
                    scorer.engine.encode_frame(frame)
                    usage.computed_tokens += 1
                    usage.encoded_frames += 1
            elif event.vector.value is None:
                kept_vectors = waiting.setdefault(event.tokens, [])
                if not kept_vectors:
                    usage.computed_tokens += len(event.tokens)
                kept_vectors.append(event.vector)
        usages.append(usage)

    if waiting:
        engine = cast(SimilarityScorer, queries[0].scorer).engine
        for row, kept_vectors in zip(engine.encode_texts(list(waiting)), waiting.values(), strict=True):
            vector = row.copy()  # A view would let one event in a window keep its whole batch's vectors alive.
            for kept in kept_vectors:
                kept.value = vector
    return usages
