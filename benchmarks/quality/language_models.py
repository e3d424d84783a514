"""The accuracy and speed of language models on public data, before and after `riparian fit`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from harness import datasets, report
from harness.datasets import Labelled
from harness.workloads import INTENT, write_task
from quality.trials import Trial, fitted, tf_idf

_SIX = [
    ("135M", "float32", "evidence-first"),
    ("135M", "int8", "evidence-first"),
    ("135M", "int8", "questions-first"),
    ("360M", "int8", "evidence-first"),
    ("360M", "int8", "questions-first"),
    ("1.7B", "int8", "questions-first"),
]


def task_of(scratch: Path, size: str, precision: str, question: dict[str, Any], **keys: str) -> Path:
    return write_task(
        scratch, f"HuggingFaceTB/SmolLM2-{size}-Instruct", precision, keys | {"questions": {"q": question}}
    )


def _baselines(train: Labelled, test: Labelled) -> str:
    words, both = (np.mean(tf_idf(train, test, more) == [label for _, label in test]) for more in (False, True))
    return f"TF-IDF with logistic regression scores {words:.3f} on words, and {both:.3f} with character n-grams too."


def six(options: argparse.Namespace, scratch: Path) -> str:
    train, test = datasets.split(datasets.intents(options.data, datasets.SIX_INTENTS), 16, 20)
    rows = []
    for size, precision, layout in _SIX:
        task = task_of(scratch, size, precision, INTENT, layout=layout, prior="content-free")
        plain = Trial(task, test)
        bare = (np.log(plain.probabilities) + plain.judge._loaded_task.stages[0].answerer.priors["q"]).argmax(
            1
        ) == plain.truth
        before = [f"{bare.mean():.3f}", f"{plain.is_right.mean():.3f}", f"{plain.rate:.1f}"]
        del plain
        rows.append([f"{size}, {precision}, {layout}", *before, *Trial(fitted(task, train), test).cells])
    headings = ["SmolLM2", "No prior", "Content-free", "Events/s", "Fitted", "Calibration error", "Reads", "Events/s"]
    return f"{report.table(headings, rows)}\n\n{_baselines(train, test)}"


def threshold(options: argparse.Namespace, scratch: Path) -> str:
    train, test = datasets.split(datasets.intents(options.data, datasets.SIX_INTENTS), 16, 64)
    task = task_of(scratch, "135M", "float32", INTENT, prior="content-free")
    trial = Trial(fitted(task, train, "--target-precision", "0.95"), test)
    acts = np.array([answer.action == "act" for answer in trial.answers])
    return (
        f"On {len(test)} new events, of which {trial.is_right.mean():.3f} were answered rightly, `act` covered "
        f"{acts.mean():.0%} with a precision of {trial.is_right[acts].mean():.3f}."
    )
