"""This protocol lists the operations that a model needs from a back end.

A back end promises that a row's result depends on that row and on what it attends to, and on nothing else: not on the
other rows, their number, or where keys are stored. Tensors, loaded weights, pages and plans are the back end's own
types, which the model only hands back.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

PAGE = 16  # A page of the KV cache has this many slots, and a slot holds one token.
BLOCK = 64  # The slices of a matmul's sum begin at multiples of this.
MAX_SLICES = 8
MAX_HEAD_SIZE = 256
DELTA_SIZES = (32, 64, 128, 256)  # A recurrent head's keys and values may have these sizes.
CONV_WIDTH = 4  # A recurrent layer's convolution sees this many tokens.
MAX_CHOSEN = 16  # One token goes to at most this many experts.
NO_STATE = -1

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int32]
Stored: TypeAlias = NDArray[Any]  # An array keeps its checkpoint's type: float32, float16 or bfloat16.

# Each back end has its own type for each of these.
Tensor: TypeAlias = Any
Linear: TypeAlias = Any
Norm: TypeAlias = Any
Attention: TypeAlias = Any
Pages: TypeAlias = Any
Plan: TypeAlias = Any
DeltaNet: TypeAlias = Any
States: TypeAlias = Any
ExpertRouting: TypeAlias = Any

_NONE: Ints = np.empty(0, np.int32)


class Heads(NamedTuple):
    """An attention layer has this many query heads and key-value heads, each with `size` dimensions."""

    query: int
    kv: int
    size: int


class DeltaHeads(NamedTuple):
    """These are the heads of a recurrent layer. Each key head serves several neighbouring value heads."""

    key: int
    value: int
    key_size: int
    value_size: int

    @property
    def channels(self) -> int:
        """Returns the width of the queries, keys and values together."""
        return 2 * self.key * self.key_size + self.value * self.value_size

    @property
    def state_size(self) -> int:
        """Returns how many numbers one state holds: each head's matrix, and the convolution's history."""
        return self.value * self.key_size * self.value_size + (CONV_WIDTH - 1) * self.channels


class DeltaWeights(NamedTuple):
    """These are the weights of a Gated DeltaNet layer, apart from its projections."""

    convolution: Stored  # [channels, CONV_WIDTH], oldest token first
    rates: Stored  # [value heads]: a state is multiplied by exp(-rate * softplus(a + bias))
    biases: Stored  # [value heads]
    norm: Stored  # [value size]
    eps: float

    def flat(self) -> Floats:
        """Returns the weights end to end as float32, with the convolution as [CONV_WIDTH, channels]."""
        parts = (self.convolution.T.reshape(-1), self.rates, self.biases, self.norm)
        return np.concatenate([part.astype(np.float32) for part in parts])


class Router(NamedTuple):
    """A row goes to the `chosen` experts with the largest logits. Of equal ones the first wins.

    Their weights are a softmax over all experts, or if `normalises` over the chosen. A shared expert comes after the
    others, takes every row, and is weighed by the sigmoid of its logit.
    """

    experts: int
    chosen: int
    normalises: bool
    has_shared: bool


class Step(NamedTuple):
    """A step is the rows of one forward pass, with one row for each token.

    Row i attends to `slots[starts[i]:][: positions[i] + 1]`, and the last of those receives its own key and value.

    A recurrent layer takes the rows in order. Before row i it goes over to the state `loads[i]`, and after it keeps a
    copy as `saves[i]`, unless those are NO_STATE. The first row loads one. State 0 is the empty one.
    """

    tokens: Ints
    positions: Ints
    starts: Ints
    slots: Ints
    reads: Ints  # the rows whose final hidden state is wanted
    loads: Ints = _NONE
    saves: Ints = _NONE
    mrope_positions: Ints = _NONE  # [rows, 3]: each row's time, row and column, for multimodal rotary


# A body takes a step's embeddings and plan, and returns tensors with a row for each of the step's `reads`.
Body: TypeAlias = Callable[[Tensor, Plan], list[Tensor]]
# A stepper runs a body. It takes a step, its rotary cosines and sines, and its embeddings.
Stepper: TypeAlias = Callable[[Step, Floats, Stored], list[Tensor]]


class Ops(Protocol):
    """A back end loads weights, allocates the KV cache and recurrent states, and computes a model's operations."""

    arithmetic: str  # Back ends that share this name give the same bits.
    precision: str

    @property
    def memory_errors(self) -> tuple[type[Exception], ...]:
        """Returns the exceptions that this back end raises when it runs out of memory."""

    def describe(self) -> str:
        """Returns a short description of the device, for people to read."""

    @property
    def weight_bytes(self) -> int:
        """Returns the size in bytes of the matrices and tables loaded so far."""

    def load_table(self, table: Stored) -> Stored:
        """Returns an embedding table in the form to keep it in. Only a few of its rows are used at a time."""

    def load_float32_linear(self, weight: Stored, is_lasting: bool = True) -> Linear:
        """Returns a small linear layer that stays float32 in every precision.

        Unless `is_lasting`, its memory is freed when it is dropped.
        """

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> Linear:
        """Returns a layer for `linear` or `gelu_linear`. `weight` is [outputs, inputs].

        The matmul's sum is cut before each input in `slices`, and its parts are added in order.
        """

    def load_gated(self, gate: Stored, up: Stored, biases: tuple[Stored, Stored] | None = None) -> Linear:
        """Returns the gate and up projections of an MLP as one layer, for `gated_linear`."""

    def load_norm(self, weight: Stored, eps: float, bias: Stored | None = None) -> Norm:
        """Returns an RMS norm, or a layer norm if there is a bias."""

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> Attention:
        """Returns a layer for `tree_attention`. `norms` are the weights of the RMS norms on query and key heads."""

    def load_delta_net(self, heads: DeltaHeads, weights: DeltaWeights) -> DeltaNet:
        """Returns a layer for `delta_net`."""

    def load_experts(self, weights: Sequence[Stored], ups: Sequence[Stored] | None = None) -> Linear:
        """Returns one layer with a matrix for each expert. With `ups`, `weights` are the gate projections."""

    def state_bytes(self, heads: DeltaHeads) -> int:
        """Returns the size in bytes of one state of one recurrent layer."""

    def states(self, heads: DeltaHeads, count: int) -> States:
        """Returns memory for `count` states of one recurrent layer. They are float32 in every precision."""

    def page_bytes(self, heads: Heads) -> int:
        """Returns the size in bytes of one page of one layer's KV cache."""

    def pages(self, heads: Heads, count: int) -> Pages:
        """Returns memory for `count` pages of one layer's KV cache."""

    def cache_room(self) -> int | None:
        """Returns the bytes that the KV cache may still take, or None if pages cost nothing until they are written."""

    def plan(self, step: Step, heads: Heads, rotary: Floats) -> Plan:
        """Returns the step in the form that this back end's kernels read. Every layer uses the same plan.

        `rotary` is [rows, rotary dimension], with each row's cosines and then its sines.
        """

    def stepper(self, body: Body, heads: Heads, width: int, rotary_dim: int) -> Stepper:
        """Returns a function that runs `body` on a step whose embeddings have `width` columns.

        It may record the operations once and replay them, so `body` must always call the same ones.
        """

    def write(self, values: Stored) -> Tensor:
        """Returns a tensor with these rows."""

    def read(self, x: Tensor) -> Floats:
        """Waits until `x` is computed, and returns its rows as a float32 array."""

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Returns one tensor with the rows of all the parts, in order."""

    def expose(self, x: Tensor) -> Any:
        """Returns `x` as a numpy array or a torch tensor, on its own device and in its own type."""

    def adopt(self, values: Any) -> Tensor:
        """Returns the tensor for an array of the kind that `expose` returns."""

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        """Returns `x` with the norm applied to each row."""

    def gate(self, x: Tensor, logits: Tensor) -> Tensor:
        """Returns `x * sigmoid(logits)`."""

    def linear(self, x: Tensor, linear: Linear, add: Tensor | None = None) -> Tensor:
        """Returns `add + x @ weight.T + bias`. It may overwrite `add`."""

    def gated_linear(self, x: Tensor, linear: Linear, gelu: bool = False) -> Tensor:
        """Returns `silu(x @ gate.T) * (x @ up.T)`. With `gelu`, GELU in its erf form takes the place of SiLU."""

    def gelu_linear(self, x: Tensor, linear: Linear, exact: bool = False) -> Tensor:
        """Returns `gelu(x @ weight.T + bias)`, in GELU's tanh form, or if `exact` in its erf form."""

    def route(self, logits: Tensor, router: Router) -> ExpertRouting:
        """Returns each row's experts and their weights, for `gated_experts` and `mix_experts`."""

    def gated_experts(self, x: Tensor, experts: Linear, routing: ExpertRouting) -> Tensor:
        """Returns `gated_linear` of each row with each of its experts, in an order that only `mix_experts` knows."""

    def mix_experts(self, hidden: Tensor, experts: Linear, routing: ExpertRouting, add: Tensor) -> Tensor:
        """Returns `add` plus the weighted down projections of each row's experts. It may overwrite `add`.

        The likeliest expert is added first, and a shared one last.
        """

    def delta_net(self, qkv: Tensor, z: Tensor, ba: Tensor, net: DeltaNet, states: States, plan: Plan) -> Tensor:
        """Returns the output of Gated DeltaNet between its projections, and saves the states that the step asks for.

        `ba` has each head's write logit b, and then each head's decay logit a. After a causal convolution and SiLU,
        queries and keys get unit length. For each token a head's state S decays, and then `S += k (sigmoid(b) (v - k
        S))`. The head's output is `rms_norm(q S / sqrt(key size)) * silu(z)`.
        """

    def full_attention(self, qkv: Tensor, heads: Heads, rotary: Floats | None = None) -> Tensor:
        """Returns the output of attention in which every row attends to every row. No key or value is kept."""

    def rotate(self, qkv: Tensor, heads: Heads, rotary: Tensor) -> Tensor:
        """Returns `qkv` with the rotary embedding applied to its queries and keys. It may overwrite `qkv`.

        `rotary` is [rows, head size], with each row's cosines and then its sines.
        """

    def packed_attention(
        self, qkv: Tensor, heads: Heads, lengths: Ints, reach: int | None = None, biases: Tensor | None = None
    ) -> Tensor:
        """Returns the output of attention in which each row attends to the rows of its own sequence.

        The sequences lie end to end, and `lengths` has the number of rows of each, which is at least 1. No key or value
        is kept. With `reach`, a row attends only to those at most that far away, in time linear in the length.

        `biases` is [query heads, 2n - 1], where no sequence has more than n rows. Its column `n - 1 + i - j` is added
        to the score of query i for key j.
        """

    def tree_attention(
        self, qkv: Tensor, attention: Attention, pages: Pages, plan: Plan, reads_only: bool = False
    ) -> Tensor:
        """Returns the output of causal attention for every row, or with `reads_only` for the step's `reads`.

        Either way, it first writes every row's rotated key and its value to the KV cache.
        """

    def take_reads(self, x: Tensor, plan: Plan) -> Tensor:
        """Returns the rows of `x` that the step lists in `reads`."""

    def mean_rows(self, x: Tensor, starts: Ints, counts: Ints) -> Tensor:
        """Returns a tensor whose row i is the mean of `counts[i]` rows of `x` from `starts[i]` on, added in order."""
