"""ModernBERT: pre-norm layers with rotary positions and a gated MLP, most of which attend only to nearby tokens."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.classifier import HeadLayout
from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.engine.models.encoders.text import PackedTexts, Positive, TextConfig, first_rows
from riparian.engine.models.encoders.text_options import read_text_config, refuse_other_values
from riparian.engine.models.families.traits import EncoderFamily
from riparian.engine.models.rotary import Rope, Rotary
from riparian.kernels.protocol import Heads, Ints, Linear, Norm, Ops, Tensor

_LayerType = Literal["full_attention", "sliding_attention"]

_DEFAULTS = {"intermediate_size": 1152, "num_hidden_layers": 22, "max_position_embeddings": 8192}
_IMPLEMENTED_VALUES = {"hidden_activation": "gelu", "classifier_activation": "gelu", "rope_scaling": {}}


class ModernBertConfig(TextConfig, frozen=True, kw_only=True):
    layer_types: tuple[_LayerType, ...]
    ropes: dict[_LayerType, Rope]
    local_attention: Positive = 128  # A local layer sees half of this on each side.
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("layer_types must have an entry for each layer")
        if self.heads.size % 2:
            raise ValueError("heads of an odd size are not implemented")

    def load_layers(self, tensors: EncoderTensors) -> "_Layers":
        return _Layers(tensors, self)

    @property
    def head_layout(self) -> HeadLayout:
        return HeadLayout("head.dense", "gelu", "classifier", "head.norm", self.classifier_bias, self.norm_bias)


@dataclass(frozen=True, slots=True)
class ModernBertLayer:
    attention_norm: Norm | None  # The first layer has none, since the embeddings have just had one.
    qkv: Linear
    out: Linear
    mlp_norm: Norm
    gated: Linear
    down: Linear
    reach: int | None

    def __call__(
        self, ops: Ops, x: Tensor, heads: Heads, lengths: Ints, rotary: Tensor, kept: Ints | None = None
    ) -> Tensor:
        """With `kept`, only those rows go on from the attention."""
        normed = x if self.attention_norm is None else ops.norm(x, self.attention_norm)
        qkv = ops.rotate(ops.linear(normed, self.qkv), heads, rotary)
        attended = ops.packed_attention(qkv, heads, lengths, self.reach)
        if kept is not None:
            x, attended = first_rows(ops, x, kept), first_rows(ops, attended, kept)
        x = ops.linear(attended, self.out, add=x)
        return ops.linear(ops.gated_linear(ops.norm(x, self.mlp_norm), self.gated, gelu=True), self.down, add=x)


class _Layers:
    """This implements `TextLayers`."""

    def __init__(self, tensors: EncoderTensors, config: ModernBertConfig) -> None:
        self._ops = tensors.ops
        self._config = config
        self._words = tensors.ops.load_table(tensors.table("embeddings.tok_embeddings", config.vocab_size))
        self._embedding_norm = tensors.norm("embeddings.norm", config.norm_bias)
        self._rotaries = {kind: Rotary(rope, config.heads.size) for kind, rope in config.ropes.items()}
        self._layers = [_layer(tensors, config, index) for index in range(config.num_hidden_layers)]
        self._final_norm = tensors.norm("final_norm", config.norm_bias)

    def __call__(self, texts: PackedTexts, firsts_only: bool) -> Tensor:
        ops, config = self._ops, self._config
        rotaries = {kind: ops.write(rotary.rows(texts.positions)) for kind, rotary in self._rotaries.items()}
        x = ops.norm(ops.write(self._words.take(texts.tokens, axis=0)), self._embedding_norm)
        for layer, kind in zip(self._layers, config.layer_types, strict=True):
            kept = texts.starts if firsts_only and layer is self._layers[-1] else None
            x = layer(ops, x, config.heads, texts.lengths, rotaries[kind], kept)
        return ops.norm(x, self._final_norm)


def _layer(tensors: EncoderTensors, config: ModernBertConfig, index: int) -> ModernBertLayer:
    width, inner, name = config.hidden_size, config.intermediate_size, f"layers.{index}"
    gate, up = np.split(tensors.take(f"{name}.mlp.Wi.weight", 2 * inner, width), 2)
    biases = None
    if config.mlp_bias:
        both = tensors.take(f"{name}.mlp.Wi.bias", 2 * inner)
        biases = both[:inner], both[inner:]
    return ModernBertLayer(
        attention_norm=tensors.norm(f"{name}.attn_norm", config.norm_bias) if index else None,
        qkv=tensors.linear(f"{name}.attn.Wqkv", outputs=3 * width, inputs=width, has_bias=config.attention_bias),
        out=tensors.linear(f"{name}.attn.Wo", outputs=width, inputs=width, has_bias=config.attention_bias),
        mlp_norm=tensors.norm(f"{name}.mlp_norm", config.norm_bias),
        gated=tensors.ops.load_gated(gate, up, biases),
        down=tensors.linear(f"{name}.mlp.Wo", outputs=width, inputs=inner, has_bias=config.mlp_bias),
        reach=config.local_attention // 2 if config.layer_types[index] == "sliding_attention" else None,
    )


class _Options(msgspec.Struct):
    """Older files give the kinds of layer and their rotations as numbers, and newer ones as lists and tables."""

    num_hidden_layers: Positive
    global_attn_every_n_layers: Positive = 3
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    rope_parameters: dict[_LayerType, dict[str, Any]] = {}
    norm_eps: float = 1e-5
    classifier_pooling: Literal["cls", "mean"] = "cls"


def _read_config(checkpoint: Checkpoint, options: dict[str, Any]) -> ModernBertConfig:
    refuse_other_values(options, _IMPLEMENTED_VALUES)
    options = _DEFAULTS | options
    given = msgspec.convert(options, _Options)
    thetas: dict[_LayerType, float] = {
        "full_attention": given.global_rope_theta,
        "sliding_attention": given.local_rope_theta,
    }
    ropes = {}
    for kind, theta in thetas.items():
        ropes[kind] = {"rope_type": "default", "rope_theta": theta} | given.rope_parameters.get(kind, {})
        refuse_other_values(ropes[kind], {"rope_type": "default"})
    period, layers = given.global_attn_every_n_layers, range(given.num_hidden_layers)
    options.setdefault("layer_types", ["sliding_attention" if index % period else "full_attention" for index in layers])
    # Files have a position_embedding_type, which the family's own code ignores.
    derived = {"ropes": ropes, "layer_norm_eps": given.norm_eps, "position_embedding_type": "absolute"}
    return read_text_config(
        ModernBertConfig, checkpoint, options | derived, classifier_pooling=given.classifier_pooling
    )


MODERNBERT = EncoderFamily(model_type="modernbert", read_config=_read_config)
