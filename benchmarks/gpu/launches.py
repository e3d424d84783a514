"""Records the Triton launches of a model's steps, so that they can be compiled or timed."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gpu.real_shapes import random_model, write_config
from riparian.engine.runtime.states import CARRIED, EMPTY
from riparian.kernels.gpu.backend import TritonOps
from riparian.kernels.gpu.devices import Device, Result
from riparian.kernels.gpu.tiles import Hardware
from riparian.kernels.protocol import NO_STATE, PAGE, Step

STEP_TOKENS = 2048  # the --max-batch-tokens that suits long documents
_READS = 3


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return self.kernel.__name__

    @property
    def named(self) -> dict[str, Any]:
        """Returns all arguments and options by their names."""
        return dict(zip(self.kernel.arg_names, self.arguments, strict=False)) | self.options


def run_launches(device: Device, launches: Iterable[Launch]) -> None:
    for launch in launches:
        device.launch(launch.kernel, launch.grid, *launch.arguments, **launch.options)


class Recorder:
    """This device lists its launches. Unless it passes them on to a real one, its tensors have shapes and no memory."""

    name = family = "recorder"

    def __init__(self, hardware: Hardware, real: Device | None = None) -> None:
        self.hardware = hardware
        self.place = torch.device("meta") if real is None else real.place
        self._real = real
        self._launches: list[Launch] = []

    def take_launches(self) -> list[Launch]:
        """Returns the launches since the last call."""
        launches, self._launches = self._launches, []
        return launches

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        self._launches.append(Launch(kernel, grid, arguments, options))
        if self._real is not None:
            self._real.launch(kernel, grid, *arguments, **options)

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        first = len(self._launches)
        result = work()
        return partial(run_launches, self, self._launches[first:]), result

    def staging(self, words: int) -> torch.Tensor:
        return torch.empty(words, dtype=torch.int32)

    def free_bytes(self) -> None:
        return None


def steps_of(tokens: int) -> Iterator[Step]:
    """Yields the steps of one prompt of which nothing is cached. Its last three rows are read."""
    for first in range(0, tokens, STEP_TOKENS):
        end = min(first + STEP_TOKENS, tokens)
        positions = np.arange(first, end, dtype=np.int32)
        loads = np.full(len(positions), NO_STATE, np.int32)
        loads[0] = CARRIED if first else EMPTY
        saves = np.full(len(positions), NO_STATE, np.int32)
        saves[-1] = CARRIED
        reads = positions[positions >= tokens - _READS] - first
        yield Step(positions % 1000, positions, 0 * positions, np.arange(end, dtype=np.int32), reads, loads, saves)


class RecordedModel:
    """This is a model with random weights in a real shape, on a recorder."""

    def __init__(self, recorder: Recorder, shape: str, precision: str, tokens: int, layers: int | None = None) -> None:
        self._recorder = recorder
        with tempfile.TemporaryDirectory() as folder:
            self.model = random_model(TritonOps(recorder, precision), write_config(shape, Path(folder), layers))
        self._layers = self.model.stack.with_memory(tokens // PAGE + 1, CARRIED + 1)

    def launches(self, step: Step) -> list[Launch]:
        """Returns the launches of one step, and forgets all earlier ones."""
        self._recorder.take_launches()
        self.model.forward(step, self._layers)
        return self._recorder.take_launches()
