from array import array
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Buffer: TypeAlias = NDArray[Any] | memoryview | array[int]
_Routing: TypeAlias = tuple[_Buffer, int, int, int, bool, bool]  # its tables, its rows, and a Router

class Walk: ...

def isas() -> list[str]: ...
def walk(positions: _Buffer, starts: _Buffer, slots: _Buffer, row_indices: _Buffer, heads_per_kv: int, /) -> Walk: ...
def full_walk(rows: int, heads_per_kv: int, /) -> Walk: ...
def resample(source: _Buffer, firsts: _Buffer, weights: _Buffer, out: _Buffer, /) -> None: ...
def exp(x: float, /) -> float: ...
def log(x: float, /) -> float: ...
def softmax(logits: list[float], /) -> list[float]: ...
def log_softmax(logits: list[float], /) -> list[float]: ...
def sincos(angles: _Buffer, sines: _Buffer, cosines: _Buffer, /) -> None: ...

class Queue:
    def __init__(self, isa: str, threads: int, /) -> None: ...
    def pack(self, source: _Buffer, weights: _Buffer, scales: _Buffer | None, columns: int, stride: int, /) -> None: ...
    def linear(
        self,
        x: _Buffer,
        weights: _Buffer,
        scales: _Buffer | None,
        bias: _Buffer | None,
        quantized: _Buffer | None,
        out: _Buffer,
        rows: int,
        stride: int,
        columns: int,
        ends: tuple[int, ...],
        gated: bool,
        gelu: int,
        add: bool,
        /,
    ) -> None: ...
    def norm(
        self, x: _Buffer, weight: _Buffer, bias: _Buffer | None, out: _Buffer, rows: int, width: int, eps: float, /
    ) -> None: ...
    def take(self, x: _Buffer, out: _Buffer, stride: int, walk: Walk, /) -> None: ...
    def attention(
        self,
        qkv: _Buffer,
        out: _Buffer | None,
        walk: Walk,
        rotary: _Buffer | None,
        pages: _Buffer,
        norm: _Buffer | None,
        heads: int,
        kv_heads: int,
        head_size: int,
        rotary_dim: int,
        eps: float,
        is_int16: bool,
        /,
    ) -> None: ...
    def packed_attention(
        self,
        qkv: _Buffer,
        ends: _Buffer,
        out: _Buffer,
        rows: int,
        sequences: int,
        heads: int,
        kv_heads: int,
        head_size: int,
        reach: int,
        biases: _Buffer | None,
        bias_columns: int,
        /,
    ) -> None: ...
    def rotate(self, qkv: _Buffer, rotary: _Buffer, rows: int, stride: int, heads: int, head_size: int, /) -> None: ...
    def mean_rows(
        self, x: _Buffer, starts: _Buffer, counts: _Buffer, out: _Buffer, rows: int, means: int, stride: int, /
    ) -> None: ...
    def gate(self, x: _Buffer, logits: _Buffer, out: _Buffer, rows: int, stride: int, /) -> None: ...
    def delta_net(
        self,
        qkv: _Buffer,
        z: _Buffer,
        ba: _Buffer,
        weights: _Buffer,
        loads: _Buffer,
        saves: _Buffer,
        mixed: _Buffer,
        states: _Buffer,
        out: _Buffer,
        rows: int,
        key_heads: int,
        value_heads: int,
        key_size: int,
        value_size: int,
        eps: float,
        /,
    ) -> None: ...
    def route(self, logits: _Buffer, routing: _Routing, /) -> None: ...
    def experts(
        self,
        x: _Buffer,
        weights: _Buffer,
        scales: _Buffer | None,
        quantized: _Buffer | None,
        pairs: _Buffer,
        out: _Buffer,
        routing: _Routing,
        stride: int,
        columns: int,
        gated: bool,
        /,
    ) -> None: ...
    def run(self) -> None: ...
