"""Frames a second on a vision model, beside two ways to get the same answers from transformers."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import av
import msgspec
import numpy as np

from harness import machine, report
from harness.workloads import SMOLVLM, WINDOW, model_folder, task_table
from peers.passes import Pass, Planner
from peers.transformers import VisionTransformers
from riparian import Judge, Task
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.scoring.kinds import load_prompt
from riparian.kernels.cpu.backend import CpuOps
from riparian.schemas.task import Input
from riparian.stream_worker.events.images import frame_bytes
from riparian.stream_worker.sources.inputs import read_records

_THINGS = ["a car", "a person", "smoke", "an animal"]
_QUESTIONS = {f"q{n}": {"type": "noul", "instructions": f"Is there {thing}?"} for n, thing in enumerate(_THINGS)}
_STILL = 8
_NAIVE, _BY_HAND = "transformers, the whole window each time", "transformers, features and KV cache reused"

Runner = Callable[[list[bytes]], tuple[float, list[float]]]  # seconds a frame, and each answer's probability of yes


def made_up_frames() -> Iterator[bytes]:
    """Yields the example's frames with a sensor's noise, so that no frame comes twice."""
    noise = np.random.default_rng(0)
    with av.open(machine.ROOT / "examples/traffic.mp4") as video:
        clip = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    for pixels in cycle(clip):
        yield frame_bytes((pixels + noise.integers(-2, 3, pixels.shape)).clip(0, 255).astype(np.uint8))


def frames_of(path: str) -> Iterator[bytes]:
    """Returns a real video's distinct frames."""
    return iter(dict.fromkeys(record.value for record in islice(read_records(path, Input()), 1000)))


def _task(precision: str = "float32", **window: int) -> Task:
    keys = {"questions": _QUESTIONS, "window": {"size": WINDOW, **window}}
    return msgspec.convert(task_table(SMOLVLM, precision, keys), Task)


def _ours(task: Task, encoded: list[int]) -> Runner:
    judge = Judge(task)

    def run(frames: list[bytes]) -> tuple[float, list[float]]:
        began = time.perf_counter()
        decisions = judge.decide(frames)
        encoded.extend(decision.usage.encoded_frames for decision in decisions)
        return (time.perf_counter() - began) / len(frames), [a.noul for d in decisions for a in d.answers.values()]

    return run


def _theirs(peer: VisionTransformers, task: Task, reuses: bool) -> Runner:
    planner = Planner(load_prompt(task, Checkpoint(task.model)))

    def plan(frames: list[bytes]) -> list[Pass]:
        if reuses:
            return planner.plan(frames)
        planner.plan(frames[:-1])  # every frame costs the same, so a round times only its last
        planner.forget_cache()
        peer.reset()
        return planner.plan(frames[-1:])

    def run(frames: list[bytes]) -> tuple[float, list[float]]:
        passes, began = plan(frames), time.perf_counter()
        logits = [pair for tree in passes for pair in peer.run(tree)]
        seconds = (time.perf_counter() - began) / (len(frames) if reuses else 1)
        return seconds, [1 / (1 + np.exp(no - yes)) for yes, no in logits]

    return run


def measure(options: argparse.Namespace, scratch: Path) -> str:
    frames = frames_of(options.video) if options.video else made_up_frames()
    rounds, threads = options.rounds, CpuOps().threads
    folder = str(model_folder(SMOLVLM))
    dtype = min(
        ("float32", "bfloat16"), key=lambda dtype: VisionTransformers.load(folder, dtype, threads).tower_seconds()
    )
    still = f"Riparian int8, `still = {_STILL}`"
    encoded: dict[str, list[int]] = {name: [] for name in ("Riparian float32", "Riparian int8", still)}
    tasks = _task(), _task("int8"), _task("int8", still=_STILL)
    runners = {name: _ours(task, encoded[name]) for name, task in zip(encoded, tasks, strict=True)}
    runners[_BY_HAND] = _theirs(VisionTransformers.load(folder, dtype, threads), _task(), reuses=True)
    runners[_NAIVE] = _theirs(VisionTransformers.load(folder, dtype, threads), _task(hop=1), reuses=False)
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    changes: dict[str, list[float]] = {name: [] for name in runners}
    for number in range(rounds + 1):  # the first fills the window
        hop, expected = list(islice(frames, WINDOW)), None
        for name, run in runners.items():
            took, answers = run(hop)
            print(f"  {name:45}{1000 * took:10.0f} ms a frame", file=sys.stderr)
            expected = expected or answers
            if number > 0:
                seconds[name].append(took)
            if name != _NAIVE or number == 0:  # Only the naive peer's first window is the same as Riparian's.
                changes[name] += list(np.abs(np.subtract(answers, expected[-len(answers) :])))
    rows = [
        [
            name,
            report.milliseconds(seconds[name]),
            *(f"{median(seconds[peer]) / median(seconds[name]):.1f}" for peer in (_NAIVE, _BY_HAND)),
            f"{np.mean(changes[name]):.4f}",
        ]
        for name in runners
    ]
    headings = ["Milliseconds a frame", "Over the whole window", "Over reuse by hand", "Difference in answers"]
    timed = encoded[still][WINDOW:]
    note = f"transformers was fastest in {dtype}. With `still`, {sum(timed)} of {len(timed)} frames were encoded."
    return f"{report.table([report.model_name(SMOLVLM), *headings], rows)}\n\n{note}"
