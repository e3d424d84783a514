"""Runs one model on labelled examples, and cross-validates each method that suits its kind of model."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from riparian.engine.runtime.batch import ForestRequest
from riparian.engine.runtime.engine import Engine
from riparian.engine.runtime.forest import Branches
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.none_checks import covers_everything, is_none_watched, names_catch_all
from riparian.engine.scoring.prompt import ModelFiles, Prompt
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.similarity.scorer import SimilarityScorer
from riparian.engine.scoring.stage import Stage
from riparian.kernels.protocol import Floats
from riparian.learning import progress
from riparian.learning.fit.cross_validation import QuestionLabels, folds_of_off_topic
from riparian.learning.fit.encoder_ways import try_heads
from riparian.learning.fit.methods.calibration import calibrated_candidate, plain_candidate
from riparian.learning.fit.methods.candidate import Candidate, choose
from riparian.learning.fit.methods.fair_shares import with_fair_shares
from riparian.learning.fit.methods.layer_head import best_head
from riparian.learning.fit.methods.none_check import NoneFit, Sample, fit_none_check, has_catch_all
from riparian.learning.inference import BATCH_EVENTS, judge_with_stage, not_finite
from riparian.learning.labels.examples import Example
from riparian.schemas.errors import Unanswerable
from riparian.schemas.task import Choice

_DEPTHS = (1 / 3, 1 / 2, 2 / 3, 5 / 6, 1)
_PLAIN_EVENTS = 150  # A bias and temperature need no more, and scoring many options costs far more than a head.
_MOST_LABELS_FOR_PLAIN = 1000  # With more labels a head wins, and a sample may miss a rare option.


class ReadoutSelection(NamedTuple):
    """Holds the read-outs that were tried for one question on one model."""

    candidates: list[Candidate]
    chosen: Candidate
    reads_descriptions: bool  # If so, an option without a label can be answered too.
    none_fit: NoneFit | None = None  # of a text encoder's choice, if it is the first model
    has_unfitted_check: bool = False  # Without a read-out, the question would get the none check of its descriptions.
    simplest_head: Candidate | None = None  # an encoder's head on the vector alone, if one that reads more has won

    @property
    def readout(self) -> Readout | None:
        """What is stored. The plain read-out needs nothing stored, unless the fit has a say in its none check."""
        readout = self.chosen.readout
        if readout is None and (self.none_fit is not None or self.has_unfitted_check):
            readout = Readout(1.0, np.zeros(self.chosen.held_out.shape[1], np.float32))
        if readout is None or self.none_fit is None:
            return readout
        return dataclasses.replace(readout, none_check=self.none_fit.check)


def select_readouts(
    model: ModelFiles,
    engines: EnginePool,
    examples: Sequence[Example],
    labels: Mapping[str, QuestionLabels],
    unlabelled: Sequence[Example],
    is_first: bool,
) -> dict[str, ReadoutSelection]:
    """Loads the model, and returns each question's selection. The examples' events must be tokenised for this model."""
    checkpoint, prompt = model
    layer_count = prompt.config.num_hidden_layers
    read_layers = tuple(sorted({max(1, round(depth * layer_count)) for depth in _DEPTHS}))
    stage = Stage(prompt, engines.open(checkpoint, prompt.config, prompt.task.model.precision, read_layers), {})
    if isinstance(stage.scorer, SimilarityScorer):
        selections = _try_encoder(stage, stage.scorer, examples, labels, unlabelled)
        for question, selection in selections.items():
            if is_first and prompt.offers_none_check and isinstance(prompt.task.questions[question], Choice):
                none_fit = _none_fit(stage.scorer, question, examples, labels[question])
                selections[question] = selection._replace(none_fit=none_fit)
        return selections
    return _try_language_model(stage, examples, labels)


def _try_encoder(
    stage: Stage,
    scorer: SimilarityScorer,
    examples: Sequence[Example],
    labels: Mapping[str, QuestionLabels],
    unlabelled: Sequence[Example],
) -> dict[str, ReadoutSelection]:
    wanted = sorted(set().union(*(own.rows for own in labels.values())))
    plain = dict(zip(wanted, judge_with_stage(stage, [examples[row] for row in wanted]), strict=True))
    selections = {}
    for question, (rows, truth, folds, *_) in labels.items():
        is_described = _is_answerable_unfitted(stage.prompt, question)
        unfitted_rows = scorer.similarity_rows(question).astype(np.float64)
        candidates = []
        if is_described:
            untuned = labels[question].untuned
            plain_readout = plain_candidate(untuned, np.array([plain[rows[index]][question] for index in untuned]))
            candidates.append(plain_readout)
            if len(set(truth)) == len(unfitted_rows):  # A fitted bias would rule out an option that has no label.
                candidates.append(calibrated_candidate(plain_readout, truth, folds))
        else:
            unfitted_rows[:] = 0
        heads = try_heads(scorer, question, labels[question], examples, unlabelled, unfitted_rows)
        best = choose([*candidates, heads.best], truth, labels[question].comparable)
        candidates += heads.candidates
        selections[question] = ReadoutSelection(
            candidates,
            _with_fair_shares(best, candidates, labels[question]),
            is_described,
            has_unfitted_check=question in stage.prompt.none_checked,
            simplest_head=heads.candidates[0] if best is heads.best and best is not heads.candidates[0] else None,
        )
    return selections


def _with_fair_shares(best: Candidate, candidates: list[Candidate], labels: QuestionLabels) -> Candidate:
    """Returns the best candidate. If the fair examples correct it, that is added to the list."""
    if (corrected := with_fair_shares(best, labels)) is not best:
        candidates.append(corrected)
    return corrected


def _none_fit(scorer: SimilarityScorer, name: str, examples: Sequence[Example], labels: QuestionLabels) -> NoneFit:
    """Fits a check even where it is off, so that a task can turn it on without a new fit."""
    windows = [examples[row].events for row in (*labels.rows, *labels.off_topic.rows)]
    vectors, off_topic = np.split(scorer.head_inputs(windows, name).astype(np.float64), [len(labels.rows)])
    descriptions = scorer.similarity_rows(name).astype(np.float64)
    descriptions /= np.linalg.norm(descriptions, axis=1, keepdims=True)
    question = scorer.prompt.task.questions[name]
    assert isinstance(question, Choice)
    if is_none_watched(scorer.prompt.task, name):
        is_default = True
    elif len(off_topic):
        is_default = not names_catch_all(question)  # That option would lose its events, and its triggers.
    else:
        is_default = not (covers_everything(question) or has_catch_all(vectors, labels.truth))
    off_topic_folds = folds_of_off_topic(labels)
    with progress.step(f"fitting the none check of {name}"):
        real = Sample(vectors, labels.folds, labels.picked, labels.tuned_on)
        return fit_none_check(real, labels.truth, descriptions, Sample(off_topic, off_topic_folds), is_default)


def _is_answerable_unfitted(prompt: Prompt, question: str) -> bool:
    try:
        prompt.check_unfitted([question])
    except Unanswerable:
        return False
    return True


def _try_language_model(
    stage: Stage, examples: Sequence[Example], labels: Mapping[str, QuestionLabels]
) -> dict[str, ReadoutSelection]:
    hidden = _hidden_states(stage, examples, labels)
    plain = _sampled_probabilities(stage, examples, labels)
    selections = {}
    for question, (rows, truth, folds, *_) in labels.items():
        candidates = []
        if plain[question]:
            sampled = np.array([index for index, row in enumerate(rows) if row in plain[question]])
            probabilities = np.array([plain[question][rows[index]] for index in sampled])
            plain_readout = plain_candidate(sampled, probabilities)
            candidates += [plain_readout, calibrated_candidate(plain_readout, truth, folds)]
        by_layer = dict(zip(stage.engine.read_layers, hidden[question], strict=True))
        with progress.step(f"fitting heads for {question}"):
            options = len(stage.prompt.task.questions[question].options)
            candidates.append(best_head(by_layer, truth, options, folds))
        best = _with_fair_shares(choose(candidates, truth, labels[question].comparable), candidates, labels[question])
        selections[question] = ReadoutSelection(candidates, best, reads_descriptions=False)
    return selections


def _sampled_probabilities(
    stage: Stage, examples: Sequence[Example], labels: Mapping[str, QuestionLabels]
) -> dict[str, dict[int, list[float]]]:
    """Judges a sample of each question's examples. Returns their probabilities by question, and then by row."""
    shuffled = random.Random(0).sample(range(len(examples)), len(examples))
    tuned_on = {own.rows[index] for own in labels.values() for index in own.tuned_on}
    shuffled.sort(key=lambda row: (row in tuned_on, examples[row].is_picked))  # Figures rest on the others.
    samples: dict[str, list[int]] = {}
    for question, own in labels.items():
        if len(own.rows) > _MOST_LABELS_FOR_PLAIN:
            samples[question] = []
        elif stage.prompt.task.facts:  # Trees may read its answer to every example.
            samples[question] = own.rows
        else:
            is_labelled = set(own.rows)
            samples[question] = [row for row in shuffled if row in is_labelled][:_PLAIN_EVENTS]
    rows = sorted(set().union(*samples.values()))
    judged = dict(zip(rows, judge_with_stage(stage, [examples[row] for row in rows]), strict=True))
    return {question: {row: judged[row][question] for row in sample} for question, sample in samples.items()}


def _hidden_states(
    stage: Stage, examples: Sequence[Example], labels: Mapping[str, QuestionLabels]
) -> dict[str, Floats]:
    """Returns the hidden states at the end of each question's branch, as [layer, example, hidden size]."""
    prompt = stage.prompt
    assert isinstance(prompt, DecoderPrompt) and isinstance(stage.engine, Engine)
    branches = {question: Branches([prompt.branches[question].segment.tokens]) for question in labels}
    found = {
        question: np.empty((len(stage.engine.read_layers), len(own.rows), prompt.head_width(question)), np.float32)
        for question, own in labels.items()
    }
    # An example's questions go together, and examples in the order of the file, so that they share their tokens.
    wanted = sorted((row, question, index) for question, own in labels.items() for index, row in enumerate(own.rows))
    root = len(prompt.root.tokens)
    with progress.step("running the model", len(wanted)) as running:
        for start in range(0, len(wanted), BATCH_EVENTS):
            batch = wanted[start : start + BATCH_EVENTS]
            requests = []
            for row, question, _ in batch:
                events = examples[row].events if prompt.branches[question].sees_window else examples[row].events[-1:]
                trunk = prompt.trunk([event.tokens for event in events])
                requests.append(ForestRequest(trunk, branches[question], root_length=root))
            hidden, results = stage.engine.hidden_states(requests)
            states = np.array(hidden, np.float32)
            for (row, question, index), result in zip(batch, results, strict=True):
                found[question][:, index] = states[:, result.first_read]
                if not np.isfinite(found[question][:, index]).all():
                    raise not_finite(examples[row])
            running.done += len(batch)
    return found
