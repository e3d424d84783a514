"""Qwen3.5's tower. It takes a frame in its own proportions, and merges each square of patches into a token."""

import math
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.models.rotary import Rope, Rotary
from riparian.engine.models.vision.encoder import (
    EncoderLayer,
    cut_into_squares,
    load_layer_norm,
    normalised_levels,
    read_processor,
    weight_and_bias,
)
from riparian.engine.models.vision.protocol import FrameMarkup, VisionAndText
from riparian.kernels.protocol import MAX_HEAD_SIZE, Floats, Heads, Ops
from riparian.kernels.resize import Pixels

_Size = Annotated[int, msgspec.Meta(ge=1)]
_PREFIX = "model.visual"
_EPS = 1e-6
# These limits on a frame's tokens are those of StartLux-Decision's own server.
_LEAST_TOKENS = 64
_MOST_TOKENS = 1024


class Qwen35(msgspec.Struct, frozen=True, kw_only=True):
    """The tower's settings, under the names that config.json and the image processor give them."""

    text_prefix: ClassVar[str] = "model.language_model"
    markup: ClassVar[FrameMarkup] = FrameMarkup("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
    template_mark: ClassVar[str] = ""
    likes_bare_questions: ClassVar[bool] = False

    depth: _Size = 27
    hidden_size: _Size = 1152
    intermediate_size: _Size = 4304
    num_heads: _Size = 16
    patch_size: _Size = 16
    spatial_merge_size: _Size = 2
    temporal_patch_size: _Size = 2
    num_position_embeddings: _Size = 2304
    rope_theta: Annotated[float, msgspec.Meta(gt=0)] = 10_000
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    rescale_factor: float = 1 / 255

    @property
    def token_side(self) -> int:
        return self.patch_size * self.spatial_merge_size

    @property
    def heads(self) -> Heads:
        return Heads(self.num_heads, self.num_heads, self.hidden_size // self.num_heads)

    def most_tokens(self, max_pixels: int | None) -> int:
        return _MOST_TOKENS if max_pixels is None else max(1, max_pixels // self.token_side**2)

    def size(self, height: int, width: int, max_pixels: int | None) -> tuple[int, int]:
        """Returns the nearest size in whole tokens that keeps the frame's proportions and has an allowed area."""
        side = self.token_side
        most = self.most_tokens(max_pixels)
        least = min(most, _LEAST_TOKENS)
        rows = round(height / side)
        columns = round(width / side)
        if rows * columns > most:
            shrink = math.sqrt(height * width / (most * side**2))
            rows = max(1, math.floor(height / shrink / side))
            columns = max(1, math.floor(width / shrink / side))
        elif rows * columns < least:
            grow = math.sqrt(least * side**2 / (height * width))
            rows = math.ceil(height * grow / side)
            columns = math.ceil(width * grow / side)
        # Rounding up, or a frame that is one token thick, can still give too many tokens. The longer side then shrinks.
        if rows > columns:
            columns = min(columns, most)
            rows = min(rows, most // columns)
        else:
            rows = min(rows, most)
            columns = min(columns, most // rows)
        return side * rows, side * columns

    def load(self, ops: Ops, weights: Weights, text_width: int) -> "_Tower":
        return _Tower(ops, self, weights, text_width)


def split_config(checkpoint: Checkpoint, options: dict[str, Any]) -> VisionAndText:
    """Returns the tower's settings and the language model's options, from the content of config.json."""
    tower_options = options.get("vision_config", {})
    rope = tower_options.get("rope_parameters") or {}
    config = msgspec.convert(tower_options | rope | read_processor(checkpoint, tower_options), Qwen35)
    if config.hidden_size % (4 * config.num_heads) or config.heads.size > MAX_HEAD_SIZE:
        raise ValueError(f"vision_config: a head's size must be a multiple of 4 and at most {MAX_HEAD_SIZE}")
    if math.isqrt(config.num_position_embeddings) ** 2 != config.num_position_embeddings:
        raise ValueError("vision_config: num_position_embeddings is no square")
    text_options = options.get("text_config", {})
    overrides = {
        "tie_word_embeddings": options.get("tie_word_embeddings", text_options.get("tie_word_embeddings")),
        "model_type": f"{options['model_type']}_text",
        "architectures": None,
    }
    return VisionAndText(config, text_options | overrides)


def _interpolate(grid: Floats, length: int) -> Floats:
    """Resizes a grid's first axis to `length` by linear interpolation, with both ends kept in place."""
    source = np.arange(length) * (len(grid) - 1) / max(1, length - 1)
    below = source.astype(np.intp)
    above = np.minimum(below + 1, len(grid) - 1)
    share = (source - below).astype(np.float32)[:, None, None]
    return np.asarray(grid[below] * (1 - share) + grid[above] * share, np.float32)


def _exact_gelu(x: Floats) -> Floats:
    """Returns the GELU that is defined by erf, and not its tanh approximation.

    It takes erf from Abramowitz and Stegun, 7.1.28, which needs only arithmetic whose bits IEEE 754 fixes.
    """
    magnitude: Any = np.minimum(abs(x), 10) * math.sqrt(0.5)
    polynomial = np.zeros_like(magnitude)
    for coefficient in (0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784):
        polynomial = (polynomial + coefficient) * magnitude
    erfc = 1 / (1 + polynomial)
    for _ in range(4):  # Squaring four times gives the formula's 16th power.
        erfc *= erfc
    gelu: Floats = x * np.where(x < 0, erfc / 2, 1 - erfc / 2)
    return gelu


def _load_layer(ops: Ops, config: Qwen35, weights: Weights, name: str) -> EncoderLayer:
    width = config.hidden_size
    inner = config.intermediate_size
    return EncoderLayer(
        attention_norm=load_layer_norm(ops, weights, f"{name}.norm1", width, _EPS),
        qkv=ops.load_linear(*weight_and_bias(weights, f"{name}.attn.qkv", 3 * width, width)),
        out=ops.load_linear(*weight_and_bias(weights, f"{name}.attn.proj", width, width)),
        mlp_norm=load_layer_norm(ops, weights, f"{name}.norm2", width, _EPS),
        up=ops.load_linear(*weight_and_bias(weights, f"{name}.mlp.linear_fc1", inner, width)),
        down=ops.load_linear(*weight_and_bias(weights, f"{name}.mlp.linear_fc2", width, inner)),
    )


class _Tower:
    """A vision transformer with learnt and rotary positions, followed by an MLP that merges patches."""

    def __init__(self, ops: Ops, config: Qwen35, weights: Weights, text_width: int) -> None:
        self._ops = ops
        self._config = config
        width = config.hidden_size
        patch = config.patch_size
        side = math.isqrt(config.num_position_embeddings)
        self._levels = normalised_levels(config.rescale_factor, config.image_mean, config.image_std)
        shape = (width, 3, config.temporal_patch_size, patch, patch)
        kernels, bias = weight_and_bias(weights, f"{_PREFIX}.patch_embed.proj", *shape)
        # The model takes a still frame as several equal ones, so their kernels can be added up.
        kernel = sum(np.moveaxis(kernels.astype(np.float32), 2, 0), np.zeros((), np.float32))
        self._patch_embedding = ops.load_float32_linear(kernel.transpose(0, 2, 3, 1).reshape(width, -1))
        positions = weights.take(f"{_PREFIX}.pos_embed.weight", side * side, width).astype(np.float32)
        self._positions = positions.reshape(side, side, width) + bias.astype(np.float32)
        self._rotary = Rotary(Rope("default", config.rope_theta), config.heads.size // 2)
        self._layers = [_load_layer(ops, config, weights, f"{_PREFIX}.blocks.{index}") for index in range(config.depth)]
        merged_width = width * config.spatial_merge_size**2
        self._norm = load_layer_norm(ops, weights, f"{_PREFIX}.merger.norm", width, _EPS)
        self._up = ops.load_linear(
            *weight_and_bias(weights, f"{_PREFIX}.merger.linear_fc1", merged_width, merged_width)
        )
        self._down = ops.load_linear(
            *weight_and_bias(weights, f"{_PREFIX}.merger.linear_fc2", text_width, merged_width)
        )

    def encode(self, pixels: Pixels) -> Floats:
        ops = self._ops
        config = self._config
        rows = pixels.shape[0] // config.patch_size
        columns = pixels.shape[1] // config.patch_size
        positions = _interpolate(self._positions, rows)
        positions = _interpolate(positions.swapaxes(0, 1), columns).swapaxes(0, 1)
        patches = ops.write(cut_into_squares(self._levels[pixels, np.arange(3)], config.patch_size))
        x = ops.linear(patches, self._patch_embedding, add=ops.write(positions.reshape(rows * columns, -1)))
        rotary = self._rotary_rows(rows, columns)
        for layer in self._layers:
            x = layer(ops, x, config.heads, rotary)
        grid = ops.read(ops.norm(x, self._norm)).reshape(rows, columns, -1)
        merged = ops.write(cut_into_squares(grid, config.spatial_merge_size))
        hidden = _exact_gelu(ops.read(ops.linear(merged, self._up)))
        return ops.read(ops.linear(ops.write(hidden), self._down))

    def _rotary_rows(self, rows: int, columns: int) -> Floats:
        """Returns each patch's cosines, then its sines. Half of each go by its row, and half by its column."""
        count = rows * columns
        indices = np.indices((rows, columns), np.int32)
        halves = [self._rotary.rows(axis.reshape(-1)).reshape(count, 2, -1) for axis in indices]
        return np.stack(halves, axis=2).reshape(count, -1)
