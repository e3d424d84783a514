"""DistilBERT, MPNet and ModernBERT beside transformers, ONNX Runtime and OpenVINO, and the cost of long texts."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from harness import datasets, report
from harness.timing import run_file, run_rate, take_turns, without_answer_cache
from harness.workloads import DISTILBERT_SST2, INTENT, MINILM, MODERNBERT, MPNET, write_events, write_task
from quality.trials import fitted
from riparian import Judge, Task
from riparian.kernels.cpu.backend import CpuOps

_NAMES = {DISTILBERT_SST2: "DistilBERT", MPNET: "MPNet", MODERNBERT: "ModernBERT"}
_TIMED_EVENTS = 1500
_COMPARED_EVENTS = 100
_SENTIMENT = {"type": "choice", "instructions": "Is the review good?", "criteria": ["negative", "positive"]}

Encode = Callable[[Sequence[str]], np.ndarray]


def _task(model: str, precision: str, data: Path | None, scratch: Path) -> Path:
    question = _SENTIMENT if model == DISTILBERT_SST2 else INTENT
    task = write_task(scratch / precision, model, precision, {"questions": {"q": question}})
    if model != MODERNBERT:
        return task
    return fitted(task, datasets.split(datasets.intents(data, datasets.SIX_INTENTS), 16, 0)[0])


def _encoder(task: Path) -> Encode:
    """Returns the function from texts to their vectors, or to a classifier's probabilities."""
    stage = Judge(Task.load(task))._loaded_task.stages[0]

    def encode(texts: Sequence[str]) -> np.ndarray:
        vectors = stage.engine.encode_texts([*map(stage.prompt.text_tokens, texts)])
        return vectors if stage.engine.label_rows is None else softmax(vectors @ stage.engine.label_rows.T, axis=1)

    return encode


def _accuracy(model: str, encode: Encode, data: Path | None) -> str:
    """A classifier answers SST-2 by itself. An encoder gets a logistic regression on ten labels of each bank intent."""
    if model == DISTILBERT_SST2:
        texts, labels = zip(*datasets.reviews(data)[:1500], strict=True)
        return f"{(encode(texts).argmax(1) == (np.array(labels) == 'positive')).mean():.3f}"
    (texts, labels), (test, truth) = (
        zip(*part, strict=True) for part in datasets.split(datasets.intents(data), 10, 20)
    )
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(encode(texts), labels)
    return f"{head.score(encode(test), truth):.3f}"


def _row(model: str, options: argparse.Namespace, scratch: Path) -> list[str]:
    from peers.encoders import best_setting, rate
    from peers.families import Family

    texts = datasets.shuffled_tickets(options.data)[:_TIMED_EVENTS]
    events = write_events(scratch / "events.jsonl", ({"state": text} for text in texts))
    int8, float32 = (_task(model, precision, options.data, scratch) for precision in ("int8", "float32"))
    family = Family(model)
    peers = {name: best_setting(family, one, CpuOps().threads, texts[::6]) for name, one in family.peers().items()}
    contestants = {name: partial(rate, family, setting, texts) for name, setting in peers.items()}
    rates = take_turns({"own": partial(run_rate, int8, events)} | contestants, options.rounds)
    fastest = max(peers, key=lambda name: median(rates[name]))

    exact = _encoder(float32)
    difference = np.abs(exact(texts[:_COMPARED_EVENTS]) - family.of_transformers(texts[:_COMPARED_EVENTS])).max()
    encoders = (exact, _encoder(int8), partial(family.vectors, peers[fastest]))
    return [
        _NAMES[model],
        f"{difference:.0e}",
        *map(report.rate, rates.values()),
        f"{median(rates['own']) / median(rates[fastest]):.2f}",
        " / ".join(_accuracy(model, encode, options.data) for encode in encoders),
    ]


@without_answer_cache
def measure(options: argparse.Namespace, scratch: Path) -> str:
    from peers.runtimes import VERSIONS

    rows = [_row(model, options, scratch) for model in _NAMES]
    headings = ["Model", "float32 from transformers", "int8, events/s", "ONNX Runtime int8", "OpenVINO int8"]
    headings += ["Over the faster", "Accuracy: float32 / int8 / the faster"]
    return f"{report.table(headings, rows)}\n\n{_TIMED_EVENTS:,} bank messages; {options.rounds} rounds; {VERSIONS}."


@without_answer_cache
def long_texts(options: argparse.Namespace, scratch: Path) -> str:
    words = " ".join(datasets.shuffled_tickets(options.data)).split()
    lengths = (200, 800, 3200, 6400)
    rows = []
    for model, total in ((MINILM, 102_400), (MODERNBERT, 12_800)):
        task = _task(model, "int8", options.data, scratch)
        cells = []
        for length in lengths:
            texts = (" ".join(words[start : start + length]) for start in range(0, total, length))
            run = run_file(task, write_events(scratch / "long.jsonl", ({"state": text} for text in texts)))
            cells.append(f"{1000 / run.rate:,.0f} ms, {run.megabytes:,.0f} MB")
        rows.append([report.model_name(model), *cells])
    return report.table(["One text in int8; peak memory", *(f"{length:,} words" for length in lengths)], rows)
