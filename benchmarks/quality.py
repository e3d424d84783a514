"""Accuracy and speed on public data, before and after `riparian fit`. It writes tables of docs/quality.md."""

import argparse
import csv
import json
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import machine
import numpy as np
import report
from int8_quality import CATEGORIES
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from timing import RIPARIAN
from workloads import INTENT, write_task

from riparian import Judge, Task
from riparian.kernels.cpu.backend import CpuOps
from riparian.learning.statistics import calibration_error
from riparian.schemas.decision import probabilities_of

Labelled = list[tuple[str, str]]  # text and label

_SIX = [
    ("135M", "float32", "evidence-first"),
    ("135M", "int8", "evidence-first"),
    ("135M", "int8", "questions-first"),
    ("360M", "int8", "evidence-first"),
    ("360M", "int8", "questions-first"),
    ("1.7B", "int8", "questions-first"),
]


def split(path: str, names: dict[str, str] | None, train: int, test: int) -> tuple[Labelled, Labelled]:
    texts = defaultdict(list)
    with open(path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if names is None or row["category"] in names:
                texts[names[row["category"]] if names else row["category"]].append(row["text"].strip())
    pick = random.Random(0)
    drawn = {label: pick.sample(sorted(set(some)), train + test) for label, some in texts.items()}
    parts = slice(train), slice(train, None)
    return tuple([(text, label) for label, some in drawn.items() for text in some[part]] for part in parts)


def tf_idf_model(train: Labelled, with_characters: bool = False) -> Pipeline:
    parts = [TfidfVectorizer(sublinear_tf=True)]
    parts += [TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5))] * with_characters
    return make_pipeline(make_union(*parts), LogisticRegression(C=100, max_iter=1000)).fit(*zip(*train, strict=True))


def tf_idf(train: Labelled, test: Labelled, with_characters: bool = False) -> np.ndarray:
    return tf_idf_model(train, with_characters).predict([text for text, _ in test])


class Trial:
    """A task of one question, on a test set."""

    def __init__(self, task: Path, test: Labelled) -> None:
        self.judge, began = Judge(Task.load(task)), time.perf_counter()
        self.answers = [decision.answers["q"] for decision in self.judge.decide({"state": text} for text, _ in test)]
        self.rate = len(test) / (time.perf_counter() - began)
        self.names = list(probabilities_of(self.answers[0]))
        self.probabilities = np.array([list(probabilities_of(answer).values()) for answer in self.answers])
        self.truth = np.array([self.names.index(label) for _, label in test])
        self.is_right = self.probabilities.argmax(1) == self.truth

    @property
    def read_out(self) -> str:
        readout, layers = (
            self.judge._loaded_task.fitted.readouts.get("q"),
            self.judge._loaded_task.stage.prompt.config.num_hidden_layers,
        )
        return "plain" if readout is None else f"layer {readout.layer} of {layers}" if readout.layer else "calibrated"

    @property
    def cells(self) -> list[str]:
        error = calibration_error(self.probabilities, self.truth)
        return [f"{self.is_right.mean():.3f}", f"{error:.3f}", self.read_out, f"{self.rate:.1f}"]


def task_of(scratch: Path, size: str, precision: str, question: dict[str, Any], **keys: str) -> Path:
    return write_task(
        scratch, f"HuggingFaceTB/SmolLM2-{size}-Instruct", precision, keys | {"questions": {"q": question}}
    )


def fitted(task: Path, train: Labelled, *flags: str) -> Path:
    events, new = task.with_name("train.jsonl"), task.with_name("fitted.toml")
    events.write_text("".join(json.dumps({"state": text, "labels": {"q": label}}) + "\n" for text, label in train))
    assert subprocess.run([*RIPARIAN, "fit", task, events, "-o", new, "--force", "--forget", *flags]).returncode < 2
    return new


def _baselines(train: Labelled, test: Labelled) -> str:
    words, both = (np.mean(tf_idf(train, test, more) == [label for _, label in test]) for more in (False, True))
    return f"TF-IDF with logistic regression scores {words:.3f} on words, and {both:.3f} with character n-grams too."


def six(options: argparse.Namespace, scratch: Path) -> str:
    train, test = split(options.banking, dict(zip(CATEGORIES, INTENT["criteria"], strict=True)), 16, 20)
    rows = []
    for size, precision, layout in _SIX:
        task = task_of(scratch, size, precision, INTENT, layout=layout, prior="content-free")
        plain = Trial(task, test)
        bare = (np.log(plain.probabilities) + plain.judge._loaded_task.stage.answerer.priors["q"]).argmax(
            1
        ) == plain.truth
        before = [f"{bare.mean():.3f}", f"{plain.is_right.mean():.3f}", f"{plain.rate:.1f}"]
        del plain
        rows.append([f"{size}, {precision}, {layout}", *before, *Trial(fitted(task, train), test).cells])
    headings = ["SmolLM2", "No prior", "Content-free", "Events/s", "Fitted", "Calibration error", "Reads", "Events/s"]
    return f"{report.table(headings, rows)}\n\n{_baselines(train, test)}"


def threshold(options: argparse.Namespace, scratch: Path) -> str:
    train, test = split(options.banking, dict(zip(CATEGORIES, INTENT["criteria"], strict=True)), 16, 64)
    task = task_of(scratch, "135M", "float32", INTENT, prior="content-free")
    trial = Trial(fitted(task, train, "--target-precision", "0.95"), test)
    acts = np.array([answer.action == "act" for answer in trial.answers])
    return (
        f"On {len(test)} new events, of which {trial.is_right.mean():.3f} were answered rightly, `act` covered "
        f"{acts.mean():.0%} with a precision of {trial.is_right[acts].mean():.3f}."
    )


def intents(options: argparse.Namespace, scratch: Path) -> str:
    train, test = split(options.banking, None, 10, 10)
    question = INTENT | {"criteria": list(dict.fromkeys(label for _, label in train))}
    trial = Trial(fitted(task_of(scratch, "360M", "int8", question, layout="questions-first"), train), test)
    table = report.table(["Accuracy", "Calibration error", "Reads", "Events/s"], [trial.cells])
    return f"{table}\n\n{_baselines(train, test)}"


SECTIONS = {section.__name__: section for section in (six, threshold, intents)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking", help="Banking77's train.csv")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--page", type=Path, default=machine.ROOT / "docs/quality.md")
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            text = SECTIONS[name](options, Path(scratch))
        if "Events/s" in text:
            text += f" Measured on {machine.processor()}: {CpuOps().describe()}."
        print(text, flush=True)
        report.replace_section(options.page, name, text)


if __name__ == "__main__":
    main()
