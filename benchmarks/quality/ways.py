"""What each way of fitting an encoder gains on public data, beside TF-IDF."""

import argparse
import csv
import random
import re
import sys
import time
from pathlib import Path
from statistics import mean, mode
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline

from harness import datasets, report
from harness.workloads import MINILM, intents_by_name, write_task
from riparian import Judge, Settings, Task
from riparian.engine.runtime.pool import EnginePool
from riparian.learning.fit.fitting import Fitting, Tuning
from riparian.learning.fit.thresholds.targets import TargetFlags
from riparian.learning.labels.example_reader import LabelledInputs, NamedInput
from riparian.stream_worker.events.record import record_of_value

_DRAWS = 8

Labelled = list[tuple[Any, str]]  # state and label


class Split(NamedTuple):
    train: Labelled
    test: Labelled
    unlabelled: Labelled = ()


class Result(NamedTuple):
    figure: float
    way: str
    seconds: float


def _tickets(folder: Path | None) -> list[Split]:
    csv.field_size_limit(sys.maxsize)
    rows = datasets.read_csv(datasets.find(folder, datasets.LONG_TICKETS))
    tickets = [({"title": row["title"], "body": row["body"]}, row["label"]) for row in rows]
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(tickets, [label for _, label in tickets])
    return [Split(*([tickets[row] for row in part] for part in fold)) for fold in folds]


def _banking(folder: Path | None, seed: int) -> Split:
    train, others = datasets.draw(datasets.intents(folder), 10, seed)
    test, unlabelled = datasets.draw(others, 20, seed)
    return Split(train, test, unlabelled)


def _home(folder: Path | None, seed: int) -> Split:
    train, unlabelled = datasets.draw(datasets.home_requests(folder, "train"), 10, seed)
    return Split(train, datasets.home_requests(folder, "test"), unlabelled)


def _reviews(folder: Path | None, seed: int) -> Split:
    reviews = list(dict(datasets.reviews(folder)).items())
    random.Random(seed).shuffle(reviews)
    return Split(reviews[:1000], reviews[1000:])


def _figure(split: Split, answers: list[str], is_f1: bool) -> float:
    truth = [label for _, label in split.test]
    return f1_score(truth, answers, average="macro") if is_f1 else accuracy_score(truth, answers)


def _tf_idf(split: Split, is_f1: bool) -> float:
    """Returns the better figure of words alone, and of words with pairs."""

    def texts(events: Labelled) -> list[str]:
        return [state if isinstance(state, str) else "\n".join(state.values()) for state, _ in events]

    figures = []
    for longest in (1, 2):
        words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, longest), min_df=longest)
        model = make_pipeline(words, LogisticRegression(C=100, max_iter=1000))
        model.fit(texts(split.train), [label for _, label in split.train])
        figures.append(_figure(split, model.predict(texts(split.test)), is_f1))
    return max(figures)


def _fit(split: Split, is_f1: bool, scratch: Path, tunes: bool = False) -> Result:
    """The answer is the likeliest option, whatever the none check says."""
    question = intents_by_name(split.train)
    task = Task.load(write_task(scratch, MINILM, "int8", {"questions": {"q": question}}))
    events = [{"state": state, "labels": {"q": label}} for state, label in split.train]
    events += [{"state": state} for state, _ in split.unlabelled]
    labelled = LabelledInputs([NamedInput("events", map(record_of_value, events, range(len(events))))])
    began = time.perf_counter()
    with TemporaryDirectory(dir=scratch) as draft:
        tuning = Tuning(Path(draft)) if tunes else None
        new = Fitting(task, labelled, TargetFlags(None, None, (), None), False, tuning).run(EnginePool(Settings()))
        seconds = time.perf_counter() - began
        new.task.save_with(str(scratch / "fitted.toml"), {"fitted": new.fitted})
        decisions = Judge(Task.load(scratch / "fitted.toml")).decide({"state": state} for state, _ in split.test)
    answers = [decision.answers["q"].choice if decision.answers else "" for decision in decisions]
    way = new.questions["q"].winner.name
    if tunes:
        way = "tuned" if new.is_tuned else "plain"
    result = Result(_figure(split, answers, is_f1), way, seconds)
    print(result, new.verdict or "", file=sys.stderr, flush=True)
    return result


def _cell(results: list[Result]) -> str:
    figures = [result.figure for result in results]
    return f"{mean(figures):.3f} ({min(figures):.3f} to {max(figures):.3f})"


def _commonest_way(results: list[Result]) -> str:
    way = mode(re.sub(r"[\d,]+ (?=unlabelled)", "", result.way) for result in results)
    return f"{way}; {mean(result.seconds for result in results):.0f} s"


def measure(options: argparse.Namespace, scratch: Path) -> str:
    draws = range(_DRAWS)
    works = {
        "Long tickets, 1,200 labels": _tickets(options.data),
        "Banking77, 10 labels each": [_banking(options.data, seed) for seed in draws],
        "HWU64, 10 labels each": [_home(options.data, seed) for seed in draws],
        "SST-2, 1,000 labels": [_reviews(options.data, seed) for seed in draws],
    }
    rows = []
    for name, splits in works.items():
        is_f1 = name.startswith("Long")
        fits = [_fit(split, is_f1, scratch) for split in splits]
        baseline = (
            "see the README" if name.startswith("Banking") else f"{mean(_tf_idf(split, is_f1) for split in splits):.3f}"
        )
        tuned = _fit(splits[0], is_f1, scratch, tunes=True)
        kept = "" if tuned.way == "tuned" else ", not kept"
        on_first = f"{fits[0].figure:.3f} to {tuned.figure:.3f}{kept}; {tuned.seconds:.0f} s"
        rows.append([name, baseline, _cell(fits), _commonest_way(fits), on_first])
    return report.table(["MiniLM in int8", "TF-IDF", "`fit` (range)", "What won", "`--tune`, on the first split"], rows)
