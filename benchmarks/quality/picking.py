"""What picked labels are worth beside random ones, and how long picking and the labelling page take."""

import argparse
import json
import random
import re
import resource
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

import riparian
from harness import datasets, report
from harness.datasets import Labelled
from harness.timing import RIPARIAN, running
from harness.workloads import MINILM, intents_by_name, write_events, write_task
from riparian import Settings, Task
from riparian.engine.runtime.pool import EnginePool
from riparian.learning.picking.picker import Picker
from riparian.schemas.event import PICKED
from riparian.stream_worker.events.record import record_of_value

_DRAWS = 5
_TESTED = 2000
_POOL = 100_000
_KEY_PRESSES = 400


def _task(scratch: Path, messages: Labelled) -> Path:
    return write_task(scratch, MINILM, "int8", {"questions": {"q": intents_by_name(messages)}})


def _events(messages: Labelled) -> list[dict[str, Any]]:
    return [{"state": text, "labels": {"q": label}} for text, label in messages]


def _picker(task: Task, texts: list[str]) -> Picker:
    return Picker(
        task, EnginePool(Settings()), "the pool", map(record_of_value, ({"state": text} for text in texts), count())
    )


def _by_picking(task: Task, pool: Labelled, first: Labelled, rounds: list[int], seed: int) -> Task:
    """Picks, labels and fits in turn, with the data's own labels in a person's place."""
    picker = _picker(task, [text for text, _ in pool])
    names = list(task.questions["q"].options)
    rows = {text: row for row, (text, _) in enumerate(pool)}
    labels = {str(rows[text]): {"q": names.index(label)} for text, label in first}
    events = _events(first)
    for size in rounds:
        if events:
            picker.judge_with(task, Path(riparian.fit(task, events).fitted).read_bytes())
        for row, reason in picker.pick(size, labels, seed=seed):
            text, label = pool[int(picker.ids[row])]
            labels[picker.ids[row]] = {"q": names.index(label)}
            events.append({"state": text, "labels": {"q": label}, PICKED: reason})
    return riparian.fit(task, events)


def _accuracies(task: Task, test: Labelled) -> tuple[float, float]:
    figures = riparian.evaluate(task, _events(test)).questions["q"]
    return figures.accuracy, figures.accuracy if figures.none is None else figures.none.choice_accuracy


def _row(name: str, draws: list[list[tuple[float, float]]]) -> list[str]:
    return [name, *("{:.3f} ({:.3f})".format(*np.mean(side, axis=0)) for side in zip(*draws, strict=True))]


def _bank(options: argparse.Namespace, scratch: Path) -> list[str]:
    messages, draws = list(dict(datasets.intents(options.data)).items()), []
    task = Task.load(_task(scratch, messages))
    for seed in range(_DRAWS):
        random.Random(seed).shuffle(messages)
        test, pool = messages[:_TESTED], messages[_TESTED:]
        first, others = datasets.draw(pool, 2, seed)
        picked = _by_picking(task, pool, first, [154] * 4, seed)
        draws.append([_accuracies(own, test) for own in (picked, riparian.fit(task, _events(first + others[:616])))])
    return _row("Banking77: two an intent, and then four rounds of 154", draws)


def _skewed(options: argparse.Namespace, scratch: Path) -> list[str]:
    requests, draws = list(dict(datasets.home_requests(options.data)).items()), []
    sizes = {label: sum(own == label for _, own in requests) for label in sorted({label for _, label in requests})}
    for seed in range(_DRAWS):
        names = random.Random(seed).sample([label for label, size in sizes.items() if size >= 160], 30)
        common, _ = datasets.draw([one for one in requests if one[1] in names[:10]], 160, seed)
        rare, _ = datasets.draw([one for one in requests if one[1] in names[10:]], 20, seed)
        stream = common + rare
        random.Random(seed).shuffle(stream)
        test, pool = stream[:500], stream[500:]
        task = Task.load(_task(scratch, stream))
        picked = _by_picking(task, pool, [], [60, 45, 45], seed)
        draws.append([_accuracies(own, test) for own in (picked, riparian.fit(task, _events(pool[:150])))])
    return _row("30 of HWU64's intents, ten of them eight times as common: rounds of 60, 45 and 45", draws)


def _pick_among_many(task: Path, texts: list[str]) -> tuple[float, float]:
    """Returns the seconds after encoding, and the peak memory of this process."""
    picker = _picker(Task.load(task), texts)
    began = time.perf_counter()
    picker.judge()
    picker.pick(100, {})
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _page_milliseconds(options: argparse.Namespace, scratch: Path) -> tuple[list[float], float]:
    """Labels as fast as ten keys a second. Returns each label's time, and the share of them during a fit."""
    messages = dict(datasets.intents(options.data))
    events = write_events(scratch / "events.jsonl", ({"state": text} for text in messages))
    command = [*RIPARIAN, "label", _task(scratch, list(messages.items())), events, "--labels", scratch / "labels.jsonl"]
    with running([*command, "--port", 0], scratch / "label.log", "label at"):
        url = re.search(r"http://[\d.:]+", (scratch / "label.log").read_text())[0]

        def act(**action: object) -> dict[str, Any]:
            with urllib.request.urlopen(f"{url}/act", json.dumps({"tab": "a", **action}).encode()) as reply:
                return json.load(reply)

        view, times, fitting = act(do="look"), [], []
        for _ in range(_KEY_PRESSES):
            time.sleep(0.1)
            event, began = view["event"], time.perf_counter()
            named = {name: event[name] for name in ("row", "id", "reason")}
            view = act(do="label", labels={"q": messages[event["text"]]}, **named)
            times.append(1000 * (time.perf_counter() - began))
            fitting.append(view["is_fitting"])
    return times, mean(fitting)


def measure(options: argparse.Namespace, scratch: Path) -> str:
    return report.table(["Labels", "Picked", "Random"], [_bank(options, scratch), _skewed(options, scratch)])


def speed(options: argparse.Namespace, scratch: Path) -> str:
    messages = datasets.intents(options.data)
    riparian.fit(Task.load(_task(scratch, messages)), _events(datasets.draw(messages, 4, 0)[0])).save(
        scratch / "fit.toml"
    )
    texts = list(islice(map("{} ({})".format, cycle(datasets.shuffled_tickets(options.data)), count()), _POOL))
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        seconds, megabytes = fresh.submit(_pick_among_many, scratch / "fit.toml", texts).result()
    times, fitting = _page_milliseconds(options, scratch)
    return (
        f"With 77 options, picking among {_POOL:,} encoded events took {seconds:.1f} s, and at most "
        f"{megabytes:,.0f} MB. The page's server answered {_KEY_PRESSES} labels, {fitting:.0%} of them during a fit, "
        f"in {np.median(times):.0f} ms at the median and {max(times):.0f} ms at most."
    )
