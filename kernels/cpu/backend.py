"""The kernel protocol on the C extension. Operations are queued, and run when a result is read."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from riparian.kernels.cpu import _native
from riparian.kernels.cpu.memory import Arena, Tensor, reserve_staggered
from riparian.kernels.protocol import BLOCK, PAGE, Body, Floats, Heads, Step, Stepper, Stored

# Part of every fingerprint: raise a number with any change that can move a bit of an answer.
ARITHMETIC = {"float32": "cpu-1", "int8": "cpu-int8-1"}
_STRIP = 16


def instruction_sets() -> list[str]:
    """What this processor can run, best first."""
    return _native.isas()


def usable_cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):
        return cores


def _round_up(size: int, step: int = BLOCK) -> int:
    return -(-size // step) * step


def _padded(values: Stored) -> Floats:
    """As float32, with zeros up to a multiple of BLOCK in each dimension."""
    shape = tuple(map(_round_up, values.shape))
    if shape == values.shape:
        return np.ascontiguousarray(values, np.float32)
    padded = np.zeros(shape, np.float32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _interleaved(gate: Stored, up: Stored) -> Floats:
    strips = [_padded(half).reshape(_round_up(len(half)) // _STRIP, _STRIP, -1) for half in (gate, up)]
    return np.stack(strips, axis=1).reshape(2 * _round_up(len(gate)), -1)


@dataclass(frozen=True, slots=True)
class _Linear:
    weights: memoryview
    scales: memoryview | None  # of int8 weights
    bias: memoryview | None
    width: int  # of the result
    columns: int  # as packed
    ends: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Norm:
    weight: memoryview
    bias: memoryview | None
    eps: float


@dataclass(frozen=True, slots=True)
class _Attention:
    heads: Heads
    query_norm: memoryview | None
    key_norm: memoryview | None
    eps: float


@dataclass(frozen=True, slots=True)
class _Plan:
    all_rows: "_native.Walk"
    read_rows: "_native.Walk"
    reads: int
    rotary: Floats


class CpuOps:
    """In int8 the products have int8 factors, and attention and its pages are int16. All else stays float32."""

    memory_errors = (MemoryError, OSError, OverflowError)  # the last two are mmap's

    def __init__(self, isa: str = "auto", threads: int | None = None, precision: str = "float32") -> None:
        """`isa` may be a family, such as "avx512", which stands for its best member."""
        available = instruction_sets()
        matching = [name for name in available if isa in ("auto", name, name.partition("-")[0])]
        if not matching:
            raise ValueError(f"isa {isa}: this processor has only {', '.join(available)}")
        self.isa = matching[0]
        self.precision = precision
        self.arithmetic = ARITHMETIC[precision]
        self._is_int8 = precision == "int8"
        self.threads = threads or usable_cores()
        self._queue = _native.Queue(self.isa, self.threads)
        self._arena = Arena()
        self._table_bytes = 0
        self._page_arrays = itertools.count()
        self._spares: dict[int, list[memoryview]] = {}

    def describe(self) -> str:
        return f"cpu, {self.isa}, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def weight_bytes(self) -> int:
        return self._arena.taken + self._table_bytes

    def load_table(self, table: Stored) -> Stored:
        kept = table.astype(ml_dtypes.bfloat16) if self._is_int8 and table.itemsize > 2 else table
        self._table_bytes += kept.nbytes
        return kept

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> _Linear:
        return self._pack(_padded(weight), None if bias is None else _padded(bias), len(weight), slices, self._is_int8)

    def load_head(self, weight: Stored) -> _Linear:
        return self._pack(_padded(weight), None, len(weight), (), False)

    def load_gated(self, gate: Stored, up: Stored, biases: tuple[Stored, Stored] | None = None) -> _Linear:
        bias = None if biases is None else _interleaved(*biases).reshape(-1)
        return self._pack(_interleaved(gate, up), bias, len(gate), (), self._is_int8)

    def _pack(self, weight: Floats, bias: Floats | None, width: int, slices: Sequence[int], as_int8: bool) -> _Linear:
        columns, stride = weight.shape
        scales = self._arena.take(4 * columns) if as_int8 else None
        packed = self._arena.take(weight.size if as_int8 else weight.nbytes)
        self._queue.pack(weight, packed, scales, columns, stride)
        self._queue.run()
        return _Linear(packed, scales, None if bias is None else bias.data, width, columns, (*slices, stride))

    def load_norm(self, weight: Stored, eps: float, bias: Stored | None = None) -> _Norm:
        return _Norm(_padded(weight).data, None if bias is None else _padded(bias).data, eps)

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> _Attention:
        if norms is None:
            return _Attention(heads, None, None, eps)
        return _Attention(heads, _padded(norms[0]).data, _padded(norms[1]).data, eps)

    def page_bytes(self, heads: Heads) -> int:
        numbers = heads.size + _round_up(heads.size, _STRIP)
        return heads.kv * PAGE * (2 * numbers + 8 if self._is_int8 else 4 * numbers)

    def pages(self, heads: Heads, count: int) -> memoryview:
        return reserve_staggered(count * self.page_bytes(heads), next(self._page_arrays))

    def plan(self, step: Step, heads: Heads, rotary: Floats) -> _Plan:
        every = np.arange(len(step.positions), dtype=np.int32)
        all_rows, read_rows = (
            _native.walk(step.positions, step.starts, step.slots, rows, heads.query // heads.kv)
            for rows in (every, step.reads)
        )
        return _Plan(all_rows, read_rows, len(step.reads), rotary)

    def stepper(self, body: Body, heads: Heads, width: int, turned: int) -> Stepper:
        def run(step: Step, rotary: Floats, x: Stored) -> list[Tensor]:
            out = body(self.write(x), self.plan(step, heads, rotary))
            self._queue.run()
            return out

        return run

    def cache_room(self) -> None:
        return None

    def _tensor(self, rows: int, width: int) -> Tensor:
        return Tensor(self._spares, rows, width, _round_up(width))

    @staticmethod
    def _view(x: Tensor) -> Floats:
        return np.frombuffer(x.memory, np.float32, x.rows * x.stride).reshape(x.rows, x.stride)

    def write(self, values: Stored) -> Tensor:
        self._queue.run()  # the memory that the tensor gets may still be in use
        x = self._tensor(*values.shape)
        view = self._view(x)
        view[:, : x.width] = values
        view[:, x.width :] = 0
        return x

    def read(self, x: Tensor) -> Floats:
        self._queue.run()
        return self._view(x)[:, : x.width].copy()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.write(np.concatenate([self.read(part) for part in parts]))

    def norm(self, x: Tensor, norm: _Norm) -> Tensor:
        out = self._tensor(x.rows, x.width)
        self._queue.norm(x.memory, norm.weight, norm.bias, out.memory, x.rows, x.width, norm.eps)
        return out

    def linear(self, x: Tensor, linear: _Linear, add: Tensor | None = None) -> Tensor:
        return self._multiply(x, linear, add or self._tensor(x.rows, linear.width), add=add is not None)

    def gated_linear(self, x: Tensor, linear: _Linear) -> Tensor:
        return self._multiply(x, linear, self._tensor(x.rows, linear.width), gated=True)

    def gelu_linear(self, x: Tensor, linear: _Linear) -> Tensor:
        return self._multiply(x, linear, self._tensor(x.rows, linear.width), gelu=True)

    def _multiply(
        self, x: Tensor, by: _Linear, out: Tensor, gated: bool = False, gelu: bool = False, add: bool = False
    ) -> Tensor:
        room = None if by.scales is None else self._tensor(x.rows, x.stride // 4 + _STRIP)  # for x in int8
        buffers = (x.memory, by.weights, by.scales, by.bias, room.memory if room else None, out.memory)
        self._queue.linear(*buffers, x.rows, x.stride, by.columns, by.ends, gated, gelu, add)
        return out

    def tree_attention(
        self, qkv: Tensor, attention: _Attention, pages: memoryview, plan: _Plan, reads_only: bool = False
    ) -> Tensor:
        heads = attention.heads
        rows, walk = (plan.reads, plan.read_rows) if reads_only else (qkv.rows, plan.all_rows)
        out = self._tensor(rows, heads.query * heads.size)
        shape = (*heads, plan.rotary.shape[1], attention.eps, self._is_int8)
        self._queue.attention(qkv.memory, None, plan.all_rows, plan.rotary, pages, attention.key_norm, *shape)
        self._queue.attention(qkv.memory, out.memory, walk, plan.rotary, pages, attention.query_norm, *shape)
        return out

    def full_attention(self, qkv: Tensor, heads: Heads) -> Tensor:
        walk = _native.full_walk(qkv.rows, heads.query // heads.kv)
        pages = self._tensor(-(-qkv.rows // PAGE), self.page_bytes(heads) // 4)
        out = self._tensor(qkv.rows, heads.query * heads.size)
        for target in (None, out.memory):
            self._queue.attention(qkv.memory, target, walk, None, pages.memory, None, *heads, 0, 0, self._is_int8)
        return out

    def take_reads(self, x: Tensor, plan: _Plan) -> Tensor:
        out = self._tensor(plan.reads, x.width)
        self._queue.take(x.memory, out.memory, x.stride, plan.read_rows)
        return out
