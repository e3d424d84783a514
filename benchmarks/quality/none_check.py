"""What the none check keeps and catches, what it does to the precision of `act`, and what it costs."""

import argparse
import random
import time
from pathlib import Path
from statistics import mean, median

from msgspec.structs import replace

from harness import datasets, report
from harness.datasets import Labelled
from harness.workloads import INTENT, MINILM, write_task
from quality.trials import fitted
from riparian import Answer, Judge, Settings, Task
from riparian.schemas.decision import likeliest
from riparian.schemas.questions import NONE

_DRAWS = 5
_LABELS = 16
_LABELS_FOR_A_PROMISE = 32
_OFF_TOPIC = 1500
_RATE_ROUNDS = 9


def _answers(judge: Judge, messages: Labelled) -> list[Answer]:
    return [decision.answers["q"] for decision in judge.decide({"state": text} for text, _ in messages)]


def _turned_away(judge: Judge, messages: Labelled) -> float:
    return mean(likeliest(answer)[0] == NONE for answer in _answers(judge, messages))


def _off_topic(messages: Labelled, known: set[str], seed: int, count: int) -> Labelled:
    return random.Random(seed).sample([(text, NONE) for text, label in messages if label not in known], count)


def _six_intents(options: argparse.Namespace, scratch: Path) -> list[list[str]]:
    bank, home = datasets.intents(options.data), datasets.home_requests(options.data)
    task = write_task(scratch, MINILM, "int8", {"questions": {"q": INTENT}})
    figures: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(_DRAWS):
        train, real = datasets.draw(datasets.intents(options.data, datasets.SIX_INTENTS), _LABELS, seed)
        others = _off_topic(bank, set(datasets.SIX_INTENTS), seed, _LABELS + _OFF_TOPIC)
        far = _off_topic(home, set(), seed, _OFF_TOPIC)
        for name, labels in (
            ("None", []),
            ("16 of each", train),
            ("And 16 near ones as (none)", train + others[:_LABELS]),
        ):
            judge = Judge(Task.load(fitted(task, labels) if labels else task))
            found = (1 - _turned_away(judge, real), _turned_away(judge, others[_LABELS:]), _turned_away(judge, far))
            figures.setdefault(name, []).append(found)
    return [[name, *(f"{mean(column):.3f}" for column in zip(*draws, strict=True))] for name, draws in figures.items()]


def _ten_home_intents(options: argparse.Namespace, scratch: Path) -> list[str]:
    home = datasets.home_requests(options.data)
    kept, caught = [], []
    for seed in range(_DRAWS):
        names = random.Random(seed).sample(sorted({label for _, label in home}), 10)
        question = INTENT | {"criteria": {name: name.replace("_", " ") for name in names}}
        train, real = datasets.draw([message for message in home if message[1] in names], _LABELS, seed)
        judge = Judge(Task.load(fitted(write_task(scratch, MINILM, "int8", {"questions": {"q": question}}), train)))
        kept.append(1 - _turned_away(judge, real))
        caught.append(_turned_away(judge, _off_topic(home, set(names), seed, _OFF_TOPIC)))
    return ["Ten of HWU64's intents, 16 of each", f"{mean(kept):.3f}", f"{mean(caught):.3f}", ""]


def _acting(options: argparse.Namespace, scratch: Path) -> list[list[str]]:
    """Fits for a precision of 0.95, and tests on real messages among 1,500 off-topic ones, half near and half far."""
    bank, home = datasets.intents(options.data), datasets.home_requests(options.data)
    figures: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(_DRAWS):
        train, real = datasets.draw(datasets.intents(options.data, datasets.SIX_INTENTS), _LABELS_FOR_A_PROMISE, seed)
        off_topic = _off_topic(bank, set(datasets.SIX_INTENTS), seed, _OFF_TOPIC) + _off_topic(
            home, set(), seed, _OFF_TOPIC
        )
        labelled, tested = off_topic[1::15], off_topic[::2]
        labelled = [message for message in labelled if message not in tested]
        for name, keys, labels in (
            ("Without the check", {"none_check": False}, train),
            ("With it", {}, train),
            ("With it, and 100 labelled (none)", {}, train + labelled),
        ):
            task = write_task(scratch, MINILM, "int8", keys | {"questions": {"q": INTENT}})
            answers = _answers(Judge(Task.load(fitted(task, labels, "--target-precision", "0.95"))), real + tested)
            acted = [
                (one.choice, label)
                for one, (_, label) in zip(answers, real + tested, strict=True)
                if one.action == "act"
            ]
            wrongly = sum(label == NONE for _, label in acted)
            right = sum(choice == label for choice, label in acted)
            if acted:
                figures.setdefault(name, []).append(((len(acted) - wrongly) / len(real), wrongly, right / len(acted)))
    rows = []
    for name, draws in figures.items():
        covered, wrongly, precision = map(mean, zip(*draws, strict=True))
        rows.append([name, f"{len(draws)} of {_DRAWS}", f"{covered:.3f}", f"{wrongly:.0f}", f"{precision:.3f}"])
    return rows


def _cost(options: argparse.Namespace, scratch: Path) -> float:
    """Returns the share of the rate that a fitted check takes. The two tasks take turns."""
    train, _ = datasets.draw(datasets.intents(options.data, datasets.SIX_INTENTS), _LABELS, seed=0)
    task = Task.load(fitted(write_task(scratch, MINILM, "int8", {"questions": {"q": INTENT}}), train))
    judges = [Judge(replace(task, none_check=is_on), Settings(result_seconds=0)) for is_on in (False, True)]
    events = datasets.shuffled_tickets(options.data)[:1000]
    ratios = []
    for _ in range(_RATE_ROUNDS):
        seconds = []
        for judge in judges:
            began = time.perf_counter()
            judge.decide(events)
            seconds.append(time.perf_counter() - began)
        ratios.append(seconds[0] / seconds[1])
    return 1 - median(ratios)


def measure(options: argparse.Namespace, scratch: Path) -> str:
    caught = [*_six_intents(options, scratch), _ten_home_intents(options, scratch)]
    acting = ["Fitted for 0.95", "Draws with an `act`", "Real ones acted on", "Off-topic ones acted on", "Precision"]
    return "\n\n".join(
        [
            report.table(["Labels", "Real messages kept", "Near caught", "Far caught"], caught),
            report.table(acting, _acting(options, scratch)),
            f"The fitted check took {_cost(options, scratch):.1%} of the rate.",
        ]
    )
