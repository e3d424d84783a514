"""Encoders beside ONNX Runtime and OpenVINO: MiniLM on texts, and SigLIP on frames."""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import av
import numpy as np

from harness import datasets, report
from harness.machine import ROOT
from harness.timing import let_threads_settle, run_rate, take_turns, without_answer_cache
from harness.workloads import CAR, INTENT, MINILM, SIGLIP, SMOLVLM, write_events, write_task
from riparian import Judge, Settings, Task
from riparian.engine.models.frames import Frame
from riparian.kernels.cpu.backend import CpuOps

_SINGLE_EVENTS = 300
_FRAMES = 24
_FRAME_SIDE = 224


def _cosine(vectors: np.ndarray, expected: np.ndarray) -> str:
    return f"{(vectors * expected).sum(1).mean():.4f}"


def _rate_cells(rates: dict[str, list[float]], peers: Mapping[str, object]) -> dict[str, list[str]]:
    """Returns each contestant's name, its rate, and that over the fastest peer's."""
    fastest = max(median(rates[name]) for name in peers)
    return {
        name: [f"{name}, {peers[name]}" if name in peers else name, report.rate(own), f"{median(own) / fastest:.2f}"]
        for name, own in rates.items()
    }


def _milliseconds_alone(decide: Callable[[list[str]], object], texts: Sequence[str]) -> float:
    let_threads_settle()
    times = []
    for text in texts:
        began = time.perf_counter()
        decide([text])
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


@without_answer_cache
def measure_texts(options: argparse.Namespace, scratch: Path) -> str:
    from peers.encoders import MiniLm, Setting, best_setting, rate
    from peers.runtimes import VERSIONS

    texts = list(islice(datasets.tickets(options.data), 10_000))
    rounds, threads = options.rounds, CpuOps().threads
    events = write_events(scratch / "events.jsonl", ({"state": text} for text in texts))
    one_question = {"questions": {"intent": INTENT}}
    ten_questions = {"questions": {f"intent{number}": INTENT for number in range(10)}}
    tasks = {
        "Riparian int8, one question": write_task(scratch / "one", MINILM, "int8", one_question),
        "Riparian int8, ten questions": write_task(scratch / "ten", MINILM, "int8", ten_questions),
        "Riparian float32, one question": write_task(scratch / "exact", MINILM, "float32", one_question),
    }
    minilm = MiniLm()
    openers = minilm.peers()
    peers = {name: best_setting(minilm, opener, threads, texts[::12]) for name, opener in openers.items()}
    contestants = {name: partial(run_rate, task, events) for name, task in tasks.items()}
    contestants |= {name: partial(rate, minilm, setting, texts) for name, setting in peers.items()}
    rows = _rate_cells(take_turns(contestants, rounds), peers)

    sample = texts[:: max(1, len(texts) // _SINGLE_EVENTS)]
    judges = {name: Judge(Task.load(task), Settings(result_seconds=0)) for name, task in tasks.items()}
    deciders: dict[str, Callable[[list[str]], Any]] = {name: judge.decide for name, judge in judges.items()}
    for name, opener in openers.items():
        deciders[name] = partial(minilm.vectors, Setting(opener(threads, 1), callers=1, batch_size=1))
    alone = take_turns({name: partial(_milliseconds_alone, one, sample) for name, one in deciders.items()}, rounds)

    stages = {name: judge._loaded_task.stages[0] for name, judge in judges.items()}
    vectors = {name: s.engine.encode_texts([*map(s.prompt.text_tokens, sample)]) for name, s in stages.items()}
    vectors |= {name: minilm.vectors(setting, sample) for name, setting in peers.items()}
    for name, row in rows.items():
        row += [f"{median(alone[name]):.2f}", _cosine(vectors[name], vectors["Riparian float32, one question"])]
    headings = ["all-MiniLM-L6-v2", "Events a second", "Over fastest peer", "One event, ms", "Cosine with float32"]
    setup = f"{len(texts):,} events; {rounds} rounds; {VERSIONS}. Tickets: {datasets.tickets_source(options.data)}."
    return f"{report.table(headings, rows.values())}\n\n{setup}"


def _resized_frames(video: str) -> list[np.ndarray]:
    with av.open(video) as container:
        frames = [
            frame.to_ndarray(width=_FRAME_SIDE, height=_FRAME_SIDE, format="rgb24")
            for frame in islice(container.decode(video=0), 1000)
        ]
    return list(islice(cycle(frames[:: max(1, len(frames) // _FRAMES)]), _FRAMES))


def _tower_table(video: str, tasks: dict[str, Path], rounds: int, threads: int) -> str:
    from peers.encoders import Siglip, best_setting, rate

    frames = _resized_frames(video)
    engines = {name: Judge(Task.load(task))._loaded_task.stages[0].engine for name, task in tasks.items()}
    vectors = {}

    def own_rate(name: str) -> float:
        let_threads_settle()
        began = time.perf_counter()
        vectors[name] = np.array([engines[name].encode_frame(Frame(pixels, "0", _FRAME_SIDE)) for pixels in frames])
        return len(frames) / (time.perf_counter() - began)

    siglip = Siglip()
    peers = {name: best_setting(siglip, one, threads, frames[:8]) for name, one in siglip.peers(frames[::3]).items()}
    contestants = {name: partial(own_rate, name) for name in engines}
    contestants |= {name: partial(rate, siglip, setting, frames) for name, setting in peers.items()}
    rows = _rate_cells(take_turns(contestants, rounds), peers)
    vectors |= {name: siglip.vectors(setting, frames) for name, setting in peers.items()}
    for name, row in rows.items():
        row.append(_cosine(vectors[name], vectors["Riparian float32"]))
    return report.table(["SigLIP base", "Frames a second", "Over fastest peer", "Cosine with float32"], rows.values())


@without_answer_cache
def measure_frames(options: argparse.Namespace, scratch: Path) -> str:
    video = options.video or str(ROOT / "examples/traffic.mp4")
    rounds, threads = options.rounds, CpuOps().threads
    keys = {"questions": {"car": CAR}}
    tasks = {f"Riparian {kind}": write_task(scratch / kind, SIGLIP, kind, keys) for kind in ("int8", "float32")}
    smolvlm = write_task(scratch / "smolvlm", SMOLVLM, "int8", {"questions": {"car": {**CAR, "criteria": {}}}})
    contestants = {
        "SigLIP base": partial(run_rate, tasks["Riparian int8"], video, "--fps", "1"),
        "SmolVLM-256M": partial(run_rate, smolvlm, video, "--fps", "1"),
    }
    rates = take_turns(contestants, rounds)
    slowest = median(rates["SmolVLM-256M"])
    rows = [[name, report.rate(own_rates), f"{median(own_rates) / slowest:.1f}"] for name, own_rates in rates.items()]
    whole = report.table([f"`riparian run` on {Path(video).name}, int8", "Frames a second", "Over SmolVLM"], rows)
    return f"{_tower_table(video, tasks, rounds, threads)}\n\n{whole}"
