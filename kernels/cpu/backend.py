"""This back end runs on the C extension. Operations are queued, and run when a result is read."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from riparian.kernels.cpu import _native
from riparian.kernels.cpu.cores import usable_cores
from riparian.kernels.cpu.memory import Arena, Tensor, reserve, reserve_staggered
from riparian.kernels.protocol import (
    BLOCK,
    PAGE,
    Body,
    DeltaHeads,
    DeltaWeights,
    Floats,
    Heads,
    Ints,
    Router,
    Step,
    Stepper,
    Stored,
)

# Part of every fingerprint: raise a number with any change that can move a bit of an answer.
ARITHMETIC = {"float32": "cpu-1", "int8": "cpu-int8-1"}
_STRIP = 16  # The kernels pack this many output columns together.
_NO_GELU, _TANH_GELU, _ERF_GELU = range(3)  # as in kernels.h


def instruction_sets() -> list[str]:
    """Returns the instruction sets that this processor can run, best first."""
    return _native.isas()


def _round_up(size: int, step: int = BLOCK) -> int:
    return -(-size // step) * step


def _padded(values: Stored) -> Floats:
    """Returns the values as float32, with zeros up to a multiple of BLOCK in each dimension."""
    shape = tuple(map(_round_up, values.shape))
    if shape == values.shape:
        return np.ascontiguousarray(values, np.float32)
    padded = np.zeros(shape, np.float32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _interleaved(gate: Stored, up: Stored) -> Floats:
    """Returns one padded matrix whose strips of rows alternate between the gate and the up projection."""
    strips = [_padded(half).reshape(_round_up(len(half)) // _STRIP, _STRIP, -1) for half in (gate, up)]
    return np.stack(strips, axis=1).reshape(2 * _round_up(len(gate)), -1)


@dataclass(frozen=True, slots=True)
class _Linear:
    weights: memoryview
    scales: memoryview | None  # None in float32
    bias: memoryview | None
    width: int  # the number of outputs
    columns: int  # the number of packed columns, with padding, and with both halves of a gated layer
    ends: tuple[int, ...]  # where each slice of the sum ends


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
    step: Step


@dataclass(frozen=True, slots=True)
class _DeltaNet:
    heads: DeltaHeads
    weights: Floats
    eps: float


@dataclass(frozen=True, slots=True)
class _Routing:
    tables: Tensor
    rows: int
    pairs: int  # A pair is a row with one of its experts.
    router: Router

    @property
    def native(self) -> tuple[memoryview, int, int, int, bool, bool]:
        """Returns the tuple that the C extension takes for a routing."""
        return self.tables.memory, self.rows, *self.router


class CpuOps:
    """This implements `Ops`, which documents each method.

    In int8, matmuls have int8 operands, and attention and the KV cache are int16. Everything else stays float32,
    and so does packed attention.
    """

    memory_errors = (MemoryError, OSError, OverflowError)  # mmap raises the last two.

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
        self._free_lists: dict[int, list[memoryview]] = {}

    def describe(self) -> str:
        noun = "threads" if self.threads > 1 else "thread"
        return f"cpu, {self.isa}, {self.threads} {noun}"

    @property
    def weight_bytes(self) -> int:
        return self._arena.taken + self._table_bytes

    def load_table(self, table: Stored) -> Stored:
        if self._is_int8 and table.itemsize > 2:
            table = table.astype(ml_dtypes.bfloat16)
        self._table_bytes += table.nbytes
        return table

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> _Linear:
        padded_bias = None if bias is None else _padded(bias)
        return self._pack([_padded(weight)], len(weight), as_int8=self._is_int8, bias=padded_bias, slices=slices)

    def load_float32_linear(self, weight: Stored, is_lasting: bool = True) -> _Linear:
        return self._pack([_padded(weight)], len(weight), as_int8=False, is_lasting=is_lasting)

    def load_gated(self, gate: Stored, up: Stored, biases: tuple[Stored, Stored] | None = None) -> _Linear:
        bias = None if biases is None else _interleaved(*biases).reshape(-1)
        return self._pack([_interleaved(gate, up)], len(gate), as_int8=self._is_int8, bias=bias)

    def load_experts(self, weights: Sequence[Stored], ups: Sequence[Stored] | None = None) -> _Linear:
        matrices = map(_padded, weights) if ups is None else map(_interleaved, weights, ups)
        return self._pack(matrices, len(weights[0]), as_int8=self._is_int8, count=len(weights))

    def _pack(
        self,
        matrices: Iterable[Floats],
        width: int,
        *,
        as_int8: bool,
        bias: Floats | None = None,
        slices: Sequence[int] = (),
        count: int = 1,
        is_lasting: bool = True,
    ) -> _Linear:
        """Returns a layer with `count` padded matrices of one shape, packed end to end for the matmul kernels."""
        allocate = self._arena.take if is_lasting else reserve
        for index, matrix in enumerate(matrices):
            columns, stride = matrix.shape
            matrix_bytes = matrix.size if as_int8 else matrix.nbytes
            if index == 0:  # The matrices are made one at a time, so their shape isn't known before this.
                scales = self._arena.take(4 * columns * count) if as_int8 else None
                packed = allocate(matrix_bytes * count)
            matrix_scales = None if scales is None else scales[4 * index * columns :]
            self._queue.pack(matrix, packed[index * matrix_bytes :], matrix_scales, columns, stride)
            self._queue.run()
        return _Linear(packed, scales, None if bias is None else bias.data, width, columns, (*slices, stride))

    def load_norm(self, weight: Stored, eps: float, bias: Stored | None = None) -> _Norm:
        return _Norm(_padded(weight).data, None if bias is None else _padded(bias).data, eps)

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> _Attention:
        if norms is None:
            return _Attention(heads, None, None, eps)
        query_norm, key_norm = norms
        return _Attention(heads, _padded(query_norm).data, _padded(key_norm).data, eps)

    def load_delta_net(self, heads: DeltaHeads, weights: DeltaWeights) -> _DeltaNet:
        return _DeltaNet(heads, weights.flat(), weights.eps)

    def state_bytes(self, heads: DeltaHeads) -> int:
        return 4 * heads.state_size

    def states(self, heads: DeltaHeads, count: int) -> memoryview:
        return reserve(4 * heads.state_size * count)

    def page_bytes(self, heads: Heads) -> int:
        numbers = heads.size + _round_up(heads.size, _STRIP)  # a key and a padded value
        if self._is_int8:
            return heads.kv * PAGE * (2 * numbers + 8)  # The key and the value each have a float32 scale.
        return heads.kv * PAGE * 4 * numbers

    def pages(self, heads: Heads, count: int) -> memoryview:
        return reserve_staggered(count * self.page_bytes(heads), next(self._page_arrays))

    def plan(self, step: Step, heads: Heads, rotary: Floats) -> _Plan:
        row_indices = np.arange(len(step.positions), dtype=np.int32)
        heads_per_kv = heads.query // heads.kv
        all_rows = _native.walk(step.positions, step.starts, step.slots, row_indices, heads_per_kv)
        read_rows = _native.walk(step.positions, step.starts, step.slots, step.reads, heads_per_kv)
        return _Plan(all_rows, read_rows, len(step.reads), rotary, step)

    def stepper(self, body: Body, heads: Heads, width: int, rotary_dim: int) -> Stepper:
        def run(step: Step, rotary: Floats, x: Stored) -> list[Tensor]:
            out = body(self.write(x), self.plan(step, heads, rotary))
            self._queue.run()
            return out

        return run

    def cache_room(self) -> None:
        return None

    def _tensor(self, rows: int, width: int) -> Tensor:
        return Tensor(self._free_lists, rows, width, _round_up(width))

    @staticmethod
    def _view(x: Tensor) -> Floats:
        return np.frombuffer(x.memory, np.float32, x.rows * x.stride).reshape(x.rows, x.stride)

    def write(self, values: Stored) -> Tensor:
        self._queue.run()  # A queued operation may still use the memory that the new tensor gets.
        x = self._tensor(*values.shape)
        view = self._view(x)
        view[:, : x.width] = values
        view[:, x.width :] = 0
        return x

    def read(self, x: Tensor) -> Floats:
        self._queue.run()
        return self._view(x)[:, : x.width].copy()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        return self.write(np.concatenate([self.read(part) for part in parts]))

    expose = read
    adopt = write

    def gate(self, x: Tensor, logits: Tensor) -> Tensor:
        out = self._tensor(x.rows, x.width)
        self._queue.gate(x.memory, logits.memory, out.memory, x.rows, x.stride)
        return out

    def norm(self, x: Tensor, norm: _Norm) -> Tensor:
        out = self._tensor(x.rows, x.width)
        self._queue.norm(x.memory, norm.weight, norm.bias, out.memory, x.rows, x.width, norm.eps)
        return out

    def linear(self, x: Tensor, linear: _Linear, add: Tensor | None = None) -> Tensor:
        if add is not None:
            return self._matmul(x, linear, add, add=True)
        return self._matmul(x, linear, self._tensor(x.rows, linear.width))

    def gated_linear(self, x: Tensor, linear: _Linear, gelu: bool = False) -> Tensor:
        out = self._tensor(x.rows, linear.width)
        return self._matmul(x, linear, out, gated=True, gelu=_ERF_GELU if gelu else _NO_GELU)

    def gelu_linear(self, x: Tensor, linear: _Linear, exact: bool = False) -> Tensor:
        return self._matmul(x, linear, self._tensor(x.rows, linear.width), gelu=_ERF_GELU if exact else _TANH_GELU)

    def _matmul(
        self, x: Tensor, layer: _Linear, out: Tensor, gated: bool = False, gelu: int = _NO_GELU, add: bool = False
    ) -> Tensor:
        quantized = self._int8_scratch(x.rows, x, layer)
        buffers = (
            x.memory,
            layer.weights,
            layer.scales,
            layer.bias,
            quantized.memory if quantized else None,
            out.memory,
        )
        self._queue.linear(*buffers, x.rows, x.stride, layer.columns, layer.ends, gated, gelu, add)
        return out

    def _int8_scratch(self, rows: int, x: Tensor, layer: _Linear) -> Tensor | None:
        """Returns memory for `rows` quantised rows of `x` and their scales, or None for a float32 layer."""
        if layer.scales is None:
            return None
        return self._tensor(rows, x.stride // 4 + _STRIP)

    def route(self, logits: Tensor, router: Router) -> _Routing:
        pairs = logits.rows * (router.chosen + int(router.has_shared))
        tables = self._tensor(1, 3 * pairs + logits.width + 1)  # Route in kernels.h describes them.
        routing = _Routing(tables, logits.rows, pairs, router)
        self._queue.route(logits.memory, routing.native)
        return routing

    def gated_experts(self, x: Tensor, experts: _Linear, routing: _Routing) -> Tensor:
        return self._expert_matmul(x, experts, routing, self._tensor(routing.pairs, experts.width), gated=True)

    def mix_experts(self, hidden: Tensor, experts: _Linear, routing: _Routing, add: Tensor) -> Tensor:
        return self._expert_matmul(hidden, experts, routing, add, gated=False)

    def _expert_matmul(self, x: Tensor, layer: _Linear, routing: _Routing, out: Tensor, gated: bool) -> Tensor:
        quantized = self._int8_scratch(routing.pairs, x, layer)
        # This holds the inputs of the gated matmul, sorted by expert, or the outputs of the down projection.
        pairs = self._tensor(routing.pairs, x.width if gated else out.width)
        buffers = (
            x.memory,
            layer.weights,
            layer.scales,
            quantized.memory if quantized else None,
            pairs.memory,
            out.memory,
        )
        self._queue.experts(*buffers, routing.native, x.stride, layer.columns, gated)
        return out

    def delta_net(self, qkv: Tensor, z: Tensor, ba: Tensor, net: _DeltaNet, states: memoryview, plan: _Plan) -> Tensor:
        mixed = self._tensor(z.rows, qkv.width + ba.width)
        out = self._tensor(z.rows, z.width)
        inputs = (qkv.memory, z.memory, ba.memory, net.weights, plan.step.loads, plan.step.saves)
        self._queue.delta_net(*inputs, mixed.memory, states, out.memory, z.rows, *net.heads, net.eps)
        return out

    def tree_attention(
        self, qkv: Tensor, attention: _Attention, pages: memoryview, plan: _Plan, reads_only: bool = False
    ) -> Tensor:
        heads = attention.heads
        rows = plan.reads if reads_only else qkv.rows
        walk = plan.read_rows if reads_only else plan.all_rows
        out = self._tensor(rows, heads.query * heads.size)
        shape = (*heads, plan.rotary.shape[1], attention.eps, self._is_int8)
        # The call without an output writes the KV cache, and the second call attends.
        self._queue.attention(qkv.memory, None, plan.all_rows, plan.rotary, pages, attention.key_norm, *shape)
        self._queue.attention(qkv.memory, out.memory, walk, plan.rotary, pages, attention.query_norm, *shape)
        return out

    def full_attention(self, qkv: Tensor, heads: Heads, rotary: Floats | None = None) -> Tensor:
        walk = _native.full_walk(qkv.rows, heads.query // heads.kv)
        pages = self._tensor(-(-qkv.rows // PAGE), self.page_bytes(heads) // 4)
        out = self._tensor(qkv.rows, heads.query * heads.size)
        rotary_dim = 0 if rotary is None else rotary.shape[1]
        shape = (*heads, rotary_dim, 0, self._is_int8)
        self._queue.attention(qkv.memory, None, walk, rotary, pages.memory, None, *shape)
        self._queue.attention(qkv.memory, out.memory, walk, rotary, pages.memory, None, *shape)
        return out

    def rotate(self, qkv: Tensor, heads: Heads, rotary: Tensor) -> Tensor:
        self._queue.rotate(qkv.memory, rotary.memory, qkv.rows, qkv.stride, heads.query + heads.kv, heads.size)
        return qkv

    def packed_attention(
        self, qkv: Tensor, heads: Heads, lengths: Ints, reach: int | None = None, biases: Tensor | None = None
    ) -> Tensor:
        out = self._tensor(qkv.rows, heads.query * heads.size)
        ends = lengths.cumsum(dtype=np.int32)
        table = (None, 0) if biases is None else (biases.memory, biases.width)
        reach = qkv.rows if reach is None else reach
        self._queue.packed_attention(qkv.memory, ends, out.memory, qkv.rows, len(ends), *heads, reach, *table)
        return out

    def take_reads(self, x: Tensor, plan: _Plan) -> Tensor:
        out = self._tensor(plan.reads, x.width)
        self._queue.take(x.memory, out.memory, x.stride, plan.read_rows)
        return out

    def mean_rows(self, x: Tensor, starts: Ints, counts: Ints) -> Tensor:
        out = self._tensor(len(starts), x.width)
        # The kernel runs later, so it gets copies that nothing can change after they have been checked.
        ranges = (np.array(starts, np.int32), np.array(counts, np.int32))
        self._queue.mean_rows(x.memory, *ranges, out.memory, x.rows, out.rows, x.stride)
        return out
