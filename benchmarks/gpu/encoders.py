"""Times encoders with random weights of real shapes on a GPU, beside transformers. It needs no network.

Both get token ids or resized frames on the host, and return their vectors to it.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu.real_shapes import RandomWeights
from harness import report
from riparian import Settings
from riparian.engine.devices.backends import open_backend
from riparian.engine.models.encoders.siglip.config import VisionConfig
from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.engine.models.encoders.text import TextEncoder
from riparian.engine.models.families.bert import BertConfig
from riparian.engine.models.vision.siglip import VisionTransformer
from riparian.kernels.protocol import Ops

_TEXT_TOKENS = 16
_VOCABULARY = 30_522


def _shape(layers: int, width: int, heads: int) -> dict[str, int]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}


_REAL = {"MiniLM": _shape(6, 384, 12), "BERT-base": _shape(12, 768, 12), "SigLIP base": _shape(12, 768, 12)}
_TINY = {"A tiny BERT": _shape(1, 64, 1), "A tiny SigLIP": _shape(1, 64, 1)}  # for Triton's interpreter

Contestants = dict[str, Callable[[], object]]


def _texts(shape: dict[str, int], count: int, backends: dict[str, Ops], place: str) -> Contestants:
    import torch
    import transformers

    tokens = np.random.default_rng(0).integers(_VOCABULARY, size=(count, _TEXT_TOKENS))
    texts = list(map(tuple, tokens.tolist()))
    usual = {"model_type": "bert", "first_position": 0, "longest_input": 512, "pooling": "mean", "lowercases": False}
    config = BertConfig(vocab_size=_VOCABULARY, **usual, **shape)
    ours: Contestants = {}
    for name, ops in backends.items():
        layers = config.load_layers(EncoderTensors(ops, RandomWeights(), config.hidden_size, config.layer_norm_eps))
        ours[name] = partial(TextEncoder(ops, config, layers).encode_texts, texts)
    peer = transformers.BertModel(transformers.BertConfig(**shape), add_pooling_layer=False)
    return ours | _peer(peer.to(place, torch.bfloat16), lambda: torch.from_numpy(tokens).to(place))


def _frame(shape: dict[str, int], backends: dict[str, Ops], place: str) -> Contestants:
    """Times the tower without its pooling head."""
    import torch
    import transformers

    pixels = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)

    def encode(ops: Ops, tower: VisionTransformer) -> object:
        return ops.read(tower(pixels))

    towers = {
        name: VisionTransformer(ops, VisionConfig(**shape), RandomWeights(), "") for name, ops in backends.items()
    }
    ours = {name: partial(encode, backends[name], tower) for name, tower in towers.items()}
    peer = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(vision_use_head=False, **shape))
    values = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    return ours | _peer(peer.to(place, torch.bfloat16), lambda: (values.to(place) / 127.5 - 1).bfloat16())


def _peer(model: Any, upload: Callable[[], Any]) -> Contestants:
    model.eval().requires_grad_(False)
    return {"transformers bfloat16": lambda: model(upload()).last_hidden_state.mean(1).cpu()}


def _times(encode: Callable[[], object], rounds: int) -> list[float]:
    times = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        encode()
        times.append(time.perf_counter() - began)
    return times[1:]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cuda", "triton-interpreter"], default="cuda")
    parser.set_defaults(rounds=15)


def measure(options: argparse.Namespace, scratch: Path) -> None:
    # This comes before transformers imports Triton, because it chooses Triton's mode.
    settings = Settings(device=options.device)
    backends = {f"Riparian {precision}": open_backend(settings, precision) for precision in ("int8", "bfloat16")}
    shapes, place, batch = (_REAL, "cuda", 128) if options.device == "cuda" else (_TINY, "cpu", 4)

    def print_row(workload: str, contestants: Contestants) -> None:
        cells = [report.milliseconds(_times(encode, options.rounds)) for encode in contestants.values()]
        print(report.row([workload, *cells]), flush=True)

    print(report.table(["Milliseconds for", *backends, "transformers bfloat16"], []))
    for name, shape in shapes.items():
        if "SigLIP" in name:
            print_row(f"{name}, one frame", _frame(shape, backends, place))
        else:
            print_row(f"{name}, one text of {_TEXT_TOKENS} tokens", _texts(shape, 1, backends, place))
            print_row(f"{name}, {batch} such texts", _texts(shape, batch, backends, place))
    print(f"\nMeasured on {backends['Riparian int8'].describe()}.")
