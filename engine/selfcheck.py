"""A quick check that a back end computes the right numbers on this machine. It needs no model."""

import hashlib
from collections.abc import Callable

import numpy as np

from riparian.engine.llama import Layer, block
from riparian.engine.rotary import Rope, Rotary
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.protocol import Floats, Heads, Ops, Step

_DIGESTS = {"cpu-1": "06111d2efcf63bd5", "cpu-int8-1": "c74a22754ddee4ad"}
_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.04, "int8": 0.08}  # as a share of the largest number
_WIDTH, _HEADS = 128, Heads(4, 2, 32)
_PAGES = 40
_WIDE = 4096  # an MLP that takes a GPU's widest tiles
_LONG = 530  # rows: more than a GPU replays from a graph


def integer_noise(seed: int, *shape: int) -> Floats:
    """Numbers in [-1, 1) that are the same on every machine and under every numpy."""
    stream = hashlib.shake_128(str(seed).encode()).digest(2 * int(np.prod(shape)))
    noise: Floats = (np.frombuffer(stream, "<i2") / 32768).astype(np.float32)
    return noise.reshape(shape)


def _block(ops: Ops, heads: Heads, inner: int) -> Callable[[list[int], int], Floats]:
    """A transformer block of made-up weights, as a function of where steps end, and of the first slot."""
    queries, qkv = heads.query * heads.size, (heads.query + 2 * heads.kv) * heads.size
    shapes = [(qkv, _WIDTH), (_WIDTH, queries), (inner, _WIDTH), (inner, _WIDTH), (_WIDTH, inner)]
    weights = [integer_noise(seed, *shape) / 4 for seed, shape in enumerate(shapes)]
    norm = ops.load_norm(integer_noise(5, _WIDTH), 1e-5)
    layer = Layer(
        attention_norm=norm,
        qkv=ops.load_linear(weights[0], integer_noise(6, qkv)),
        attention=ops.load_attention(heads, (integer_noise(7, heads.size), integer_noise(8, heads.size)), 1e-5),
        out=ops.load_linear(weights[1], slices=[64] if queries > 64 else []),
        mlp_norm=norm,
        gate_up=ops.load_gated(weights[2], weights[3]),
        down=ops.load_linear(weights[4], slices=[64]),
    )
    pages, rotary = ops.pages(heads, _PAGES), Rotary(Rope("default", 10_000), heads.size)
    stepper = ops.stepper(lambda x, plan: [block(ops, layer, pages, x, plan, last=True)], heads, _WIDTH, heads.size)

    def run(ends: list[int], first_slot: int) -> Floats:
        every, x = np.arange(ends[-1], dtype=np.int32), integer_noise(9, ends[-1], _WIDTH)
        steps = [Step(rows, rows, 0 * rows, every + first_slot, rows - rows[0]) for rows in np.split(every, ends[:-1])]
        return ops.read(ops.join([stepper(step, rotary.rows(step.positions), x[step.positions])[0] for step in steps]))

    return run


def fault(ops: Ops, heads: Heads = _HEADS) -> str | None:
    """What is wrong with the back end, if anything is."""
    if ops.arithmetic in _DIGESTS:
        digest = hashlib.sha256(_block(ops, _HEADS, _WIDTH)([37], 5).astype("<f4").tobytes()).hexdigest()[:16]
        return None if digest == _DIGESTS[ops.arithmetic] else "this build computes other bits than it must"
    try:
        run = _block(ops, heads, _WIDE)
        whole, pieces = run([_LONG], 0), run([1, 38, 201, _LONG], 21)
    except Exception as error:  # the compiler's and the driver's have no common class
        return f"it could not run ({type(error).__name__}: {str(error).strip()[-300:]})"
    expected = _block(CpuOps("auto", 1), heads, _WIDE)([_LONG], 0)
    error_share = float(np.abs(whole - expected).max() / np.abs(expected).max())
    if not error_share <= _TOLERANCES[ops.precision]:
        return f"its results are {error_share:.2%} away from the CPU's"
    return None if pieces.tobytes() == whole.tobytes() else "its bits depend on the size of the batch"
