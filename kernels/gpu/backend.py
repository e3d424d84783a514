"""This back end runs on Triton. Operations are launched at once, and only `read` waits for them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional
from triton import cdiv

from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.devices import Device
from riparian.kernels.gpu.launch.attention import packed_attention, rotate, tree_attention
from riparian.kernels.gpu.launch.delta_net import delta_net
from riparian.kernels.gpu.launch.experts import ExpertRouting, mix_pairs, multiply_pairs, route
from riparian.kernels.gpu.launch.matmul import multiply
from riparian.kernels.gpu.launcher import Launcher
from riparian.kernels.gpu.ops import rows
from riparian.kernels.gpu.plan import Plan, Tiling, make_plan
from riparian.kernels.gpu.steps import StepRunner, upload
from riparian.kernels.gpu.tensors import DTYPES, Norm, Tensor, padded_rows, padded_width
from riparian.kernels.gpu.weights import Attention, DeltaNet, Linear, WeightLoader
from riparian.kernels.protocol import BLOCK, PAGE, Body, DeltaHeads, Floats, Heads, Ints, Router, Step, Stepper, Stored

# Part of every fingerprint: raise it with any change that can move a bit of an answer.
_VERSION = 2


class TritonOps(WeightLoader):
    """This implements `Ops`, which documents each method.

    Sums, norms, residuals and the logits of the options are float32 in every precision.
    """

    memory_errors = (torch.OutOfMemoryError, MemoryError)

    def __init__(self, device: Device, precision: str) -> None:
        self._dtypes = DTYPES[precision]
        super().__init__(Launcher(device, self._dtypes))
        self.precision = precision
        self.arithmetic = f"{device.family}-{precision}-{_VERSION}"

    def describe(self) -> str:
        return f"{self.device.name}, {self.device.family}"

    def cache_room(self) -> int | None:
        return self.device.free_bytes()

    def state_bytes(self, heads: DeltaHeads) -> int:
        return 4 * heads.state_size

    def states(self, heads: DeltaHeads, count: int) -> torch.Tensor:
        states = self._launcher.empty(count, heads.state_size)
        states[0] = 0
        return states

    def page_bytes(self, heads: Heads) -> int:
        return PAGE * 2 * heads.kv * tiles.padded_head(heads) * self._dtypes.kv.itemsize

    def pages(self, heads: Heads, count: int) -> torch.Tensor:
        return self._launcher.empty(count * PAGE, 2, heads.kv, tiles.padded_head(heads), dtype=self._dtypes.kv)

    def _tiling(self, heads: Heads) -> Tiling:
        return tiles.tiling(self.device.hardware, heads, self._dtypes.kv.itemsize)

    def plan(self, step: Step, heads: Heads, rotary: Floats, is_causal: bool = True) -> Plan[torch.Tensor]:
        return upload(self.device, make_plan(step, rotary, rotary[:0], self._tiling(heads), is_causal=is_causal))

    def stepper(self, body: Body, heads: Heads, width: int, rotary_dim: int) -> Stepper:
        stride = padded_width(width)

        def forward(plan: Plan[torch.Tensor]) -> list[torch.Tensor]:
            outputs = body(Tensor(plan.x.view(-1, stride), width), plan)
            return [self._launcher.float32(output) for output in outputs]

        runner = StepRunner(self.device, forward, self._tiling(heads), stride, rotary_dim)

        def run(step: Step, rotary: Floats, x: Stored) -> list[Tensor]:
            return [Tensor(output, width) for output in runner.run(step, rotary, padded_rows(x))]

        return run

    def write(self, values: Stored) -> Tensor:
        padded = padded_rows(values)
        staged = self.device.staging(padded.size).view(torch.float32).view(padded.shape)
        staged.numpy()[:] = padded
        return Tensor(staged.to(self.device.place, non_blocking=True), values.shape[1])

    def read(self, x: Tensor) -> Floats:
        return self._launcher.float32(x)[:, : x.width].cpu().numpy().copy()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return Tensor(torch.cat([self._launcher.float32(part) for part in parts]), parts[0].width)

    def expose(self, x: Tensor) -> torch.Tensor:
        return self._launcher.prepare(x, x.data.dtype).values[:, : x.width]

    def adopt(self, values: torch.Tensor) -> Tensor:
        return Tensor(functional.pad(values, [0, -values.shape[1] % BLOCK]).contiguous(), values.shape[1])

    def gate(self, x: Tensor, logits: Tensor) -> Tensor:
        out = torch.empty_like(x.data)
        self._launcher.launch_over(out, rows.gate, x.data, logits.data)
        return Tensor(out, x.width)

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return replace(x, data=self._launcher.float32(x), norm=norm)

    def linear(self, x: Tensor, linear: Linear, add: Tensor | None = None) -> Tensor:
        return multiply(self._launcher, x, linear, add)

    def gated_linear(self, x: Tensor, linear: Linear, gelu: bool = False) -> Tensor:
        return multiply(self._launcher, x, linear, activation="gated_gelu" if gelu else "gated")

    def gelu_linear(self, x: Tensor, linear: Linear, exact: bool = False) -> Tensor:
        return multiply(self._launcher, x, linear, activation="exact_gelu" if exact else "gelu")

    def route(self, logits: Tensor, router: Router) -> ExpertRouting:
        return route(self._launcher, logits, router)

    def gated_experts(self, x: Tensor, experts: Linear, routing: ExpertRouting) -> Tensor:
        return multiply_pairs(self._launcher, x, experts, routing, is_gated=True)

    def mix_experts(self, hidden: Tensor, experts: Linear, routing: ExpertRouting, add: Tensor) -> Tensor:
        pairs = multiply_pairs(self._launcher, hidden, experts, routing, is_gated=False)
        return mix_pairs(self._launcher, pairs, routing, add)

    def delta_net(
        self, qkv: Tensor, z: Tensor, ba: Tensor, net: DeltaNet, states: torch.Tensor, plan: Plan[torch.Tensor]
    ) -> Tensor:
        return delta_net(self._launcher, qkv, z, ba, net, states, plan)

    def tree_attention(
        self,
        qkv: Tensor,
        attention: Attention,
        pages: torch.Tensor,
        plan: Plan[torch.Tensor],
        reads_only: bool = False,
    ) -> Tensor:
        return tree_attention(self._launcher, qkv, attention, pages, plan, reads_only)

    def full_attention(self, qkv: Tensor, heads: Heads, rotary: Floats | None = None) -> Tensor:
        indices = np.arange(len(qkv.data), dtype=np.int32)
        if rotary is None:
            rotary = np.empty((0, 0), np.float32)
        step = Step(tokens=indices, positions=indices, starts=np.zeros_like(indices), slots=indices, reads=indices[:0])
        plan = self.plan(step, heads, rotary, is_causal=False)
        pages = self.pages(heads, cdiv(len(indices), PAGE))
        return self.tree_attention(qkv, Attention(heads, None, 0.0), pages, plan)

    def rotate(self, qkv: Tensor, heads: Heads, rotary: Tensor) -> Tensor:
        return rotate(self._launcher, qkv, heads, rotary)

    def packed_attention(
        self, qkv: Tensor, heads: Heads, lengths: Ints, reach: int | None = None, biases: Tensor | None = None
    ) -> Tensor:
        return packed_attention(self._launcher, qkv, heads, lengths, reach, biases)

    def mean_rows(self, x: Tensor, starts: Ints, counts: Ints) -> Tensor:
        values = self._launcher.float32(x)
        if (starts < 0).any() or (counts < 1).any() or (counts > len(values) - starts).any():
            raise ValueError("each mean needs at least one row, and only rows that the tensor has")
        spans = self._launcher.write_ints(np.stack([starts, counts], axis=1))
        stride = values.shape[1]
        out = self._launcher.empty(len(spans), stride)
        chunk = tiles.row_tile(stride)["CHUNK"]
        self._launcher.launch(rows.average, (len(spans), cdiv(stride, chunk)), values, spans, out, stride, CHUNK=chunk)
        return Tensor(out, x.width)

    def take_reads(self, x: Tensor, plan: Plan[torch.Tensor]) -> Tensor:
        out = self._launcher.empty(len(plan.reads), x.data.shape[1], dtype=x.data.dtype)
        self._launcher.launch_over(out, rows.take, x.data, plan.reads)
        return replace(x, data=out)
