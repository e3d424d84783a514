"""Sends steps to the device. A small one is padded to a bucket and replays that bucket's graph, in one launch."""

from collections.abc import Callable

import numpy as np
import torch

from riparian.kernels.gpu.devices import Device
from riparian.kernels.gpu.plan import Plan, Tiling, layout, make_plan
from riparian.kernels.protocol import Floats, Ints, Step

BUCKETS = (32, 64, 128, 256, 512)
_STATIC_SLOTS = 1 << 20  # a step with longer paths in all is launched kernel by kernel


def _views(buffer: torch.Tensor, plan: Plan[Ints]) -> Plan[torch.Tensor]:
    x, rotary, *rest = (buffer[part] for part in layout(plan))
    return Plan(x.view(torch.float32), rotary.view(torch.float32), *rest)


def _staged(device: Device, plan: Plan[Ints]) -> torch.Tensor:
    parts = layout(plan)
    staged = device.staging(parts.slots.stop)
    words = staged.numpy()
    for part, array in zip(parts, plan, strict=True):
        words[part] = array
    return staged


def upload(device: Device, plan: Plan[Ints]) -> Plan[torch.Tensor]:
    return _views(_staged(device, plan).to(device.place, non_blocking=True), plan)


class Steps:
    def __init__(
        self,
        device: Device,
        body: Callable[[Plan[torch.Tensor]], list[torch.Tensor]],
        tiling: Tiling,
        x: int,
        rotary: int,
    ) -> None:
        """`body` gives tensors with a row for each read. `x` and `rotary` are the widths of those arrays."""
        self._device, self._body, self._tiling = device, body, tiling
        none = np.empty(0, np.int32)
        nothing = Step(none, none, none, np.zeros(_STATIC_SLOTS, np.int32), none)
        self._graphs: dict[int, tuple[Callable[[], None], list[torch.Tensor]]] = {}
        for bucket in reversed(BUCKETS):  # the largest sets the size of the static buffer
            plan = make_plan(nothing, np.empty((0, rotary), np.float32), np.empty((0, x), np.float32), tiling, bucket)
            if not self._graphs:
                self._static = torch.empty(layout(plan).slots.stop, dtype=torch.int32, device=device.place)
            self._write(plan)
            self._graphs[bucket] = self._capture(_views(self._static, plan))

    def _capture(self, plan: Plan[torch.Tensor]) -> tuple[Callable[[], None], list[torch.Tensor]]:
        return self._device.capture(lambda: self._body(plan))

    def _write(self, plan: Plan[Ints]) -> None:
        staged = _staged(self._device, plan)
        self._static[: len(staged)].copy_(staged, non_blocking=True)

    def run(self, step: Step, rotary: Floats, x: Floats) -> list[torch.Tensor]:
        bucket = next((size for size in BUCKETS if size >= len(x)), None)
        if bucket is None or len(step.slots) > _STATIC_SLOTS:
            return self._body(upload(self._device, make_plan(step, rotary, x, self._tiling)))
        self._write(make_plan(step, rotary, x, self._tiling, bucket))
        replay, outs = self._graphs[bucket]
        replay()
        return [out[: len(step.reads)].clone() for out in outs]  # the next replay overwrites them
