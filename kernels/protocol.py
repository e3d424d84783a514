"""The operations that a model needs from a back end.

A back end promises that a row's result depends on that row and on what it attends to, and on nothing else: not on the
other rows, their number, or where keys are stored. Tensors, loaded weights, pages and plans are the back end's own
types, which the model only hands back.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

PAGE = 16  # slots in a page of keys and values; a slot holds one token
BLOCK = 64  # slices of a sum begin at multiples of this
MAX_SLICES = 8
MAX_HEAD_SIZE = 256

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int32]
Stored: TypeAlias = NDArray[Any]  # as a checkpoint has it: float32, float16 or bfloat16

Tensor: TypeAlias = Any
Linear: TypeAlias = Any
Norm: TypeAlias = Any
Attention: TypeAlias = Any
Pages: TypeAlias = Any
Plan: TypeAlias = Any


class Heads(NamedTuple):
    query: int
    kv: int
    size: int


class Step(NamedTuple):
    """Rows of one pass through the model.

    Row i attends to `slots[starts[i]:][: positions[i] + 1]`, and the last of those receives its own key and value.
    """

    tokens: Ints
    positions: Ints
    starts: Ints
    slots: Ints
    reads: Ints  # the rows whose final hidden state is wanted


Body: TypeAlias = Callable[[Tensor, Plan], list[Tensor]]  # from a step's embedded rows to tensors with a row per read
Stepper: TypeAlias = Callable[[Step, Floats, Stored], list[Tensor]]  # of a step, its rotary rows and its embedded rows


class Ops(Protocol):
    arithmetic: str  # back ends that share this name give the same bits
    precision: str

    @property
    def memory_errors(self) -> tuple[type[Exception], ...]:
        """What is raised for want of memory."""

    def describe(self) -> str: ...

    @property
    def weight_bytes(self) -> int:
        """Of the matrices and tables loaded so far."""

    def load_table(self, table: Stored) -> Stored:
        """A table of which only a few rows are used at a time, in the form to keep it in."""

    def load_head(self, weight: Stored) -> Linear:
        """A small matrix that stays float32 in every precision."""

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> Linear:
        """`weight` is [outputs, inputs]. The sum is cut before each input in `slices`, and its parts added in order."""

    def load_gated(self, gate: Stored, up: Stored, biases: tuple[Stored, Stored] | None = None) -> Linear: ...

    def load_norm(self, weight: Stored, eps: float, bias: Stored | None = None) -> Norm:
        """An RMS norm, or with a bias a layer norm."""

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> Attention:
        """`norms` are the weights of an RMS norm on each query head and each key head."""

    def page_bytes(self, heads: Heads) -> int: ...

    def pages(self, heads: Heads, count: int) -> Pages:
        """Room for one layer's keys and values."""

    def cache_room(self) -> int | None:
        """The bytes that pages may still take, or None if they cost nothing until they are written."""

    def plan(self, step: Step, heads: Heads, rotary: Floats) -> Plan:
        """`rotary` has each row's cosines and then its sines: a number for each dimension that is turned."""

    def stepper(self, body: Body, heads: Heads, width: int, turned: int) -> Stepper:
        """Runs `body` on steps. It may record the operations once and replay them, so they must always be the same."""

    def write(self, values: Stored) -> Tensor: ...

    def read(self, x: Tensor) -> Floats:
        """Waits for it."""

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Their rows, one after another."""

    def norm(self, x: Tensor, norm: Norm) -> Tensor: ...

    def linear(self, x: Tensor, linear: Linear, add: Tensor | None = None) -> Tensor:
        """`add + x @ weight.T + bias`. It may overwrite `add`."""

    def gated_linear(self, x: Tensor, linear: Linear) -> Tensor:
        """`silu(x @ gate.T) * (x @ up.T)`."""

    def gelu_linear(self, x: Tensor, linear: Linear) -> Tensor:
        """`gelu(x @ weight.T + bias)`, in GELU's tanh form."""

    def full_attention(self, qkv: Tensor, heads: Heads) -> Tensor:
        """Every row attends to every row. Nothing is rotated, and nothing is kept."""

    def tree_attention(
        self, qkv: Tensor, attention: Attention, pages: Pages, plan: Plan, reads_only: bool = False
    ) -> Tensor:
        """Rotates and stores every row's key and value, then attends from every row or only from those read."""

    def take_reads(self, x: Tensor, plan: Plan) -> Tensor: ...
