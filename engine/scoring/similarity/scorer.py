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
from riparian.engine.scoring import nearness
from riparian.engine.scoring.nearness import DescriptionCheck, FittedCheck, NoneCheck
from riparian.engine.scoring.none_checks import is_check_on
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.scorer import Query, Scored
from riparian.engine.scoring.similarity.prompt import SimilarityPrompt, TextInput
from riparian.engine.scoring.similarity.vectors import Encoding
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
        self._field_heads = {
            name: (readout.fields.names, Head(0, readout.fields.rows))
            for name, readout in readouts.items()
            if readout.fields is not None
        }
        self._word_heads = {name: readout.words for name, readout in readouts.items() if readout.words is not None}
        self._read_fields = sorted({field for names, _ in self._field_heads.values() for field in names})
        self._unfitted = [name for name in prompt.options if name not in self._fitted_heads]
        self.takes_prior = [] if prompt.sees_frames else self._unfitted  # a prior is measured on texts
        options = (text for name in self._unfitted for text in self._option_texts(name))
        self._waiting_options = list(dict.fromkeys(options))  # the options that aren't encoded yet
        self._option_vectors: dict[TokenIds, Floats] = {}  # the encoded options, until the head is built
        self.is_prepared = not self._waiting_options
        self._fitted_checks = _fitted_checks(prompt, readouts)
        self.none_checked = [
            name
            for name in prompt.options
            if name in self._fitted_checks or (name in prompt.none_checked and name not in readouts)
        ]
        self._checks: dict[str, tuple[NoneCheck, slice]] = {}  # each with its columns, once the head is built
        self._reads_window = any(map(prompt.sees_window, prompt.options))
        self._columns: dict[str, slice] = {}  # each question's columns in the product
        start = 0
        for name, own_options in prompt.options.items():
            self._columns[name] = slice(start, start + len(own_options))
            start += len(own_options)
        self._option_count = start

    def _option_texts(self, question: str) -> list[TokenIds]:
        return list(self.prompt.options[question].values())

    def describe(self) -> dict[str, str]:
        config = self.prompt.config
        if config.frame_side is None:
            added = config.longest_input - self.prompt.piece_room
            facts = {"tokens per event": f"its own and {added}, whatever the questions"}
            facts["room for events"] = f"{self.prompt.room:,} tokens each"
            if self.prompt.room > self.prompt.piece_room:
                facts["room for events"] += f", in pieces of {self.prompt.piece_room:,}"
        else:
            facts = {"frames": f"stretched to {config.frame_side} pixels a side"}
        if config.labels:
            facts["labels"] = ", ".join(config.labels)
        elif self._unfitted:
            facts["temperature"] = f"{1 / self.logit_scale:.4f}, for {', '.join(self._unfitted)}"
        if self.none_checked:
            facts["none check"] = ", ".join(self.none_checked)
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
        """Encodes some options, or some pieces of a long event. A piece can't be computed in parts."""
        if not self.is_prepared:
            self.prepare_step()
            return True
        event, count = query.events[-1], max(1, tokens // self.prompt.longest_piece)
        if not isinstance(event, TextInput) or event.vectors.whole is not None:
            return False
        if (len(event.vectors.pieces) + count) * self.prompt.longest_piece >= len(event.tokens):
            return False
        encoding = Encoding()
        so_far.computed_tokens += encoding.add_event(self.prompt, event, count)
        encoding.run(self.engine)
        return True

    @staticmethod
    def score(queries: Sequence[Query]) -> list[Scored]:
        usages = _encode_new_events(queries)
        by_scorer: defaultdict[SimilarityScorer, list[int]] = defaultdict(list)
        for index, query in enumerate(queries):
            by_scorer[cast(SimilarityScorer, query.scorer)].append(index)

        results = [Scored(None, usage) for usage in usages]
        for scorer, indexes in by_scorer.items():
            windows = [queries[index].events for index in indexes]
            products = scorer.engine.logits(scorer._features(windows, scorer._reads_window), scorer._head)
            scorer._add_fields_and_words(products, windows)
            is_finite = np.isfinite(products.sum(axis=1)).tolist()
            nones = scorer._none_probabilities(products, windows)
            for row, (index, logits) in enumerate(
                zip(indexes, products[:, : scorer._option_count].tolist(), strict=True)
            ):
                if is_finite[row]:
                    scores = {name: logits[columns] for name, columns in scorer._columns.items()}
                    results[index] = Scored(scores, usages[index], {name: own[row] for name, own in nones.items()})
        return results

    def _add_fields_and_words(self, products: Floats, windows: Sequence[Sequence[Segment]]) -> None:
        for name, (fields, head) in self._field_heads.items():
            products[:, self._columns[name]] += self.engine.logits(_field_vectors(windows, fields), head)
        for name, words in self._word_heads.items():
            products[:, self._columns[name]] += np.array([words.scores(events[-1].tokens) for events in windows])

    def _none_probabilities(self, products: Floats, windows: Sequence[Sequence[Segment]]) -> dict[str, list[float]]:
        tokens = [min(len(events[-1].tokens), self.prompt.longest_piece) for events in windows]
        with np.errstate(invalid="ignore"):  # A row that isn't finite gets no answers.
            return {
                name: nearness.probabilities(check.logits(products[:, columns], tokens))
                for name, (check, columns) in self._checks.items()
            }

    def head_inputs(self, windows: Sequence[Sequence[Segment]], question: str) -> Floats:
        """Returns, for each window, the values that a question's head reads."""
        _encode_new_events([Query(self, events) for events in windows])
        return self._features(windows, self.prompt.sees_window(question))

    def field_inputs(self, windows: Sequence[Sequence[Segment]], fields: Sequence[str]) -> Floats:
        """Returns, for each window, the values that a head on these fields reads."""
        encoding = Encoding()
        for events in windows:
            encoding.add_fields(self.prompt, cast(TextInput, events[-1]), fields)
        encoding.run(self.engine)
        return _field_vectors(windows, fields)

    def similarity_rows(self, question: str) -> Floats:
        """Returns the head that a question has until it is fitted: its options' vectors over the temperature."""
        return self._rows_of(question, self.engine.encode_options(self._option_texts(question)))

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
        return 1 / (_TEMPERATURE_SHARE * self._cosine_range)

    @cached_property
    def _cosine_range(self) -> float:
        """The distance from the cosine of unrelated texts to 1."""
        vectors = self.engine.encode_options([self.prompt.text_tokens(text) for text in _UNRELATED_TEXTS])
        cosines = self.engine.logits(vectors, Head(0, vectors))[np.triu_indices(len(vectors), 1)].tolist()
        return max(1e-3, 1 - fsum(cosines) / len(cosines))

    @cached_property
    def _head(self) -> Head:
        """All questions' heads as one matrix, and then their none checks' rows. Its first use runs the model."""
        self._encode_options(self._waiting_options)
        blocks = [
            self._fitted_heads[name] if name in self._fitted_heads else self._rows_of(name, self._descriptions(name))
            for name in self._columns
        ]
        for name in self.none_checked:
            check = self._fitted_checks.get(name) or self._description_check(name)
            start = sum(map(len, blocks))
            self._checks[name] = (check, slice(start, start + len(check.rows)))
            blocks.append(check.rows)
        self._option_vectors = {}
        width = max(map(self.prompt.head_width, self._columns))
        rows = np.vstack([np.pad(block, ((0, 0), (0, width - block.shape[1]))) for block in blocks])
        return Head(self.engine.read_layers[-1], rows)

    def _descriptions(self, question: str) -> Floats:
        return np.array([self._option_vectors[text] for text in self._option_texts(question)])

    def _description_check(self, name: str) -> DescriptionCheck:
        question, sees_window = self.prompt.task.questions[name], self.prompt.sees_window(name)
        return DescriptionCheck(question, self._descriptions(name), sees_window, 1 - self._cosine_range)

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
            assert event.vectors.whole is not None
            return event.vectors.whole
        return self.engine.encode_frame(cast(FrameToken, event.tokens[0]).frame)


def _field_vectors(windows: Sequence[Sequence[Segment]], fields: Sequence[str]) -> Floats:
    newest = (cast(TextInput, events[-1]).vectors.fields for events in windows)
    return np.array([[vectors[name] for name in fields] for vectors in newest], np.float32).reshape(len(windows), -1)


def _fitted_checks(prompt: SimilarityPrompt, readouts: Mapping[str, Readout]) -> dict[str, FittedCheck]:
    """Returns the fitted none checks that the task uses."""
    checks = {}
    for name, readout in readouts.items():
        check = readout.none_check
        if check is not None and is_check_on(prompt.task, name, check.is_default):
            checks[name] = check
    return checks


def _encode_new_events(queries: Sequence[Query]) -> list[Usage]:
    """Gives a vector to each event that the queries read, and returns the work that was done for each query."""
    usages = []
    encoding = Encoding()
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
            else:
                usage.computed_tokens += encoding.add_event(scorer.prompt, event)
        if scorer._read_fields:
            newest = cast(TextInput, query.events[-1])
            usage.input_tokens += sum(len(scorer.prompt.field_tokens(newest, name)) for name in scorer._read_fields)
            usage.computed_tokens += encoding.add_fields(scorer.prompt, newest, scorer._read_fields)
        usages.append(usage)
    if queries:
        encoding.run(cast(SimilarityScorer, queries[0].scorer).engine)
    return usages
