"""The accuracy of encoders and of escalation on public data. It writes the tables of docs/encoders.md."""

import argparse
import csv
import gzip
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

import machine
import report
from int8_quality import CATEGORIES
from quality import Labelled, Trial, fitted, split
from workloads import INTENT, MINILM, write_task

from riparian.kernels.cpu.backend import CpuOps
from riparian.learning.statistics import calibration_error

_ENCODERS = [
    (MINILM, "int8", None),
    (MINILM, "float32", None),
    ("intfloat/e5-small-v2", "int8", "query: "),
    ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "int8", None),
]
_SECOND_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_SPAM = {
    "type": "choice",
    "instructions": "Is this text message spam or a personal message?",
    "criteria": {"spam": "an unsolicited advert, prize or offer", "personal": "a personal message"},
}
_DRAWS = 5


def _encoder_task(scratch: Path, model: str, precision: str, prefix: str | None, question: dict[str, object]) -> Path:
    keys: dict[str, object] = {"questions": {"q": question}}
    if prefix is not None:
        keys["model"] = {"path": model, "precision": precision, "prefix": prefix}
    return write_task(scratch, model, precision, keys)


def _cell(trial: Trial) -> str:
    return f"{trial.is_right.mean():.3f} ({calibration_error(trial.probabilities, trial.truth):.2f})"


def _all_of(path: str, names: dict[str, str]) -> Labelled:
    with open(path, newline="", encoding="utf-8") as file:
        return [
            (row["text"].strip(), names[row["category"]]) for row in csv.DictReader(file) if row["category"] in names
        ]


def intents(options: argparse.Namespace, scratch: Path) -> str:
    six_names = dict(zip(CATEGORIES, INTENT["criteria"], strict=True))
    six_train, _ = split(options.banking, six_names, 16, 0)
    six_test = [example for example in _all_of(options.banking, six_names) if example not in six_train]
    all_train, all_test = split(options.banking, None, 10, 20)
    all_intents = INTENT | {"criteria": {label: label.replace("_", " ") for _, label in all_train}}
    six_named = INTENT | {"criteria": {name: f"{name}: {about}" for name, about in INTENT["criteria"].items()}}
    rows = []
    for model, precision, prefix in _ENCODERS:
        row = [f"{Path(model).name}, {precision}"]
        row.append(_cell(Trial(_encoder_task(scratch, model, precision, prefix, six_named), six_test)))
        for question, train, test in ((INTENT, six_train, six_test), (all_intents, all_train, all_test)):
            task = _encoder_task(scratch, model, precision, prefix, question)
            row += [_cell(Trial(task, test)), _cell(Trial(fitted(task, train), test))]
        rows.append(row)
    headings = ["Accuracy (calibration error)", "Six, named, no labels", "Six, no labels", "Six, 16 labels each"]
    headings += ["77, no labels", "77, 10 labels each"]
    return f"{report.table(headings, rows)}\n\n{len(six_test):,} and {len(all_test):,} test events."


def _spam_draw(path: str, seed: int) -> tuple[Labelled, Labelled]:
    """Returns 16 messages of each kind to fit on, and 200 others of each to test on."""
    texts = defaultdict(set)
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            texts["spam" if row["label"] == "spam" else "personal"].add(row["text"].strip())
    pick = random.Random(seed)
    drawn = {label: pick.sample(sorted(some), 216) for label, some in texts.items()}
    train = [(text, label) for label, some in drawn.items() for text in some[:16]]
    test = [(text, label) for label, some in drawn.items() for text in some[16:]]
    pick.shuffle(test)
    return train, test


def escalation(options: argparse.Namespace, scratch: Path) -> str:
    common = {"questions": {"q": _SPAM}, "overflow": "truncate"}
    layout = {"layout": "questions-first"}
    second = {"escalate": {"model": {"path": _SECOND_MODEL, "precision": "int8"}} | layout}
    contestants = {
        "MiniLM alone": (MINILM, common, ()),
        "MiniLM, escalating to SmolLM2-360M": (MINILM, common | second, ("--escalate-share", "0.2")),
        "SmolLM2-360M alone": (_SECOND_MODEL, common | layout, ()),
    }
    accuracies, shares, seconds = defaultdict(list), defaultdict(list), defaultdict(float)
    events = 0
    for seed in range(_DRAWS):
        train, test = _spam_draw(options.spam, seed)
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
    table = report.table(["Fitted, in int8", "Accuracy", "In each draw", "Escalated", "Events/s"], rows)
    return f"{table}\n\nMeasured on {machine.processor()}: {CpuOps().describe()}."


SECTIONS = {section.__name__: section for section in (intents, escalation)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking", help="Banking77's train.csv")
    parser.add_argument("spam", help="the SMS Spam Collection, as a gzipped table of label and text")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--page", type=Path, default=machine.ROOT / "docs/encoders.md")
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            text = SECTIONS[name](options, Path(scratch))
        print(text, flush=True)
        report.replace_section(options.page, name, text)


if __name__ == "__main__":
    main()
