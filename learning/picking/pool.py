"""The distinct events of an input among which labels are picked, each with a vector that tells which are alike."""

import io
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.fitted.trees import fact_columns
from riparian.engine.scoring.similarity.reading import state_text
from riparian.engine.scoring.similarity.scorer import SimilarityScorer
from riparian.kernels.protocol import Floats
from riparian.learning import progress
from riparian.learning.inference import judge, option_probabilities
from riparian.learning.labels.batches import record_batches
from riparian.learning.labels.examples import Example, example_of
from riparian.learning.labels.reservoir import Reservoir
from riparian.schemas.decision import Failure, is_turned_away
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import Event
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.events.images import read_pixels
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.intake import Intake, OpenBatch
from riparian.stream_worker.state.stream_state import StreamState

MOST_TEXTS = 100_000  # for a text encoder
_MOST_FOR_OTHER_MODELS = 1000
_AT_ONCE = 1024
_HASHED_WORDS = 512
_LONGEST_HASHED_TEXT = 4096
_PIXEL_GRID = 12


class Candidate(NamedTuple):
    example: Example
    event: Event  # before its mask
    fields: Any  # those of its record, without any labels
    earlier: Sequence[str]  # excerpts of the other events of its window, oldest first


class Pool(NamedTuple):
    candidates: list[Candidate]
    vectors: Floats  # centred, and of length 1
    events: int
    first_refusal: str | None
    refused: int


class Opinion(NamedTuple):
    """What a fitted task makes of each candidate, for one question."""

    probabilities: Floats  # of the options
    is_turned_away: np.ndarray


def read_pool(cascade: Cascade, name: str, records: Iterable[Record], most_texts: int = MOST_TEXTS) -> Pool:
    """Reads and encodes an input. If it has too many distinct events, the pool is a fair sample of them."""
    first = cascade.stages[0]
    is_quick = first.prompt.reads_text and not first.reads_instructions
    reader = _Reader(cascade, most_texts if is_quick else _MOST_FOR_OTHER_MODELS)
    with progress.step(f"reading {name}") as reading:
        for some_records in record_batches(each_item(records, first.prompt.task.input)):
            reader.add(some_records)
            reading.done = reader.events
    candidates = reader.sample.items()
    if not candidates:
        raise RiparianError(
            f"{name} has no event that the task can read{': ' if reader.refused else ''}{reader.refusal or ''}"
        )
    return Pool(candidates, _vectors(cascade, candidates), reader.events, reader.refusal, reader.refused)


class _Reader:
    def __init__(self, cascade: Cascade, size: int) -> None:
        self._intake = Intake(cascade.prompts, shares_segments=True)
        self._state = StreamState()
        window = cascade.prompts[0].task.window
        longest = window.size + window.stride if window else 0
        self._recent: defaultdict[str | None, deque[str]] = defaultdict(lambda: deque(maxlen=longest))
        self._seen: set[int] = set()
        self.sample: Reservoir[Candidate] = Reservoir(size)
        self.events = 0
        self.refused = 0
        self.refusal: str | None = None

    def add(self, records: list[Record]) -> None:
        opened = self._intake.open(records, self._state, cache=None)
        for row in range(len(records)):
            self._intake.admit_row(opened, row)
        batch = self._intake.close(opened, len(records))
        for row, record in enumerate(records):
            if isinstance(outcome := batch.unjudged.get(row), Failure):
                self.refused += 1
                self.refusal = self.refusal or record.with_location(outcome).message
            elif outcome is None:
                self._add_row(opened, row)

    def _add_row(self, opened: OpenBatch, row: int) -> None:
        batch = opened.batch
        event, window = batch.events[row], batch.windows[row]
        earlier: Sequence[str] = ()
        if window.range is not None:
            recent = self._recent[event.key]
            recent.append(excerpt_of(event.state) or "(a frame)")
            earlier = list(recent)[-len(window.events) : -1]
        if batch.records[row].is_context:
            return
        self.events += 1
        example = example_of(event, window, batch.facts[row].values if row in batch.facts else None)
        identity = hash((example.digest, *(segment.text for segment in window.events[:-1])))
        if identity not in self._seen:
            self._seen.add(identity)
            fields = opened.decoded.unlabelled.get(row, opened.decoded.contents[row])
            self.sample.offer(partial(Candidate, example, event, fields, earlier))


def _in_parts(candidates: Sequence[Candidate], what: str) -> Iterator[tuple[slice, list[Example]]]:
    with progress.step(what, len(candidates)) as working:
        for start in range(0, len(candidates), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            yield rows, [candidate.example for candidate in candidates[rows]]
            working.done = min(len(candidates), rows.stop)


def _vectors(cascade: Cascade, candidates: Sequence[Candidate]) -> Floats:
    """An encoder's vectors are used as they are. A language model has none, so words and pixels stand in for them."""
    first = cascade.stages[0]
    task, scorer = first.prompt.task, first.scorer
    if isinstance(scorer, SimilarityScorer):
        question = max(task.questions, key=scorer.prompt.head_width)
        vectors = np.empty((len(candidates), scorer.prompt.head_width(question)), np.float32)
        for rows, examples in _in_parts(candidates, "encoding"):
            vectors[rows] = scorer.head_inputs([example.events for example in examples], question)
    else:
        texts = [state_text(one.example.state or "", _LONGEST_HASHED_TEXT) for one in candidates]
        vectors = HashingVectorizer(n_features=_HASHED_WORDS, dtype=np.float32).transform(texts).toarray()
        if first.prompt.sees_frames:
            vectors = np.hstack([vectors, _centred_units(np.array([_pixels(one.event.image) for one in candidates]))])
    vectors = _centred_units(vectors)
    if task.facts:
        facts = fact_columns([one.example.facts or {} for one in candidates], list(task.facts))
        ranks = rankdata(np.nan_to_num(facts, nan=-np.inf), axis=0).astype(np.float32)
        vectors = _centred_units(np.hstack([vectors, _centred_units(ranks)]))
    return vectors


def _pixels(image: bytes | None) -> Floats:
    if image is None:
        return np.zeros(3 * _PIXEL_GRID**2, np.float32)
    pixels = read_pixels(io.BytesIO(image))
    rows, columns = (np.linspace(0, size - 1, _PIXEL_GRID).astype(int) for size in pixels.shape[:2])
    return np.asarray(pixels[rows][:, columns].ravel(), np.float32)


def _centred_units(vectors: Floats) -> Floats:
    """Changes the vectors in place. Without their mean, the events of one narrow stream differ as much as any do."""
    vectors -= vectors.mean(0, dtype=np.float64).astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-4
    return vectors


def opinions_of(cascade: Cascade, pool: Pool, questions: Iterable[str]) -> dict[str, Opinion]:
    """Judges the pool. Only the first model is asked, since an escalation would take far longer and pick no better."""
    first = Cascade(cascade.stages[:1], [], cascade.trees)
    task, count = cascade.prompts[0].task, len(pool.candidates)
    opinions = {
        name: Opinion(np.empty((count, len(task.questions[name].options)), np.float32), np.empty(count, np.bool_))
        for name in questions
    }
    for rows, examples in _in_parts(pool.candidates, "judging"):
        judgements = judge(first, examples).judgements
        for name, opinion in opinions.items():
            opinion.probabilities[rows] = [option_probabilities(one.final[name]) for one in judgements]
            opinion.is_turned_away[rows] = [is_turned_away(one.final[name]) for one in judgements]
    return opinions
