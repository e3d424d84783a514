"""Real models' shapes with random weights, for where the real ones can't be had."""

import copy
import json
import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.config import read_config
from riparian.engine.models.decoder import Decoder
from riparian.engine.models.families.traits import DecoderFamily
from riparian.engine.models.registry import find_family
from riparian.kernels.protocol import Heads, Ops, Stored
from riparian.schemas import task


def _text(model_type: str, *, layers: int, hidden: int, inner: int, heads: Heads, vocabulary: int) -> dict[str, Any]:
    """Returns the config.json of a language model."""
    return {
        "model_type": model_type,
        "architectures": [find_family(model_type, DecoderFamily).architecture],
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads.query,
        "num_key_value_heads": heads.kv,
        "head_dim": heads.size,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
    }


def _qwen3_5(*, layers: int, hidden: int, inner: int, heads: Heads, value_heads: int) -> dict[str, Any]:
    config = _text("qwen3_5_text", layers=layers, hidden=hidden, inner=inner, heads=heads, vocabulary=248_320)
    return config | {"architectures": None, "linear_num_value_heads": value_heads}


_SIGLIP = {"num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}

# Each model's config.json.
SHAPES: dict[str, dict[str, Any]] = {
    "SmolVLM-256M": {
        "model_type": "idefics3",
        "scale_factor": 4,
        "pad_token_id": 0,
        "text_config": _text("llama", layers=30, hidden=576, inner=1536, heads=Heads(9, 3, 64), vocabulary=49_280),
        "vision_config": _SIGLIP,
    },
    "Qwen3-1.7B": _text("qwen3", layers=28, hidden=2048, inner=6144, heads=Heads(16, 8, 128), vocabulary=151_936),
    "Llama-3.1-8B": _text("llama", layers=32, hidden=4096, inner=14_336, heads=Heads(32, 8, 128), vocabulary=128_256),
    "Qwen3.5-0.8B": {
        **_qwen3_5(layers=24, hidden=1024, inner=3584, heads=Heads(8, 2, 256), value_heads=16),
        "tie_word_embeddings": True,
    },
    "Qwen3.5-27B": {
        "model_type": "qwen3_5",
        "text_config": _qwen3_5(layers=64, hidden=5120, inner=17_408, heads=Heads(24, 4, 256), value_heads=48),
        "vision_config": {"out_hidden_size": 5120},
    },
    "Qwen3.5-35B-A3B": {
        **_qwen3_5(layers=40, hidden=2048, inner=512, heads=Heads(16, 2, 256), value_heads=32),
        "model_type": "qwen3_5_moe_text",
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
}
REAL_SHAPES = list(SHAPES)
# This one is for trying a benchmark on Triton's interpreter.
SHAPES["tiny"] = {
    "model_type": "qwen3_5",
    "text_config": {
        **_qwen3_5(layers=2, hidden=64, inner=64, heads=Heads(2, 1, 32), value_heads=1),
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "full_attention_interval": 2,
    },
    "vision_config": {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 1, "out_hidden_size": 64},
}
DENSE_SHAPES = [name for name, config in SHAPES.items() if "num_experts" not in config]


class RandomWeights:
    """Stands in for `Weights`. Every tensor is a view of the same few megabytes."""

    def __init__(self) -> None:
        self._noise = np.random.default_rng(0).normal(0, 0.02, 1 << 22).astype(ml_dtypes.bfloat16)

    def __contains__(self, name: str) -> bool:
        return False

    def take(self, name: str, *shape: int) -> Stored:
        if len(shape) == 1:
            mean = 1 if "norm" in name.lower() and name.endswith("weight") else 0
            return self._noise[: shape[0]] + mean
        stride = 7 if len(shape) < 5 else 1
        rows = np.lib.stride_tricks.sliding_window_view(self._noise, shape[-1])[::stride]
        return rows[: math.prod(shape[:-1])].reshape(shape)

    def check_all_taken(self, unused: str = "") -> None:
        pass


def write_config(name: str, folder: Path, layers: int | None = None) -> Path:
    """Writes a model's config.json into `folder`, and returns the folder. `layers` cuts the model short."""
    config = copy.deepcopy(SHAPES[name])
    if layers is not None:
        for part in (config.get("text_config", config), config.get("vision_config", {})):
            interval = min(layers, part.get("full_attention_interval", 4))
            part |= {"num_hidden_layers": layers, "depth": layers, "full_attention_interval": interval}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def random_model(ops: Ops, folder: Path) -> Decoder:
    """Returns a model with random weights, in the shape that the folder's config.json gives."""
    return Decoder(ops, read_config(Checkpoint(task.ModelSpec(path=str(folder)))), RandomWeights())
