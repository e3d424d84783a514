"""Compiles all that real models launch for one GPU architecture, without a GPU, and prints a JSON line about each.

It needs a process of its own, because Triton is either a compiler or an interpreter from the moment it is imported.
"""

import json
import re
import subprocess
import sys
import tempfile

import numpy as np

from gpu.launches import RecordedModel, Recorder, steps_of
from gpu.machine_code import compile_launch, read_machine_code
from riparian.engine.devices.backends import PRECISIONS
from riparian.kernels.gpu.backend import TritonOps
from riparian.kernels.gpu.tiles import HOPPER
from riparian.kernels.protocol import Heads

ENCODER_HEADS = {"MiniLM": Heads(12, 12, 32), "BERT-base": Heads(12, 12, 64)}


def encoder_launches(recorder, precision, shape):
    """Yields the launches that only text encoders have, for batches of several sizes."""
    ops = TritonOps(recorder, precision)
    heads = ENCODER_HEADS[shape]
    width = heads.query * heads.size
    up = ops.load_linear(np.zeros((4 * width, width), np.float32), np.zeros(4 * width, np.float32))
    gated = ops.load_gated(*np.zeros((2, 1152, width), np.float32))
    for batch in ([15, 9, 20], [1], [512], [16] * 16):
        lengths = np.int32(batch)
        count = sum(batch)
        x = ops.write(np.zeros((count, width), np.float32))
        qkv = ops.write(np.zeros((count, 3 * width), np.float32))
        ops.packed_attention(qkv, heads, lengths)
        if shape == "BERT-base":  # MPNet and ModernBERT have this shape too.
            ops.packed_attention(qkv, heads, lengths, biases=ops.write(np.zeros((heads.query, 1023), np.float32)))
            rotated = ops.rotate(qkv, heads, ops.write(np.zeros((count, heads.size), np.float32)))
            ops.packed_attention(rotated, heads, lengths, reach=64)
            ops.gated_linear(x, gated, gelu=True)
        ops.gelu_linear(x, up, exact=True)
        ops.mean_rows(x, np.cumsum(lengths, dtype=np.int32) - lengths, lengths)
        yield recorder.take_launches()


def decoder_launches(recorder, precision, shape):
    """Yields the launches of loading a model and of its first frame, and then those of steps of several sizes."""
    recorded = RecordedModel(recorder, shape, precision, tokens=1024, layers=2)
    model = recorded.model
    ops = model.ops
    ops.read = lambda x: np.zeros((len(ops.join([x]).data), x.width), np.float32)
    hidden = ops.write(np.zeros((3, model.config.hidden_size), np.float32))
    ops.linear(hidden, ops.load_float32_linear(model.output_rows([1, 2])))
    if model.tower:
        model.tower.encode(np.zeros((*model.config.vision.size(256, 256, None), 3), np.uint8))
    yield recorder.take_launches()
    for tokens in (1, 20, 513, 640):
        yield recorded.launches(next(steps_of(tokens)))


def spilled_bytes(code):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(code.asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name], text=True)
    stack, local = map(int, re.findall(r"\b(?:STACK|LOCAL):(\d+)", usage))
    return stack + local


def facts_of(launch, code):
    named = launch.named
    first = getattr(launch.arguments[0], "base", launch.arguments[0])
    ptx = code.asm["ptx"]
    return {
        "kernel": launch.name,
        "factors": str(named.get("DTYPE", first.dtype)).removeprefix("torch."),
        "shared": code.metadata.shared,
        "spilled": spilled_bytes(code),
        # Disassembling takes most of a second, and only this kernel's loop is checked.
        "loop": read_machine_code(code).loop._asdict() if launch.name == "recur" else None,
        "mma": sorted(set(re.findall(r"\b(?:wg)?mma\.(?:sync|mma_async)\S+", ptx))),
        "tma": "cp.async.bulk.tensor" in ptx,
        "atomic": bool(re.search(r"\b(atom|red)\.", ptx)),
        "fused": code.metadata.enable_fp_fusion,
    }


def main(capability, *shapes):
    recorder = Recorder(HOPPER._replace(capability=int(capability)))
    known = set()
    for precision in PRECISIONS["cuda"]:
        for shape in shapes:
            launches_of = encoder_launches if shape in ENCODER_HEADS else decoder_launches
            for number, launches in enumerate(launches_of(recorder, precision, shape)):
                for launch in launches:
                    code = compile_launch(launch, int(capability))
                    if code not in known:
                        known.add(code)
                        context = {"precision": precision, "shape": shape, "is_late": number > 0}
                        print(json.dumps(context | facts_of(launch, code)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
