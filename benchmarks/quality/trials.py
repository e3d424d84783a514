"""Fits a task on labelled texts and tests it, with TF-IDF as the baseline."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline, make_union

from harness.datasets import Labelled
from harness.timing import RIPARIAN
from harness.workloads import write_events
from riparian import Judge, Task
from riparian.cli.commands import app
from riparian.learning.statistics import calibration_error
from riparian.schemas.decision import own_probabilities


def tf_idf_model(train: Labelled, with_characters: bool = False) -> Pipeline:
    parts = [TfidfVectorizer(sublinear_tf=True)]
    if with_characters:
        parts.append(TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5)))
    return make_pipeline(make_union(*parts), LogisticRegression(C=100, max_iter=1000)).fit(*zip(*train, strict=True))


def tf_idf(train: Labelled, test: Labelled, with_characters: bool = False) -> np.ndarray:
    return tf_idf_model(train, with_characters).predict([text for text, _ in test])


class Trial:
    """Runs a task of one question on a test set, and holds the results."""

    def __init__(self, task: Path, test: Labelled) -> None:
        self.judge, began = Judge(Task.load(task)), time.perf_counter()
        self.answers = [decision.answers["q"] for decision in self.judge.decide({"state": text} for text, _ in test)]
        self.rate = len(test) / (time.perf_counter() - began)
        self.names = list(own_probabilities(self.answers[0]))
        self.probabilities = np.array([list(own_probabilities(answer).values()) for answer in self.answers])
        self.truth = np.array([self.names.index(label) for _, label in test])
        self.is_right = self.probabilities.argmax(1) == self.truth

    @property
    def read_out(self) -> str:
        readout, layers = (
            self.judge._loaded_task.fitted.readouts.get("q"),
            self.judge._loaded_task.stages[0].prompt.config.num_hidden_layers,
        )
        return "plain" if readout is None else f"layer {readout.layer} of {layers}" if readout.layer else "calibrated"

    @property
    def cells(self) -> list[str]:
        error = calibration_error(self.probabilities, self.truth)
        return [f"{self.is_right.mean():.3f}", f"{error:.3f}", self.read_out, f"{self.rate:.1f}"]


def fitted(task: Path, train: Labelled, *flags: object) -> Path:
    """Among the flags may be more inputs."""
    events, new = task.with_name("train.jsonl"), task.with_name("fitted.toml")
    events.write_text("".join(json.dumps({"state": text, "labels": {"q": label}}) + "\n" for text, label in train))
    _command("fit", task, events, "-o", new, "--force", "--forget", *flags)
    return new


def recorded(task: Path, messages: Labelled) -> Path:
    """Returns a recording of the task's answers to the messages, without their labels."""
    events = write_events(task.with_name("stream.jsonl"), ({"state": text} for text, _ in messages))
    recording = task.with_name("stream.rec")
    subprocess.run([*RIPARIAN, "run", task, events, "-o", os.devnull, "--record", recording, "--force"], check=True)
    return recording


def distilled(task: Path, events: Path, agreement: float) -> Path:
    new = task.with_name(f"fast-{agreement}.toml")
    _command("distil", task, events, "-o", new, "--force", "--agreement", agreement)
    return new


def _command(*arguments: object) -> None:
    """Runs a command in this process, since its imports take longer than most fits."""
    app(list(map(str, arguments)), standalone_mode=False)
