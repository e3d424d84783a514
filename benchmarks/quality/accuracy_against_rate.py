"""Accuracy against events a second on Banking77's intents."""

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from harness import datasets, report
from harness.datasets import Labelled
from harness.workloads import INTENT, MINILM, SMOLLM, write_events, write_task
from quality.trials import distilled, fitted, tf_idf_model
from riparian import Judge, Settings, Task
from riparian.kernels.cpu.backend import CpuOps

_ROUNDS = 5
_ENOUGH_SECONDS = 5  # A contestant that has run for so long gets no further round.

Predict = Callable[[list[str]], Sequence[str]]


class Point(NamedTuple):
    name: str
    accuracy: float
    rate: float


def _predictor(task: Path) -> Predict:
    judge = Judge(Task.load(task), Settings(result_seconds=0))
    return lambda texts: [one.answers["q"].choice for one in judge.decide({"state": text} for text in texts)]


def _riparian(train: Labelled, stream: Labelled, scratch: Path) -> Iterator[tuple[str, Predict]]:
    """`stream` is used without its labels."""
    keys = {"questions": {"q": INTENT | {"criteria": {label: label.replace("_", " ") for _, label in train}}}}
    keys["output"] = {"probabilities": False}
    events = write_events(scratch / "stream.jsonl", ({"state": text} for text, _ in stream))
    teacher = fitted(write_task(scratch, MINILM, "int8", keys), train, events)
    yield "Riparian, a student alone", _predictor(distilled(teacher, events, 0))
    yield "Riparian, a student, then MiniLM", _predictor(distilled(teacher, events, 0.98))
    yield "Riparian, MiniLM", _predictor(teacher)
    yield (
        "Riparian, MiniLM, from the labels alone",
        _predictor(fitted(write_task(scratch, MINILM, "int8", keys), train)),
    )
    language_model = write_task(scratch, SMOLLM, "int8", keys | {"layout": "questions-first"})
    yield "Riparian, SmolLM2-135M", _predictor(fitted(language_model, train))


def _runtimes(train: Labelled, threads: int) -> Iterator[tuple[str, Predict]]:
    """Yields each peer's MiniLM, with a logistic regression on that peer's own vectors."""
    from peers.encoders import MiniLm, best_setting

    texts, labels = map(list, zip(*train, strict=True))
    minilm = MiniLm()
    for name, opener in minilm.peers().items():
        setting = best_setting(minilm, opener, threads, texts)
        head = LogisticRegression(C=100, max_iter=1000).fit(minilm.vectors(setting, texts), labels)
        yield name, lambda some, setting=setting, head=head: head.predict(minilm.vectors(setting, some))


def _points(contestants: dict[str, Predict], test: Labelled) -> list[Point]:
    texts, labels = map(list, zip(*test, strict=True))
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    accuracies = {}
    for _ in range(_ROUNDS):
        for name, predict in contestants.items():
            if sum(seconds[name]) < _ENOUGH_SECONDS:
                time.sleep(0.2)  # for the last one's threads to stop spinning
                began = time.perf_counter()
                predicted = predict(texts)
                seconds[name].append(time.perf_counter() - began)
                accuracies[name] = float(np.mean(np.array(predicted) == labels))
    return [Point(name, accuracies[name], len(texts) / median(seconds[name])) for name in contestants]


def chart(points: Sequence[Point]) -> str:
    """Returns an SVG. Points may lie close together, so each has a number, and a legend has the names."""
    left, top, width, height = 50, 20, 440, 280
    decades = range(
        math.floor(min(math.log10(p.rate) for p in points)), math.ceil(max(math.log10(p.rate) for p in points)) + 1
    )
    tenths = range(
        math.floor(10 * min(p.accuracy for p in points)), math.ceil(10 * max(p.accuracy for p in points)) + 1
    )

    def x_of(rate: float) -> float:
        return left + width * (math.log10(rate) - decades[0]) / (len(decades) - 1)

    def y_of(accuracy: float) -> float:
        return top + height * (tenths[-1] - 10 * accuracy) / (len(tenths) - 1)

    shapes = [f'<text x="{left + width / 2}" y="{top + height + 36}" text-anchor="middle">Events a second</text>']
    shapes.append(f'<text x="4" y="{top - 8}">Accuracy</text>')
    for rate in (10**decade for decade in decades):
        shapes.append(f'<path d="M{x_of(rate):.0f} {top}v{height}" stroke="#ddd"/>')
        shapes.append(f'<text x="{x_of(rate):.0f}" y="{top + height + 16}" text-anchor="middle">{rate:,}</text>')
    for accuracy in (tenth / 10 for tenth in tenths):
        shapes.append(f'<path d="M{left} {y_of(accuracy):.0f}h{width}" stroke="#ddd"/>')
        shapes.append(f'<text x="{left - 6}" y="{y_of(accuracy) + 4:.0f}" text-anchor="end">{accuracy}</text>')
    for number, point in enumerate(points, 1):
        colour = "#1864ab" if point.name.startswith("Riparian") else "#666"
        legend_x, legend_y = left + width + 40, top + 22 * number
        for x, y in ((x_of(point.rate), y_of(point.accuracy)), (legend_x, legend_y)):
            shapes.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="7" fill="{colour}" stroke="white"/>')
            shapes.append(
                f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="middle" fill="white" font-size="10">{number}</text>'
            )
        shapes.append(f'<text x="{legend_x + 12}" y="{legend_y + 4}">{escape(point.name)}</text>')
    return report.svg(left + width + 290, top + height + 46, shapes)


def measure(options: argparse.Namespace, scratch: Path) -> str:
    train, test = datasets.split(datasets.intents(options.data), 10, 20)
    used = {text for text, _ in train + test}
    stream = [message for message in datasets.intents(options.data) if message[0] not in used]
    contestants = dict(_riparian(train, stream, scratch)) | dict(_runtimes(train, CpuOps().threads))
    contestants["TF-IDF of words"] = tf_idf_model(train).predict
    contestants["TF-IDF of words and characters"] = tf_idf_model(train, with_characters=True).predict
    points = _points(contestants, test)

    picture = options.page.parent / "docs/accuracy.svg"
    picture.parent.mkdir(exist_ok=True)
    picture.write_text(chart(points))
    rows = [[point.name, f"{point.accuracy:.3f}", f"{point.rate:,.0f}"] for point in points]
    table = report.table(["77 intents, 10 labels each", "Accuracy", "Events a second"], rows)
    return f"![Accuracy against events a second](docs/{picture.name})\n\n{table}"
