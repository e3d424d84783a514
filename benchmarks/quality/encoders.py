"""The accuracy of encoders and of escalation on public data."""

import argparse
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean

from harness import datasets, report
from harness.datasets import Labelled
from harness.workloads import INTENT, MINILM, MPNET, SMOLLM_360M, SPAM, write_task
from quality.trials import Trial, fitted
from riparian.learning.statistics import calibration_error

_ENCODERS = [
    (MINILM, None),
    (MPNET, None),
    ("intfloat/e5-small-v2", "query: "),
    ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", None),
]
_DRAWS = 5


def _encoder_task(scratch: Path, model: str, prefix: str | None, question: dict[str, object]) -> Path:
    keys: dict[str, object] = {"questions": {"q": question}}
    if prefix is not None:
        keys["model"] = {"path": model, "precision": "int8", "prefix": prefix}
    return write_task(scratch, model, "int8", keys)


def _cell(trial: Trial) -> str:
    return f"{trial.is_right.mean():.3f} ({calibration_error(trial.probabilities, trial.truth):.2f})"


def intents(options: argparse.Namespace, scratch: Path) -> str:
    six = datasets.intents(options.data, datasets.SIX_INTENTS)
    six_train, _ = datasets.split(six, 16, 0)
    six_test = [example for example in six if example not in six_train]
    all_train, all_test = datasets.split(datasets.intents(options.data), 10, 20)
    all_intents = INTENT | {"criteria": {label: label.replace("_", " ") for _, label in all_train}}
    rows = []
    for model, prefix in _ENCODERS:
        row = [Path(model).name]
        for question, train, test in ((INTENT, six_train, six_test), (all_intents, all_train, all_test)):
            task = _encoder_task(scratch, model, prefix, question)
            row += [_cell(Trial(task, test)), _cell(Trial(fitted(task, train), test))]
        rows.append(row)
    headings = ["Accuracy (calibration error)", "Six, no labels", "Six, 16 labels each"]
    headings += ["77, no labels", "77, 10 labels each"]
    return f"{report.table(headings, rows)}\n\n{len(six_test):,} and {len(all_test):,} test events."


def _spam_draw(folder: Path | None, seed: int) -> tuple[Labelled, Labelled]:
    """Returns 16 messages of each kind to fit on, and 200 others of each to test on."""
    texts = defaultdict(set)
    for text, label in datasets.text_messages(folder):
        texts[label].add(text)
    pick = random.Random(seed)
    drawn = {label: pick.sample(sorted(some), 216) for label, some in texts.items()}
    train = [(text, label) for label, some in drawn.items() for text in some[:16]]
    test = [(text, label) for label, some in drawn.items() for text in some[16:]]
    pick.shuffle(test)
    return train, test


def escalation(options: argparse.Namespace, scratch: Path) -> str:
    common = {"questions": {"q": SPAM}, "overflow": "truncate"}
    layout = {"layout": "questions-first"}
    second = {"escalate": {"model": {"path": SMOLLM_360M, "precision": "int8"}} | layout}
    contestants = {
        "MiniLM alone": (MINILM, common, ()),
        "MiniLM, escalating to SmolLM2-360M": (MINILM, common | second, ("--escalate-share", "0.2")),
        "SmolLM2-360M alone": (SMOLLM_360M, common | layout, ()),
    }
    accuracies, shares, seconds = defaultdict(list), defaultdict(list), defaultdict(float)
    events = 0
    for seed in range(_DRAWS):
        train, test = _spam_draw(options.data, seed)
        events += len(test)
        for name, (model, keys, flags) in contestants.items():
            trial = Trial(fitted(write_task(scratch, model, "int8", keys), train, *flags), test)
            accuracies[name].append(trial.is_right.mean())
            shares[name].append(mean(answer.escalated for answer in trial.answers))
            seconds[name] += len(test) / trial.rate
    rows = [
        [
            name,
            f"{mean(accuracies[name]):.3f}",
            ", ".join(f"{accuracy:.3f}" for accuracy in accuracies[name]),
            f"{mean(shares[name]):.0%} ({min(shares[name]):.0%} to {max(shares[name]):.0%})" if flags else "",
            f"{events / seconds[name]:,.0f}",
        ]
        for name, (_, _, flags) in contestants.items()
    ]
    return report.table(["Fitted, in int8", "Accuracy", "In each draw", "Escalated", "Events/s"], rows)
