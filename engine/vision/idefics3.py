"""Idefics3, the architecture of SmolVLM: a SigLIP tower, and a connector that merges squares of patches into tokens."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from riparian.engine.checkpoint import Checkpoint, Weights
from riparian.kernels.protocol import MAX_HEAD_SIZE, Floats, Heads, Linear, Norm, Ops, Stored
from riparian.kernels.resize import Pixels

_Size = Annotated[int, msgspec.Meta(ge=1)]
_PREFIX = "model.vision_model"


class Idefics3(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults are those of transformers, which leaves them out of some configs."""

    text_prefix: ClassVar[str] = "model.text_model"
    markup: ClassVar[tuple[str, str, str]] = (
        "<fake_token_around_image><global-img>",
        "<image>",
        "<fake_token_around_image>",
    )

    hidden_size: _Size = 1152
    intermediate_size: _Size = 3072
    num_hidden_layers: _Size = 12
    num_attention_heads: _Size = 16
    image_size: _Size = 224
    patch_size: _Size = 32
    layer_norm_eps: float = 1e-6
    scale_factor: _Size = 2
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    rescale_factor: float = 1 / 255

    @property
    def size(self) -> tuple[int, int]:
        return self.image_size, self.image_size

    @property
    def tokens(self) -> int:
        return (self.image_size // self.patch_size // self.scale_factor) ** 2

    @property
    def heads(self) -> Heads:
        return Heads(self.num_attention_heads, self.num_attention_heads, self.hidden_size // self.num_attention_heads)

    def load(self, ops: Ops, weights: Weights, text_width: int) -> "_Tower":
        return _Tower(ops, self, weights, text_width)


def read(checkpoint: Checkpoint, raw: dict[str, Any]) -> tuple[Idefics3, dict[str, Any]]:
    tower, processor = raw.get("vision_config", {}), checkpoint.json("preprocessor_config.json", required=False)
    processor = processor or checkpoint.json("processor_config.json", required=False).get("image_processor", {})
    for option, only in {"hidden_act": "gelu_pytorch_tanh", "num_channels": 3}.items():
        if tower.get(option, only) != only:
            raise ValueError(f"vision_config: {option} = {tower[option]!r:.80} is not implemented")
    for option in ("do_rescale", "do_normalize"):
        if not processor.get(option, True):
            raise ValueError(f"the image processor's {option} = false is not implemented")
    levels = {name: processor[name] for name in ("image_mean", "image_std", "rescale_factor") if processor.get(name)}
    config = msgspec.convert(tower | levels | {"scale_factor": raw.get("scale_factor", 2)}, Idefics3)
    if config.image_size % (config.patch_size * config.scale_factor):
        raise ValueError("vision_config: image_size is no multiple of patch_size times scale_factor")
    if config.hidden_size % (2 * config.num_attention_heads) or config.heads.size > MAX_HEAD_SIZE:
        raise ValueError(f"vision_config: a head's size must be even and at most {MAX_HEAD_SIZE}")
    # SmolVLM names a class for its language model that exists nowhere.
    text = {"model_type": "llama"} | raw.get("text_config", {}) | {"architectures": None}
    return config, text | {"tie_word_embeddings": raw.get("tie_word_embeddings", False)}


@dataclass(frozen=True, slots=True)
class _Layer:
    attention_norm: Norm
    qkv: Linear
    out: Linear
    mlp_norm: Norm
    up: Linear
    down: Linear


def _squares(grid: Floats, side: int) -> Floats:
    """From [height, width, depth] to a row for each square, in reading order both among and within them."""
    height, width, depth = grid.shape
    cut = grid.reshape(height // side, side, width // side, side, depth)
    return cut.swapaxes(1, 2).reshape(-1, side * side * depth)


class _Tower:
    def __init__(self, ops: Ops, config: Idefics3, weights: Weights, text_width: int) -> None:
        self._ops, self._config, self._weights = ops, config, weights
        width, patch = config.hidden_size, config.patch_size
        levels = (np.arange(256)[:, None] * config.rescale_factor - config.image_mean) / config.image_std
        self._levels: Floats = levels.astype(np.float32)
        kernel, bias = self._take("embeddings.patch_embedding", width, 3, patch, patch)
        places = (config.image_size // patch) ** 2
        positions = weights.take(f"{_PREFIX}.embeddings.position_embedding.weight", places, width)
        self._positions = positions.astype(np.float32) + bias.astype(np.float32)
        # The first and the last product stay float32: they are a hundredth of the work.
        self._patches = ops.load_head(kernel.transpose(0, 2, 3, 1).reshape(width, -1))
        self._layers = [self._load_layer(f"encoder.layers.{index}") for index in range(config.num_hidden_layers)]
        self._norm = self._load_norm("post_layernorm")
        merged = width * config.scale_factor**2
        self._connector = ops.load_head(
            weights.take("model.connector.modality_projection.proj.weight", text_width, merged)
        )
        del self._weights

    def _take(self, name: str, *shape: int) -> tuple[Stored, Stored]:
        take = self._weights.take
        return take(f"{_PREFIX}.{name}.weight", *shape), take(f"{_PREFIX}.{name}.bias", shape[0])

    def _load_norm(self, name: str) -> Norm:
        weight, bias = self._take(name, self._config.hidden_size)
        return self._ops.load_norm(weight, self._config.layer_norm_eps, bias)

    def _load_layer(self, name: str) -> _Layer:
        load, width, inner = self._ops.load_linear, self._config.hidden_size, self._config.intermediate_size
        matrices, biases = zip(
            *(self._take(f"{name}.self_attn.{part}_proj", width, width) for part in "qkv"), strict=True
        )
        return _Layer(
            attention_norm=self._load_norm(f"{name}.layer_norm1"),
            qkv=load(np.concatenate(matrices), np.concatenate(biases)),
            out=load(*self._take(f"{name}.self_attn.out_proj", width, width)),
            mlp_norm=self._load_norm(f"{name}.layer_norm2"),
            up=load(*self._take(f"{name}.mlp.fc1", inner, width)),
            down=load(*self._take(f"{name}.mlp.fc2", width, inner)),
        )

    def encode(self, pixels: Pixels) -> Floats:
        ops, config = self._ops, self._config
        patches = ops.write(_squares(self._levels[pixels, np.arange(3)], config.patch_size))
        x = ops.linear(patches, self._patches, add=ops.write(self._positions))
        for layer in self._layers:
            attended = ops.full_attention(ops.linear(ops.norm(x, layer.attention_norm), layer.qkv), config.heads)
            x = ops.linear(attended, layer.out, add=x)
            x = ops.linear(ops.gelu_linear(ops.norm(x, layer.mlp_norm), layer.up), layer.down, add=x)
        side = config.image_size // config.patch_size
        grid = ops.read(ops.norm(x, self._norm)).reshape(side, side, -1)
        return ops.read(ops.linear(ops.write(_squares(grid, config.scale_factor)), self._connector))
