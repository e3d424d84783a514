"""Times Riparian and the peers on one model, taking turns round by round."""

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from unittest import mock

import msgspec
import numpy as np

from harness.timing import let_threads_settle
from harness.workloads import Event, Workload
from peers.passes import USUAL_SIZE, Pass, PassSize, Planner
from riparian import Judge, NoulAnswer, Settings
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.config import Config
from riparian.engine.models.decoder import Decoder
from riparian.engine.scoring.kinds import load_prompt
from riparian.kernels.protocol import Step

_MARGINS = {1: 2.0, 2: 1.3}  # From each of these rounds on, a peer is dropped if it is this many times slower.
# This peer quantises a whole tensor with one scale, which moves a language model's answers far from float32's.
UNFAITHFUL = "ONNX Runtime int8"

Probabilities = dict[tuple[int, str], list[float]]  # by event and question


class Race(NamedTuple):
    """Each dictionary is by contestant."""

    model: str
    title: str
    seconds: dict[str, list[float]]  # per event, a figure for each round
    change: dict[str, float]  # against Riparian float32: the mean of each answer's largest difference
    work: dict[str, dict[str, float]]  # per event


class Peer(Protocol):
    version: str
    pass_size: PassSize

    def reset(self) -> None: ...
    def run(self, tree: Pass) -> list[np.ndarray]: ...


def load_peers(folder: str, threads: int) -> dict[str, Peer]:
    from peers.graph_runtime import graph_peers

    return dict(graph_peers(folder, threads))


def load_slow_peers(folder: str, threads: int, scratch: Path) -> dict[str, Peer]:
    """Returns the peers that have never been the fastest in any workload."""
    from peers.llama_cpp import LlamaCpp
    from peers.transformers import Transformers

    return {
        "llama.cpp Q8_0": LlamaCpp(folder, threads, scratch),
        "transformers bfloat16": Transformers.load(folder, "bfloat16", threads),
    }


class Ours:
    """The whole pipeline, from a record's bytes to a decision's."""

    def __init__(self, workload: Workload, model: str, precision: str, settings: Settings) -> None:
        self._judge = Judge(workload.task(model, precision), settings)

    def run(self, events: list[Event], _: list[Pass]) -> Probabilities:
        decisions = self._judge.decide(map(msgspec.json.encode, events))
        msgspec.json.encode(decisions)
        return {
            (index, name): [a.noul, 1 - a.noul] if isinstance(a, NoulAnswer) else list(a.probabilities.values())
            for index, decision in enumerate(decisions)
            for name, a in decision.answers.items()
        }


@contextlib.contextmanager
def _recorded_steps() -> Iterator[list[Step]]:
    """Yields a list that gets every step that one of Riparian's models runs during the block."""
    steps: list[Step] = []
    forward = Decoder.forward

    def record_and_forward(model: Decoder, step: Step, *rest: Any) -> Any:
        steps.append(step)
        return forward(model, step, *rest)

    with mock.patch.object(Decoder, "forward", record_and_forward):
        yield steps


def _work(config: Config, steps: list[Step]) -> dict[str, int]:
    """Returns the steps' tokens, and their operations in the products and in attention, without any padding."""
    heads = config.heads
    qkv = 2 * config.hidden_size * (heads.query + 2 * heads.kv) * heads.size
    rest = 2 * config.hidden_size * (heads.query * heads.size + 3 * config.intermediate_size)
    full_layers = config.num_hidden_layers - 1
    rows, reads = sum(len(s.tokens) for s in steps), sum(len(s.reads) for s in steps)
    seen = sum(full_layers * int((s.positions + 1).sum()) + int((s.positions[s.reads] + 1).sum()) for s in steps)
    products = rows * (full_layers * (qkv + rest) + qkv) + reads * rest
    return {"tokens": rows, "products": products, "attention": 4 * heads.query * heads.size * seen}


def _peer_runner(peer: Peer) -> Callable[[list[Event], list[Pass]], Probabilities]:
    def run(_: list[Event], passes: list[Pass]) -> Probabilities:
        found = {}
        for tree in passes:
            for read, logits in zip(tree.reads, peer.run(tree), strict=True):
                weights = np.exp(logits - logits.max())
                found[read.event, read.question] = list(weights / weights.sum())
        return found

    peer.reset()
    return run


def _is_contender(name: str, latest: dict[str, float], margin: float) -> bool:
    """Tells whether a peer may still turn out to be the fastest faithful one, or the fastest in float32."""
    suffix = "32" if name.endswith("32") else ""
    others = {other: time for other, time in latest.items() if "Riparian" not in other and other != UNFAITHFUL}
    rivals = [time for other, time in others.items() if other.endswith(suffix)]
    return "Riparian" in name or latest[name] < margin * min(rivals)


def run_race(workload: Workload, model: str, peers: dict[str, Peer], settings: Settings) -> Race:
    task = workload.task(model)
    prompt = load_prompt(task, Checkpoint(task.model))
    sizes = {name: peer.pass_size for name, peer in peers.items()}
    planners = {size: Planner(prompt, size) for size in {USUAL_SIZE, *sizes.values()}}
    ours = {f"Riparian {precision}": Ours(workload, model, precision, settings) for precision in ("float32", "int8")}
    runners = {name: one.run for name, one in ours.items()} | {name: _peer_runner(p) for name, p in peers.items()}
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    changes: dict[str, list[float]] = {name: [] for name in runners}
    steps: dict[str, list[Step]] = {name: [] for name in runners}
    latest: dict[str, float] = {}
    for number, events in enumerate(workload.rounds):
        parts = [[event] for event in events] if workload.one_at_a_time else [events]
        calls = {size: [(part, planner.plan(part)) for part in parts] for size, planner in planners.items()}
        expected = None
        if margin := _MARGINS.get(number):
            runners = {name: run for name, run in runners.items() if _is_contender(name, latest, margin)}
            latest.clear()
        for name, run in runners.items():
            let_threads_settle()
            times, answers = [], []
            with _recorded_steps() as round_steps:
                for part, passes in calls[sizes.get(name, USUAL_SIZE)]:
                    began = time.perf_counter()
                    answers.append(run(part, passes))
                    times.append((time.perf_counter() - began) / len(part))
            expected = expected or answers
            changes[name] += [
                float(np.abs(np.subtract(got[place], want[place])).max())
                for got, want in zip(answers, expected, strict=True)
                for place in want
            ]
            latest[name] = statistics.median(times)
            if number:
                seconds[name].append(latest[name])
                steps[name] += round_steps
    for name in seconds:
        change = statistics.fmean(changes[name])
        typical = statistics.median(seconds[name] or [math.nan])
        print(f"  {name:24}{1000 * typical:10.1f} ms an event; differs by {change:.4f}", file=sys.stderr)
        if change > (0.01 if name.endswith("32") else 0.1) and name != UNFAITHFUL:
            raise SystemExit(f"{name} doesn't give the answers that Riparian float32 does")
    events = sum(map(len, workload.rounds[1:]))
    work = {name: {kind: total / events for kind, total in _work(prompt.config, steps[name]).items()} for name in ours}
    return Race(model, workload.title, seconds, {name: statistics.fmean(some) for name, some in changes.items()}, work)
