"""Tiny Qwen checkpoints, written by transformers. Their weights are the same on every machine."""

import json
import zlib

import torch
import transformers

from riparian.engine.devices.selfcheck import integer_noise
from support import tiny

SPECIAL = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "</think>"]
# How Qwen cuts text before merging. Punctuation takes the line breaks after it along.
PATTERN = r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
WORDS = [".ĊĊ", "ĊĊ", *tiny.WORDS]
MAX_PIXELS = 12 * 8 * 8  # 12 tokens

_TEXT = {
    "vocab_size": tiny.VOCABULARY,
    "hidden_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 50.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    },
}
_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 40}
_TOWER = {
    "depth": 2,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": 80,
    "num_position_embeddings": 25,
}
FAMILIES = {
    "qwen3_moe": _EXPERTS | {"intermediate_size": 100, "mlp_only_layers": [1]},
    "qwen3_5": _HYBRID | {"intermediate_size": 100},
    "qwen3_5_moe": _HYBRID | _EXPERTS | {"shared_expert_intermediate_size": 40},
}
# For the interpreter, which takes a recurrence one row and one head at a time.
SMALL = {
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
}


def write_qwen(folder, family, sees_images=True, fused=False, dtype=torch.float32, **options):
    """Every weight is large, so that a wrong gate or rotation shows."""
    tiny.write_tokenizer(folder, special=SPECIAL, words=WORDS, pattern=PATTERN)
    if family == "qwen3_moe":
        options = {name: value for name, value in options.items() if not name.startswith(("linear", "layer_types"))}
    text, loader = _TEXT | FAMILIES[family] | options, transformers.AutoModelForCausalLM
    if family == "qwen3_moe" or not sees_images:
        config = transformers.AutoConfig.for_model(family + "_text" * (family != "qwen3_moe"), **text)
    else:
        added = {
            one["content"]: one["id"] for one in json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
        }
        names = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
        ids = {name: added[token] for name, token in zip(names, SPECIAL, strict=False)}
        config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=dict(_TOWER), **ids)
        loader = transformers.AutoModelForImageTextToText
    model = loader.from_config(config)
    for name, parameter in model.named_parameters():
        noise = integer_noise(zlib.crc32(name.encode()), *parameter.shape) / (4 if parameter.ndim == 2 else 2)
        is_scale = (
            "norm" in name
            and name.endswith("weight")
            and (family == "qwen3_moe" or "visual" in name or "linear_attn" in name)
        )
        # Slow decays, so that early tokens still count at the end.
        parameter.data = torch.from_numpy(noise) + is_scale - 3 * name.endswith("dt_bias")
    model.to(dtype).save_pretrained(folder, save_original_format=not fused)
    return folder


def write_decision_config(folder, **keys):
    config = {"temperature_by_type": {"choice": 2.0, "noul": 0.5}, "letter_bias": [n % 3 / 2 for n in range(26)]}
    (folder / "decision_config.json").write_text(json.dumps(config | keys))
    return folder


def image_inputs(tokens, image_token, frames):
    """What the processor would give for these resized frames: rows of patches, square by square, each twice in time."""
    grids = [(1, len(frame) // 4, frame.shape[1] // 4) for frame in frames]
    patches = [
        (torch.tensor(frame) / 127.5 - 1)
        .reshape(rows // 2, 2, 4, columns // 2, 2, 4, 3, 1)
        .permute(0, 3, 1, 4, 6, 7, 2, 5)
        .expand(-1, -1, -1, -1, -1, 2, -1, -1)
        .reshape(rows * columns, -1)
        for frame, (_, rows, columns) in zip(frames, grids, strict=True)
    ]
    kinds = (torch.tensor([tokens]) == image_token).int()
    return {"pixel_values": torch.cat(patches), "image_grid_thw": torch.tensor(grids), "mm_token_type_ids": kinds}
