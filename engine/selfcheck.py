"""A quick check that a back end computes the right bits on this machine. It needs no model."""

import hashlib

import numpy as np

from riparian.engine.llama import Layer, block
from riparian.engine.rotary import Rope, Rotary
from riparian.kernels.protocol import Floats, Heads, Ops, Step

_EXPECTED = {"cpu-1": "06111d2efcf63bd5", "cpu-int8-1": "c74a22754ddee4ad"}
_ROWS, _WIDTH, _HEADS = 37, 128, Heads(4, 2, 32)


def integer_noise(seed: int, *shape: int) -> Floats:
    """Numbers in [-1, 1) that are the same on every machine and under every numpy."""
    stream = hashlib.shake_128(str(seed).encode()).digest(2 * int(np.prod(shape)))
    noise: Floats = (np.frombuffer(stream, "<i2") / 32768).astype(np.float32)
    return noise.reshape(shape)


def block_digest(ops: Ops) -> str:
    """Of one transformer block over made-up weights and rows."""
    weights = [integer_noise(seed, rows, _WIDTH) / 4 for seed, rows in enumerate((256, 128, 128, 128, 128))]
    norm = ops.load_norm(integer_noise(5, _WIDTH), 1e-5)
    layer = Layer(
        attention_norm=norm,
        qkv=ops.load_linear(weights[0], integer_noise(6, 256)),
        attention=ops.load_attention(_HEADS, (integer_noise(7, 32), integer_noise(8, 32)), 1e-5),
        out=ops.load_linear(weights[1], slices=[64]),
        mlp_norm=norm,
        gate_up=ops.load_gated(weights[2], weights[3]),
        down=ops.load_linear(weights[4], slices=[64]),
    )
    rows = np.arange(_ROWS, dtype=np.int32)
    step = Step(tokens=rows, positions=rows, starts=0 * rows, slots=rows + 5, reads=rows)
    plan = ops.plan(step, _HEADS, Rotary(Rope("default", 10_000), _HEADS.size).table(_ROWS))
    x = block(ops, layer, ops.pages(_HEADS, 3), ops.write(integer_noise(9, _ROWS, _WIDTH)), plan, last=True)
    return hashlib.sha256(ops.read(x).astype("<f4").tobytes()).hexdigest()[:16]


def passes(ops: Ops) -> bool:
    return block_digest(ops) == _EXPECTED[ops.arithmetic]
