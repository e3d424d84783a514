"""A quick check that a back end computes the right numbers on this machine. It needs no model."""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np

from riparian.engine.models.config import Config
from riparian.engine.models.encoders.bert import BertLayer
from riparian.engine.models.layers.attention import SelfAttention
from riparian.engine.models.layers.delta_net import GatedDeltaNet
from riparian.engine.models.layers.mlp import Mixture, Mlp
from riparian.engine.models.layers.stack import Layer
from riparian.engine.models.rotary import Rope, Rotary
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.protocol import (
    CONV_WIDTH,
    NO_STATE,
    Body,
    DeltaHeads,
    DeltaWeights,
    Floats,
    Heads,
    Linear,
    Ops,
    Plan,
    Router,
    Step,
    Tensor,
)

_EMPTY_STATE, _CARRIED_STATE = 0, 1  # A recurrent layer is checked with two states, of which the first stays zero.
# These arithmetics give the same bits on every machine, so their results must have these digests.
_DIGESTS = {"cpu-1": "2f88e9cc552fd286", "cpu-int8-1": "54241b292b021472"}
_ENCODER_DIGESTS = {"cpu-1": "e3b121820f3f18c2", "cpu-int8-1": "a400ffa65cad4927"}
# Any other back end may differ this much from the CPU's float32 results, relative to the largest result.
_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.04, "int8": 0.08}

# These are the shapes of the made-up layers.
_WIDTH = 128
_HEADS = Heads(query=4, kv=2, size=32)
_DELTA_HEADS = DeltaHeads(key=1, value=2, key_size=64, value_size=32)
_ROUTER = Router(experts=5, chosen=2, normalises=True, has_shared=True)
_PAGES = 40
_WIDE = 4096  # An MLP of this size takes a GPU's widest tiles.
_LONG = 530  # A GPU replays no CUDA graph for a step with this many rows.
_LARGE = 1024  # From this width on, `_large_layer` takes the tiles of a large model, which in int8 follow the batch.
_ENCODER_HEADS = Heads(query=4, kv=4, size=32)
_TEXT_LENGTHS = (15, 1, 150, 33, 7)

_LoadLayer = Callable[[Ops], Body]


def fault(ops: Ops, config: Config | None = None) -> str | None:
    """Returns what is wrong with a back end, or None if nothing is.

    A GPU is checked on the kinds of layer that the model has, in their shapes, or on every kind if no model is given.
    """
    if ops.arithmetic in _DIGESTS:
        return _digest_fault(ops) or encoder_fault(ops)
    heads = _HEADS if config is None else config.heads
    layers = _layers_to_check(heads, config)
    if ops.precision != "float32":  # In float32, large matmuls use the same tiles as small ones.
        layers.append(_large_layer)
    for load_layer in layers:
        if found := _layer_fault(ops, heads, load_layer):
            return found
    return encoder_fault(ops) if config is None else None


def encoder_fault(ops: Ops, heads: Heads = _ENCODER_HEADS) -> str | None:
    """Returns what is wrong with a back end's operations for text encoders, or None if nothing is.

    A GPU is checked with the given heads.
    """
    if ops.arithmetic in _ENCODER_DIGESTS:
        results = _encode(ops, _ENCODER_HEADS, batch_size=len(_TEXT_LENGTHS))
        return _bits_fault([results], _ENCODER_DIGESTS[ops.arithmetic])
    try:
        in_one_batch = _encode(ops, heads, batch_size=len(_TEXT_LENGTHS), with_positions=True)
        one_at_a_time = _encode(ops, heads, batch_size=1, with_positions=True)
    except Exception as error:  # The compiler's errors and the driver's have no common class.
        return _failure_to_run(error)
    expected = _encode(CpuOps("auto", 1), heads, batch_size=len(_TEXT_LENGTHS), with_positions=True)
    return _results_fault(ops, in_one_batch, one_at_a_time, expected)


def integer_noise(seed: int, *shape: int) -> Floats:
    """Returns numbers in [-1, 1) that are the same on every machine and under every version of numpy."""
    stream = hashlib.shake_128(str(seed).encode()).digest(2 * int(np.prod(shape)))
    noise: Floats = (np.frombuffer(stream, "<i2") / 32768).astype(np.float32)
    return noise.reshape(shape)


def _digest_fault(ops: Ops) -> str | None:
    """Runs every kind of layer, and compares the digest of the results with the expected one."""
    layers = [_dense_layer(ops, _HEADS, _WIDTH), _recurrent_layer(ops, _DELTA_HEADS), _experts_layer(ops, _ROUTER)]
    results = [_LayerRunner(ops, _HEADS, layer).run(step_ends=[37], first_slot=5) for layer in layers]
    return _bits_fault(results, _DIGESTS[ops.arithmetic])


def _bits_fault(results: list[Floats], expected_digest: str) -> str | None:
    hasher = hashlib.sha256()
    for rows in results:
        hasher.update(rows.astype("<f4").tobytes())
    if hasher.hexdigest()[:16] != expected_digest:
        return "this build computes other bits than it must"
    return None


def _layers_to_check(heads: Heads, config: Config | None) -> list[_LoadLayer]:
    layers: list[_LoadLayer] = [partial(_dense_layer, heads=heads, inner=_WIDE)]
    if config is None:
        return [*layers, partial(_recurrent_layer, heads=_DELTA_HEADS), partial(_experts_layer, router=_ROUTER)]
    if config.recurrent is not None:
        layers.append(partial(_recurrent_layer, heads=config.recurrent.heads))
    if config.experts is not None:
        layers.append(partial(_experts_layer, router=config.experts.router))
    return layers


def _layer_fault(ops: Ops, heads: Heads, load_layer: _LoadLayer) -> str | None:
    """Checks that a layer's results are near the CPU's, and have the same bits however the rows are batched."""
    try:
        runner = _LayerRunner(ops, heads, load_layer(ops))
        in_one_step = runner.run(step_ends=[_LONG], first_slot=0)
        in_four_steps = runner.run(step_ends=[1, _LONG // 14, _LONG * 3 // 8, _LONG], first_slot=21)
    except Exception as error:  # The compiler's errors and the driver's have no common class.
        return _failure_to_run(error)
    cpu = CpuOps("auto", 1)
    expected = _LayerRunner(cpu, heads, load_layer(cpu)).run(step_ends=[_LONG], first_slot=0)
    return _results_fault(ops, in_one_step, in_four_steps, expected)


def _failure_to_run(error: Exception) -> str:
    return f"it could not run ({type(error).__name__}: {str(error).strip()[-300:]})"


def _results_fault(ops: Ops, together: Floats, apart: Floats, expected: Floats) -> str | None:
    """Compares the results of one batch with the CPU's, and with those of the same rows in several batches."""
    error_share = float(np.abs(together - expected).max() / np.abs(expected).max())
    if not error_share <= _TOLERANCES[ops.precision]:  # A NaN fails this too.
        return f"its results are {error_share:.2%} away from the CPU's"
    if apart.tobytes() != together.tobytes():
        return "its bits depend on the size of the batch"
    return None


class _LayerRunner:
    """Runs one layer on a made-up sequence of rows."""

    def __init__(self, ops: Ops, heads: Heads, layer: Body) -> None:
        self._ops = ops
        self._stepper = ops.stepper(layer, heads, _WIDTH, heads.size)
        self._rotary = Rotary(Rope("default", 10_000), heads.size)

    def run(self, step_ends: list[int], first_slot: int) -> Floats:
        """Returns every row's result. The sequence is cut into steps that end before the rows in `step_ends`."""
        length = step_ends[-1]
        all_rows = np.arange(length, dtype=np.int32)
        x = integer_noise(9, length, _WIDTH)
        results = []
        for rows in np.split(all_rows, step_ends[:-1]):
            loads = np.full(len(rows), NO_STATE, np.int32)
            loads[0] = _EMPTY_STATE if rows[0] == 0 else _CARRIED_STATE
            saves = np.full(len(rows), NO_STATE, np.int32)
            saves[-1] = _CARRIED_STATE
            step = Step(
                tokens=rows,
                positions=rows,
                starts=np.zeros_like(rows),
                slots=all_rows + first_slot,
                reads=rows - rows[0],
                loads=loads,
                saves=saves,
            )
            [hidden] = self._stepper(step, self._rotary.rows(rows), x[rows])
            results.append(hidden)
        return self._ops.read(self._ops.join(results))


def _made_up_matrix(seed: int, *shape: int) -> Floats:
    return integer_noise(seed, *shape) / np.float32(4)


def _dense_layer(ops: Ops, heads: Heads, inner: int) -> Body:
    query_width = heads.query * heads.size
    qkv_width = (heads.query + 2 * heads.kv) * heads.size
    norm = ops.load_norm(integer_noise(5, _WIDTH), 1e-5)
    pages = ops.pages(heads, _PAGES)
    attention = SelfAttention(
        qkv=ops.load_linear(_made_up_matrix(0, qkv_width, _WIDTH), integer_noise(6, qkv_width)),
        attention=ops.load_attention(heads, (integer_noise(7, heads.size), integer_noise(8, heads.size)), 1e-5),
        gate=None,
        out=ops.load_linear(_made_up_matrix(1, _WIDTH, query_width), slices=[64] if query_width > 64 else []),
    )
    mlp = Mlp(
        gate_up=ops.load_gated(_made_up_matrix(2, inner, _WIDTH), _made_up_matrix(3, inner, _WIDTH)),
        down=ops.load_linear(_made_up_matrix(4, _WIDTH, inner), slices=[64]),
    )
    layer = Layer(norm, attention, norm, mlp)
    return lambda x, plan: [layer(ops, x, pages, plan, last=True)]


def _large_layer(ops: Ops) -> Body:
    """Returns an MLP with a large model's two kinds of matmul: a wide one, and a deep one whose sums may be split."""
    inner = 4 * _LARGE
    widen = ops.load_linear(_made_up_matrix(0, _LARGE, _WIDTH))
    residual = ops.load_linear(_made_up_matrix(1, 2 * _LARGE, _WIDTH))
    gate_up = ops.load_gated(_made_up_matrix(2, inner, _LARGE), _made_up_matrix(3, inner, _LARGE))
    down = ops.load_linear(_made_up_matrix(4, 2 * _LARGE, inner) / np.float32(64), slices=[_LARGE, 2 * _LARGE])
    narrow = ops.load_linear(_made_up_matrix(5, _WIDTH, 2 * _LARGE))

    def layer(x: Tensor, plan: Plan) -> list[Tensor]:
        rows = ops.take_reads(x, plan)
        hidden = ops.gated_linear(ops.linear(rows, widen), gate_up)
        return [ops.linear(ops.linear(hidden, down, add=ops.linear(rows, residual)), narrow)]

    return layer


def _recurrent_layer(ops: Ops, heads: DeltaHeads) -> Body:
    def projection(outputs: int) -> Linear:
        return ops.load_linear(_made_up_matrix(outputs, outputs, _WIDTH))

    value_width = heads.value * heads.value_size
    rates, biases = abs(integer_noise(0, 2, heads.value))
    weights = DeltaWeights(
        convolution=integer_noise(1, heads.channels, CONV_WIDTH),
        rates=rates,
        biases=-biases,
        norm=integer_noise(2, heads.value_size),
        eps=0.01,
    )
    layer = GatedDeltaNet(
        qkv=projection(heads.channels),
        z=projection(value_width),
        ba=projection(2 * heads.value),
        net=ops.load_delta_net(heads, weights),
        out=ops.load_linear(integer_noise(3, _WIDTH, value_width)),
    )
    states = ops.states(heads, 2)
    # The dense layer has no gate, so that operation is checked here.
    return lambda x, plan: [layer(ops, ops.gate(x, x), states, plan, reads_only=False, add=x)]


def _experts_layer(ops: Ops, router: Router) -> Body:
    count = router.experts + 1 if router.has_shared else router.experts
    gates, ups, downs = (list(_made_up_matrix(seed, count, _WIDTH, _WIDTH)) for seed in range(3))
    # Each logit is one input, so no back end's rounding can change which experts are chosen.
    logits = ops.load_float32_linear(np.eye(_WIDTH, dtype=np.float32)[np.arange(count) % _WIDTH])
    mixture = Mixture(router, logits, ops.load_experts(gates, ups), ops.load_experts(downs))
    return lambda x, plan: [mixture(ops, x, add=ops.take_reads(x, plan))]


def _encoder_layer(ops: Ops, heads: Heads) -> BertLayer:
    def projection(seed: int, outputs: int, inputs: int) -> Linear:
        return ops.load_linear(_made_up_matrix(seed, outputs, inputs), integer_noise(seed + 1, outputs))

    norm = ops.load_norm(integer_noise(10, _WIDTH), 1e-12, integer_noise(11, _WIDTH))
    return BertLayer(
        qkv=projection(0, (heads.query + 2 * heads.kv) * heads.size, _WIDTH),
        out=projection(2, _WIDTH, heads.query * heads.size),
        attention_norm=norm,
        up=projection(4, 2 * _WIDTH, _WIDTH),
        down=projection(6, _WIDTH, 2 * _WIDTH),
        mlp_norm=norm,
    )


def _encode(ops: Ops, heads: Heads, batch_size: int, with_positions: bool = False) -> Floats:
    """Runs an encoder's layer on made-up texts, `batch_size` at a time, and returns the mean of each text's rows.

    `with_positions` adds MPNet's biases, and then ModernBERT's rotation and local attention.
    """
    biases = ops.write(integer_noise(12, heads.query, 2 * max(_TEXT_LENGTHS) - 1)) if with_positions else None
    layer = _encoder_layer(ops, heads)
    texts = [integer_noise(length, length, _WIDTH) for length in _TEXT_LENGTHS]
    means = []
    for first in range(0, len(texts), batch_size):
        batch = texts[first : first + batch_size]
        lengths = np.array([len(text) for text in batch], np.int32)
        hidden = layer(ops, ops.write(np.concatenate(batch)), heads, lengths, biases)
        if with_positions:
            positions = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
            rotary = ops.write(Rotary(Rope("default", 10_000), heads.size).rows(positions))
            qkv = ops.rotate(ops.linear(hidden, layer.qkv), heads, rotary)
            hidden = ops.linear(ops.packed_attention(qkv, heads, lengths, reach=8), layer.out, add=hidden)
        means.append(ops.read(ops.mean_rows(hidden, lengths.cumsum(dtype=np.int32) - lengths, lengths)))
    return np.concatenate(means)
