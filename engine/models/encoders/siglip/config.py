"""Reads SigLIP's settings. An option that isn't implemented is refused by name."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.siglip.model import Siglip
from riparian.engine.models.encoders.siglip.tokenizer import CaptionTokenizer
from riparian.engine.models.vision.encoder import image_processor, read_processor
from riparian.engine.models.vision.siglip import check_heads
from riparian.kernels.protocol import Ops

_Size = Annotated[int, msgspec.Meta(ge=1)]
_BICUBIC = 3  # This is Pillow's number for the filter.

# Only the listed values of each of these options are implemented.
_MODEL_VALUES: dict[str, list[Any]] = {
    "architectures": [["SiglipModel"]],
    "quantization_config": [],
    "auto_map": [],
}
_VISION_VALUES: dict[str, list[Any]] = {"vision_use_head": [True]}
_TEXT_VALUES: dict[str, list[Any]] = {"hidden_act": ["gelu_pytorch_tanh"]}
_PROCESSOR_VALUES: dict[str, list[Any]] = {
    "image_processor_type": ["SiglipImageProcessor", "SiglipImageProcessorFast", "SiglipImageProcessorPil"],
    "do_resize": [True],
    "do_center_crop": [False],
    "resample": [_BICUBIC],
}
_TOKENIZER_VALUES: dict[str, list[Any]] = {
    "tokenizer_class": ["SiglipTokenizer"],
    "do_lower_case": [True],
    "eos_token": ["</s>"],
    "pad_token": ["</s>"],
}


class _TransformerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """What both towers have. The defaults are those of transformers, which leaves them out of some configs."""

    hidden_size: _Size = 768
    intermediate_size: _Size = 3072
    num_hidden_layers: _Size = 12
    num_attention_heads: _Size = 12
    layer_norm_eps: float = 1e-6


class VisionConfig(_TransformerConfig, frozen=True, kw_only=True):
    """The settings of the vision tower and of its image processor."""

    image_size: _Size = 224
    patch_size: _Size = 16
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    rescale_factor: float = 1 / 255


class TextConfig(_TransformerConfig, frozen=True, kw_only=True):
    """The settings of the text tower."""

    vocab_size: _Size = 32_000
    max_position_embeddings: _Size = 64


class SiglipConfig(msgspec.Struct, frozen=True, kw_only=True):
    """This implements `EncoderConfig`, which documents each member."""

    model_type: str
    vision_config: VisionConfig
    text_config: TextConfig

    @property
    def num_hidden_layers(self) -> int:
        return self.vision_config.num_hidden_layers

    @property
    def vector_size(self) -> int:
        return self.vision_config.hidden_size

    @property
    def vector_settings(self) -> tuple[object, ...]:
        return ()

    @property
    def longest_input(self) -> int:
        return self.text_config.max_position_embeddings

    @property
    def frame_side(self) -> int:
        return self.vision_config.image_size

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    @property
    def is_multi_label(self) -> bool:
        return False

    def compares_texts(self, checkpoint: Checkpoint) -> bool:
        return True

    def tokenizer(self, checkpoint: Checkpoint) -> CaptionTokenizer:
        tokenizer = CaptionTokenizer(checkpoint)
        if tokenizer.largest_token >= self.text_config.vocab_size:
            raise checkpoint.error(f"its tokenizer has more tokens than vocab_size = {self.text_config.vocab_size}")
        return tokenizer

    def load(self, ops: Ops, checkpoint: Checkpoint, open_ops: Callable[[], Ops]) -> Siglip:
        return Siglip(ops, self.vision_config, self.text_config, checkpoint, open_ops)


def read_config(checkpoint: Checkpoint, options: dict[str, Any]) -> SiglipConfig:
    """Returns the settings, given the content of config.json. Raises ValueError for what isn't implemented."""
    vision_options = _section(options, "vision_config")
    text_options = _section(options, "text_config")
    tokenizer_options = checkpoint.json("tokenizer_config.json", required=False)
    processor_options = image_processor(checkpoint)
    # SigLIP 2 at a fixed resolution has the same model_type, and can be recognised only by its tokenizer.
    if str(tokenizer_options.get("tokenizer_class")).startswith("Gemma"):
        raise ValueError("SigLIP 2, which has Gemma's tokenizer, is not implemented")
    _refuse_unimplemented("config.json", options, _MODEL_VALUES)
    _refuse_unimplemented("vision_config", vision_options, _VISION_VALUES)
    _refuse_unimplemented("text_config", text_options, _TEXT_VALUES)
    _refuse_unimplemented("the image processor", processor_options, _PROCESSOR_VALUES)
    _refuse_unimplemented("tokenizer_config.json", tokenizer_options, _TOKENIZER_VALUES)

    sections = {
        "vision_config": vision_options | read_processor(checkpoint, vision_options),
        "text_config": text_options,
    }
    config = msgspec.convert(options | sections, SiglipConfig)
    check_heads(config.vision_config, "vision_config")
    check_heads(config.text_config, "text_config")
    if config.vision_config.patch_size > config.frame_side:
        raise ValueError("vision_config: patch_size is larger than image_size")
    square = {"height": config.frame_side, "width": config.frame_side}
    _refuse_unimplemented("the image processor", processor_options, {"size": [square]})
    if text_options.get("projection_size", config.text_config.hidden_size) != config.vector_size:
        raise ValueError("text_config: projection_size differs from the vision tower's hidden_size")
    return config


def _section(options: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns one tower's options, without those that are null."""
    section = options.get(name, {})
    if not isinstance(section, dict):
        raise ValueError(f"config.json: {name} must be an object")
    return {option: value for option, value in section.items() if value is not None}


def _refuse_unimplemented(location: str, options: dict[str, Any], implemented: dict[str, list[Any]]) -> None:
    for option, values in implemented.items():
        value = options.get(option)
        if value is not None and value not in values:
            raise ValueError(f"{location}: {option} = {value!r:.80} is not implemented")
