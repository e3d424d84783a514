"""A model's shape, read from its config.json. An option that isn't implemented is refused by name.

The fingerprint covers the names, order and defaults of these structs' fields. What follows from the `model_type`
therefore belongs to the family's traits, and is no field here.
"""

from typing import Annotated, Any

import msgspec

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.families.traits import DecoderFamily, ExpertTraits, VisionFamily
from riparian.engine.models.registry import FAMILIES, find_family
from riparian.engine.models.rotary import Rope
from riparian.engine.models.vision.protocol import Vision
from riparian.kernels.protocol import CONV_WIDTH, DELTA_SIZES, MAX_CHOSEN, MAX_HEAD_SIZE, DeltaHeads, Heads, Router

_Size = Annotated[int, msgspec.Meta(ge=1)]

# These are the entries that `layer_types` may have.
_ATTENTION_LAYER = "full_attention"
_RECURRENT_LAYER = "linear_attention"

# These options would change the arithmetic, and only the given value of each is implemented. Null counts as unset.
_IMPLEMENTED_VALUES: dict[str, object] = {
    "hidden_act": "silu",
    "quantization_config": None,
    "auto_map": None,
    "use_sliding_window": False,
    "rope_interleaved": False,
    "attn_output_gate": True,
    "linear_conv_kernel_dim": CONV_WIDTH,
    "is_causal": True,
    "dual_chunk_attention_config": None,
}


class RecurrentLayers(msgspec.Struct, frozen=True, kw_only=True):
    """Says which of a model's layers are recurrent, and what shape they have."""

    layer_types: tuple[str, ...]
    linear_num_key_heads: _Size = 16
    linear_num_value_heads: _Size = 32
    linear_key_head_dim: _Size = 128
    linear_value_head_dim: _Size = 128

    @property
    def heads(self) -> DeltaHeads:
        return DeltaHeads(
            key=self.linear_num_key_heads,
            value=self.linear_num_value_heads,
            key_size=self.linear_key_head_dim,
            value_size=self.linear_value_head_dim,
        )

    def include(self, layer: int) -> bool:
        """Returns whether the layer with this index is recurrent."""
        return self.layer_types[layer] == _RECURRENT_LAYER


class Experts(msgspec.Struct, frozen=True, kw_only=True):
    """Says which of a model's layers have a mixture of experts, and what shape it has."""

    num_experts: _Size
    num_experts_per_tok: _Size
    moe_intermediate_size: _Size
    norm_topk_prob: bool = False
    shared_expert_intermediate_size: int = 0
    decoder_sparse_step: _Size = 1
    mlp_only_layers: tuple[int, ...] = ()

    @property
    def router(self) -> Router:
        return Router(
            experts=self.num_experts,
            chosen=self.num_experts_per_tok,
            normalises=self.norm_topk_prob,
            has_shared=self.shared_expert_intermediate_size > 0,
        )

    def are_in(self, layer: int) -> bool:
        """Returns whether the layer with this index has experts in place of a dense MLP."""
        return layer not in self.mlp_only_layers and (layer + 1) % self.decoder_sparse_step == 0


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """The shape of a language model, and of its vision tower if it has one. Most names are config.json's."""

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
    recurrent: RecurrentLayers | None = msgspec.field(default=None, name="hybrid")  # Fingerprints use this name.
    experts: Experts | None = None

    @property
    def family(self) -> DecoderFamily:
        """Returns the traits of the language model's family."""
        return find_family(self.model_type, DecoderFamily)

    @property
    def has_recurrent_layers(self) -> bool:
        return self.recurrent is not None

    @property
    def heads(self) -> Heads:
        """Returns the number and size of the attention heads."""
        return Heads(
            query=self.num_attention_heads,
            kv=self.num_key_value_heads or self.num_attention_heads,
            size=self.head_dim or self.hidden_size // self.num_attention_heads,
        )

    @property
    def rotary_dim(self) -> int:
        """Returns how many of a head's dimensions the rotary embedding turns."""
        return int(self.heads.size * self.rope.partial_rotary_factor)


def read_config(checkpoint: Checkpoint) -> Config:
    """Reads and checks a checkpoint's config.json."""
    options = _without_nulls(checkpoint.json("config.json"))
    try:
        family = FAMILIES.get(options.get("model_type", ""))
        if not isinstance(family, VisionFamily):
            return _parse_decoder(options)
        _refuse_unimplemented(options)
        parts = family.split_config(checkpoint, options)
        config = _parse_decoder(_without_nulls(parts.text_options))
        return msgspec.structs.replace(config, vision=parts.vision)
    except (ValueError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise checkpoint.error(f"config.json: {error}") from None


def _without_nulls(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _refuse_unimplemented(options: dict[str, Any]) -> None:
    for option, implemented in _IMPLEMENTED_VALUES.items():
        if options.get(option, implemented) != implemented:
            raise ValueError(f"{option} = {options[option]!r:.80} is not implemented")


def _parse_decoder(options: dict[str, Any]) -> Config:
    """Returns the config of a language model, without a vision tower."""
    family = find_family(options.get("model_type"), DecoderFamily)
    if family.architecture not in options.get("architectures", [family.architecture]):
        raise ValueError(f"the architecture {options['architectures']} is not implemented, only {family.architecture}")
    _refuse_unimplemented(options)
    options = {**family.defaults, **options}
    _check_layer_types(options, family)

    # The nested structs are put together here, whatever config.json has under their names.
    nested = {"rope": _rope_options(options, family), "vision": None, "hybrid": None, "experts": None}
    config = msgspec.convert(options | nested, Config)
    if family.has_recurrent_layers:
        config = msgspec.structs.replace(config, recurrent=_parse_recurrent(options, config.num_hidden_layers))
    if family.experts is not None:
        config = msgspec.structs.replace(config, experts=_parse_experts(options, family.experts))
    _check_heads(config)
    return config


def _check_layer_types(options: dict[str, Any], family: DecoderFamily) -> None:
    implemented = {_ATTENTION_LAYER}
    if family.has_recurrent_layers:
        implemented.add(_RECURRENT_LAYER)
    if unknown := set(options.get("layer_types", [])) - implemented:
        raise ValueError(f"layer_types: {min(unknown)} is not implemented")


def _check_heads(config: Config) -> None:
    heads = config.heads
    if heads.query % heads.kv:
        raise ValueError("num_attention_heads is no multiple of num_key_value_heads")
    if heads.size % 2 or not 0 < heads.size <= MAX_HEAD_SIZE:
        raise ValueError(f"head_dim = {heads.size} is not implemented: it must be even and at most {MAX_HEAD_SIZE}")
    if config.rotary_dim % 2 or not 0 < config.rotary_dim <= heads.size:
        raise ValueError(f"partial_rotary_factor would turn {config.rotary_dim} of a head's {heads.size} dimensions")


def _parse_recurrent(options: dict[str, Any], layers: int) -> RecurrentLayers:
    interval = max(1, options.get("full_attention_interval", 4))
    default_types = [_RECURRENT_LAYER if depth % interval else _ATTENTION_LAYER for depth in range(1, layers + 1)]
    recurrent = msgspec.convert({"layer_types": default_types} | options, RecurrentLayers)
    if len(recurrent.layer_types) != layers:
        raise ValueError(f"layer_types has {len(recurrent.layer_types)} entries for {layers} layers")
    if recurrent.heads.value % recurrent.heads.key:
        raise ValueError("linear_num_value_heads is no multiple of linear_num_key_heads")
    for name in ("linear_key_head_dim", "linear_value_head_dim"):
        if getattr(recurrent, name) not in DELTA_SIZES:
            raise ValueError(f"{name} = {options[name]} is not implemented, only {', '.join(map(str, DELTA_SIZES))}")
    return recurrent


def _parse_experts(options: dict[str, Any], traits: ExpertTraits) -> Experts:
    options = {**options, **traits.fixed_options}
    if "num_local_experts" in options:
        options["num_experts"] = options["num_local_experts"]
    experts = msgspec.convert(options, Experts)
    most_chosen = min(MAX_CHOSEN, experts.num_experts)
    if experts.num_experts_per_tok > most_chosen:
        raise ValueError(f"num_experts_per_tok = {experts.num_experts_per_tok} is more than {most_chosen}")
    shared_size = experts.moe_intermediate_size if traits.has_shared_expert else 0
    if experts.shared_expert_intermediate_size != shared_size:
        raise ValueError(
            "shared_expert_intermediate_size is implemented only for Qwen3.5, and as moe_intermediate_size"
        )
    return experts


def _rope_options(options: dict[str, Any], family: DecoderFamily) -> dict[str, Any]:
    """Gathers the fields of `Rope`.

    Version 4 of transformers wrote them as `rope_theta` and `rope_scaling`, and version 5 writes `rope_parameters`.
    """
    rope = {
        "rope_theta": options.get("rope_theta", 10_000),
        "partial_rotary_factor": options.get("partial_rotary_factor", 1),
    }
    rope |= options.get("rope_scaling") or options.get("rope_parameters", {})
    rope_type = rope.setdefault("rope_type", rope.pop("type", "default"))
    if rope_type not in ("default", "linear", "llama3"):
        raise ValueError(f"rope_type = {rope_type!r} is not implemented")

    refuses_partial = rope["partial_rotary_factor"] != 1 and not family.allows_partial_rotary
    refuses_multimodal = "mrope_section" in rope and family.default_mrope_section is None
    if refuses_partial or refuses_multimodal:
        raise ValueError("partial_rotary_factor and mrope_section are implemented only for Qwen3.5")
    if family.default_mrope_section is not None:
        if not rope.pop("mrope_interleaved", True):
            raise ValueError("mrope_interleaved = false is not implemented")
        rope.setdefault("mrope_section", family.default_mrope_section)
    return rope
