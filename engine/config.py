"""A model's shape, from its config.json. What isn't implemented is refused by name."""

from typing import Annotated, Any

import msgspec

from riparian.engine import vision
from riparian.engine.checkpoint import Checkpoint
from riparian.engine.rotary import Rope
from riparian.engine.vision.protocol import Vision
from riparian.kernels.protocol import MAX_HEAD_SIZE, Heads

_Size = Annotated[int, msgspec.Meta(ge=1)]

# Per model_type: its class, and the defaults in which it differs from Config's.
_FAMILIES: dict[str, tuple[str, dict[str, int]]] = {
    "llama": ("LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "qwen2": ("Qwen2ForCausalLM", {"max_position_embeddings": 32768}),
    "qwen3": ("Qwen3ForCausalLM", {"max_position_embeddings": 32768, "head_dim": 128}),
}

# Options that would change the arithmetic, each with the one value that is implemented. Null counts as unset.
_ONLY: dict[str, object] = {
    "hidden_act": "silu",
    "quantization_config": None,
    "auto_map": None,
    "use_sliding_window": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "is_causal": True,
    "dual_chunk_attention_config": None,
}


class Config(msgspec.Struct, frozen=True, kw_only=True):
    model_type: str
    vocab_size: _Size
    hidden_size: _Size
    intermediate_size: _Size
    num_hidden_layers: _Size
    num_attention_heads: _Size
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    max_position_embeddings: _Size
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    rope: Rope
    vision: Vision | None = None

    @property
    def heads(self) -> Heads:
        query = self.num_attention_heads
        return Heads(query, self.num_key_value_heads or query, self.head_dim or self.hidden_size // query)


def read_config(checkpoint: Checkpoint) -> Config:
    raw, sight = _without_nulls(checkpoint.json("config.json")), None
    try:
        _refuse_options(raw)
        if read_vision := vision.FAMILIES.get(raw.get("model_type", "")):
            sight, raw = read_vision(checkpoint, raw)
        config = msgspec.structs.replace(_parse(_without_nulls(raw)), vision=sight)
    except (ValueError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise checkpoint.error(f"config.json: {error}") from None
    if checkpoint.read("decision_config.json") is not None:
        raise checkpoint.error("decision_config.json: checkpoints with a prompt of their own are not implemented")
    return config


def _without_nulls(raw: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in raw.items() if value is not None}


def _refuse_options(raw: dict[str, Any]) -> None:
    for option, only in _ONLY.items():
        if raw.get(option, only) != only:
            raise ValueError(f"{option} = {raw[option]!r:.80} is not implemented")


def _parse(raw: dict[str, Any]) -> Config:
    family = raw.get("model_type")
    if family not in _FAMILIES:
        known = ", ".join([*_FAMILIES, *vision.FAMILIES])
        raise ValueError(f"model_type {family!r} is not implemented. These are: {known}.")
    architecture, defaults = _FAMILIES[family]
    if architecture not in raw.get("architectures", [architecture]):
        raise ValueError(f"the architecture {raw['architectures']} is not implemented, only {architecture}")
    _refuse_options(raw)
    if other := set(raw.get("layer_types", [])) - {"full_attention"}:
        raise ValueError(f"layer_types: {min(other)} is not implemented")

    config = msgspec.convert(defaults | raw | {"rope": _rope(raw), "vision": None}, Config)
    heads = config.heads
    if heads.query % heads.kv:
        raise ValueError("num_attention_heads is no multiple of num_key_value_heads")
    if heads.size % 2 or not 0 < heads.size <= MAX_HEAD_SIZE:
        raise ValueError(f"head_dim = {heads.size} is not implemented: it must be even and at most {MAX_HEAD_SIZE}")
    return config


def _rope(raw: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 wrote `rope_theta` and `rope_scaling`; 5 writes `rope_parameters`."""
    rope = {"rope_theta": raw.get("rope_theta", 10_000), **(raw.get("rope_scaling") or raw.get("rope_parameters", {}))}
    kind = rope.setdefault("rope_type", rope.pop("type", "default"))
    if kind not in ("default", "linear", "llama3"):
        raise ValueError(f"rope_type = {kind!r} is not implemented")
    if rope.pop("partial_rotary_factor", 1) != 1:
        raise ValueError("partial_rotary_factor is not implemented")
    return rope
