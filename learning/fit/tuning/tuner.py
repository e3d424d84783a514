"""Tunes a task's first model on most of its labels, and writes it as an ordinary checkpoint."""

import importlib.util
import json
from pathlib import Path
from typing import cast

import numpy as np

from riparian.engine.devices.settings import Settings
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.scoring.similarity.prompt import SimilarityPrompt, TextInput
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit import cross_validation, tuned_events
from riparian.learning.fit.fitter import FEWEST_UNTUNED, Fitter
from riparian.schemas.errors import RiparianError

_FEWEST_LABELS = 50  # of a question. A fifth of fewer could show no gain.
_LEAST_TUNED_SHARE = 0.25
_RIDGE = 3  # times the vectors' mean variance
_COPIED_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"),
    *("sentence_bert_config.json", "sentence_roberta_config.json", "sentence_xlm-roberta_config.json"),
    "config_sentence_transformers.json",
)


class Tuner:
    def __init__(self, fitter: Fitter) -> None:
        """Raises RiparianError if the task can't be tuned. It loads no weights."""
        self._fitter = fitter
        self._model: ModelFiles = fitter.models[0]
        prompt = self._model.prompt
        task = prompt.task
        if not (importlib.util.find_spec("torch") and importlib.util.find_spec("transformers")):
            raise RiparianError("tuning needs torch and transformers. Install Riparian with its `tune` extra.")
        if type(prompt) is not SimilarityPrompt or not prompt.reads_text:
            raise RiparianError(f"task {task.name}: only a text encoder that is no classifier can be tuned")
        self._prompt = prompt
        for question in task.questions:
            count = len(fitter.labels[question].rows) if question in fitter.labels else 0
            if count < _FEWEST_LABELS:
                raise RiparianError(
                    f"task {task.name}: tuning changes the answers to every question, so each needs "
                    f'{_FEWEST_LABELS} different labelled events. "{question}" has {count}.'
                )
        self._earlier = tuned_events.read(self._model.checkpoint)
        self._rows = self._rows_to_tune_on()
        for question, labels in fitter.labels.items():
            tuned_on = np.isin(labels.rows, self._rows)
            if tuned_on.mean() < _LEAST_TUNED_SHARE or (~tuned_on[labels.comparable]).sum() < FEWEST_UNTUNED:
                raise RiparianError(
                    f'task {task.name}: the events of "{question}" can\'t be split for tuning, since too many of them '
                    f"have the same first {tuned_events.TUNED_TOKENS} tokens, which is all that it reads. "
                    "Put the fields that differ first under [input] state."
                )

    def _rows_to_tune_on(self) -> list[int]:
        """Returns the examples but for a fifth. That is the same for all questions, as far as they share events."""
        examples, task = self._fitter.examples.labelled, self._prompt.task
        is_held_out: dict[str, bool] = {}  # by digest, so that events which begin alike stay together
        rows = set()
        for question, labels in sorted(self._fitter.labels.items(), key=lambda item: -len(item[1].rows)):
            held_out = set(cross_validation.outer_hold_out(task, question, examples, labels).tolist())
            for index, row in enumerate(labels.rows):
                if not is_held_out.setdefault(tuned_events.opening_digest(examples[row]), index in held_out):
                    rows.add(row)
        return sorted(rows)

    def tune(self, seed: int, settings: Settings, folder: Path) -> None:
        """Writes the tuned checkpoint into the folder."""
        from riparian.learning.fit.tuning import training

        events = [self._fitter.examples.labelled[row].events[-1] for row in self._rows]
        targets = []
        # The plain fit has encoded these events.
        vectors = np.array([cast(TextInput, event).vectors.whole for event in events], np.float64)
        for question, labels in self._fitter.labels.items():
            by_row = dict(zip(labels.rows, labels.truth.tolist(), strict=True))
            truth = np.array([by_row.get(row, training.NO_LABEL) for row in self._rows])
            options = len(self._prompt.task.questions[question].options)
            targets.append(training.Target(_directions(vectors, truth, options), truth))
        closing, length = self._prompt.tokenizer.closing, min(tuned_events.TUNED_TOKENS, self._prompt.longest_piece)
        texts = [event.tokens[: min(len(event.tokens), length) - len(closing)] + closing for event in events]

        checkpoint, pooling = self._model.checkpoint, str(self._prompt.config.vector_settings[0])
        training.train(checkpoint.folder, pooling, texts, targets, seed, settings, folder)
        for name in _COPIED_FILES:
            if (content := checkpoint.read(name)) is not None:
                (folder / name).write_bytes(content)
        _write_modules(folder, pooling, self._prompt.config.vector_size)
        digests = self._earlier.union(
            *(tuned_events.digests_of(self._fitter.examples.labelled[row]) for row in self._rows)
        )
        (folder / tuned_events.FILE).write_bytes(tuned_events.encode(digests))


def _directions(vectors: Reals, truth: Indexes, options: int) -> Reals:
    """Returns for each option the direction in which a ridge regression finds it. One without a label gets zeros."""
    centred = vectors[truth >= 0] - vectors[truth >= 0].mean(0)
    covariance = centred.T @ centred
    ridge = _RIDGE * np.trace(covariance) / len(covariance) * np.eye(len(covariance))
    directions = np.linalg.solve(covariance + ridge, centred.T @ np.eye(options)[truth[truth >= 0]]).T
    return np.asarray(directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12))


def _write_modules(folder: Path, pooling: str, width: int) -> None:
    """Says how the model is pooled, in the files that sentence-transformers reads too."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
        for index, (name, path) in enumerate(paths.items())
    ]
    modes = {"pooling_mode_mean_tokens": pooling == "mean", "pooling_mode_cls_token": pooling == "cls"}
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": width, **modes}))
