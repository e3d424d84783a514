"""A student's accuracy beside its teacher's, the share that it answers, and whether its promise holds."""

import argparse
import random
import time
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

from harness import datasets, report
from harness.datasets import Labelled
from harness.workloads import MINILM, SENTIMENT, SMOLLM_360M, SPAM, intents_by_name, write_task
from quality.trials import distilled, fitted, recorded
from riparian import Answer, Judge, Settings, Task
from riparian.engine.student.margins import effect
from riparian.learning.distil.threshold import least_margin
from riparian.schemas.decision import likeliest

_TESTED = 1500
_AGREEMENT = 0.98
_SPLITS = 100
_TAUGHT_BY_LANGUAGE_MODEL = 3000


class _Result(NamedTuple):
    answers: list[Answer]
    accuracy: float  # An event that is turned away counts as a mistake.
    choice_accuracy: float
    rate: float

    @property
    def cell(self) -> str:
        own = f"{self.accuracy:.3f}"
        return own if self.answers[0].none_probability is None else f"{own} ({self.choice_accuracy:.3f})"


def _result(task: Path, test: Labelled) -> _Result:
    judge = Judge(Task.load(task), Settings(result_seconds=0))
    began = time.perf_counter()
    answers = [decision.answers["q"] for decision in judge.decide({"state": text} for text, _ in test)]
    rate = len(test) / (time.perf_counter() - began)
    pairs = [(answer, label) for answer, (_, label) in zip(answers, test, strict=True)]
    accuracy = mean(likeliest(answer)[0] == label for answer, label in pairs)
    return _Result(answers, accuracy, mean(answer.choice == label for answer, label in pairs), rate)


def _held_out(messages: Labelled) -> tuple[Labelled, Labelled]:
    distinct = list(dict(messages).items())
    random.Random(0).shuffle(distinct)
    return distinct[_TESTED:], distinct[:_TESTED]


def _three_ways(teacher: Path, stream: Labelled, test: Labelled) -> tuple[_Result, _Result, _Result]:
    """Returns the results of the teacher, of its student alone, and of the student that hands on."""
    recording = recorded(teacher, stream)
    alone, first = (distilled(teacher, recording, agreement) for agreement in (0, _AGREEMENT))
    return _result(teacher, test), _result(alone, test), _result(first, test)


def _handing_on(teacher: _Result, first: _Result) -> list[str]:
    pairs = zip(teacher.answers, first.answers, strict=True)
    agreement = mean(likeliest(one)[0] == likeliest(other)[0] for one, other in pairs)
    return [f"{mean(answer.student for answer in first.answers):.0%}", f"{agreement:.3f}"]


def _broken_promises(teacher: Path, stream: Labelled, test: Labelled) -> str:
    """Teaches one student on half of the stream, and splits all the other events anew for each try."""
    taught, others = stream[: len(stream) // 2], stream[len(stream) // 2 :] + test
    judge = Judge(Task.load(distilled(teacher, recorded(teacher, taught), _AGREEMENT)))
    student = judge._loaded_task.cascade.student
    opinions = student.opinions(student.reader.read([text for text, _ in others])[0])
    pairs = zip(student.answers_of(opinions, np.arange(len(others))), _result(teacher, others).answers, strict=True)
    disagrees = np.array([effect(own, []) != effect({"q": teachers}, []) for own, teachers in pairs])
    would_be_lost = disagrees & (opinions.novelties <= student.terms.most_novelty)
    broken = 0
    for seed in range(_SPLITS):
        chosen_on, checked_on = np.split(np.random.default_rng(seed).permutation(len(others)), [len(stream) // 5])
        margin = least_margin(opinions.margins[chosen_on], would_be_lost[chosen_on], _AGREEMENT)
        broken += (would_be_lost & (opinions.margins >= margin))[checked_on].mean() > 1 - _AGREEMENT
    return (
        f"On Banking77 the promise was broken in {broken} of {_SPLITS} seeded splits, each of which chose one "
        f"student's threshold on {len(chosen_on):,} events and checked it on {len(checked_on):,} others."
    )


def measure(options: argparse.Namespace, scratch: Path) -> str:
    bank = _held_out(datasets.intents(options.data))
    home = datasets.home_requests(options.data, "train"), datasets.home_requests(options.data, "test")
    work = [
        ("Banking77", intents_by_name(bank[0]), bank, 10),
        ("Banking77", intents_by_name(bank[0]), bank, None),
        ("HWU64", intents_by_name(home[0]), home, 10),
        ("HWU64", intents_by_name(home[0]), home, None),
        ("SST-2", SENTIMENT, _held_out(datasets.reviews(options.data)), 500),
        ("Spam", SPAM, _held_out(datasets.text_messages(options.data)), 100),
    ]
    rows = []
    for name, question, (stream, test), each in work:
        labels = stream if each is None else datasets.draw(stream, each, seed=0)[0]
        keys = {"questions": {"q": question}, "overflow": "truncate"}
        task = fitted(write_task(scratch, MINILM, "int8", keys), labels)
        teacher, alone, first = _three_ways(task, stream, test)
        labelled = "all labels" if each is None else f"{each} labels each"
        rows.append([f"{name}, {labelled}", teacher.cell, alone.cell, *_handing_on(teacher, first)])
        if (name, each) == ("Banking77", None):
            promise = _broken_promises(task, stream, test)
    headings = ["Accuracy", "Teacher", "Student alone", f"At {_AGREEMENT}: it answers", "Agreement"]
    return f"{report.table(headings, rows)}\n\n{promise}"


def of_language_model(options: argparse.Namespace, scratch: Path) -> str:
    stream, test = _held_out(datasets.text_messages(options.data))
    keys = {"questions": {"q": SPAM}, "overflow": "truncate", "layout": "questions-first"}
    task = fitted(write_task(scratch, SMOLLM_360M, "int8", keys), datasets.draw(stream, 50, seed=0)[0])
    teacher, alone, first = _three_ways(task, stream[:_TAUGHT_BY_LANGUAGE_MODEL], test)
    rows = []
    for name, result in (
        ("SmolLM2-360M", teacher),
        (f"Its student first, at {_AGREEMENT}", first),
        ("Its student alone", alone),
    ):
        found = [
            answer.choice == "spam" for answer, (_, label) in zip(result.answers, test, strict=True) if label == "spam"
        ]
        rows.append([name, result.cell, f"{mean(found):.3f}", *_handing_on(teacher, result), f"{result.rate:,.0f}"])
    return report.table(["Spam", "Accuracy", "Spam found", "The student answers", "Agreement", "Events/s"], rows)
