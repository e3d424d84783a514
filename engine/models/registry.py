"""The table of the model families that are implemented, by the `model_type` in their config.json."""

from typing import Any, TypeAlias, TypeVar

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.protocol import EncoderConfig
from riparian.engine.models.families import (
    bert,
    distilbert,
    idefics3,
    llama,
    modernbert,
    mpnet,
    qwen2,
    qwen3,
    qwen3_5,
    qwen3_moe,
    siglip,
)
from riparian.engine.models.families.traits import DecoderFamily, EncoderFamily, VisionFamily

Family: TypeAlias = DecoderFamily | VisionFamily | EncoderFamily
_FamilyType = TypeVar("_FamilyType", bound=Family)

_ALL: list[Family] = [
    llama.LLAMA,
    qwen2.QWEN2,
    qwen3.QWEN3,
    qwen3_moe.QWEN3_MOE,
    qwen3_5.QWEN3_5_TEXT,
    qwen3_5.QWEN3_5_MOE_TEXT,
    idefics3.IDEFICS3,
    qwen3_5.QWEN3_5,
    qwen3_5.QWEN3_5_MOE,
    bert.BERT,
    bert.ROBERTA,
    bert.XLM_ROBERTA,
    distilbert.DISTILBERT,
    mpnet.MPNET,
    modernbert.MODERNBERT,
    siglip.SIGLIP,
]
FAMILIES: dict[str, Family] = {family.model_type: family for family in _ALL}


def find_family(model_type: Any, kind: type[_FamilyType]) -> _FamilyType:
    """Returns the family with this `model_type`. Raises ValueError if there is none of the given kind."""
    family = FAMILIES.get(model_type)
    if not isinstance(family, kind):
        raise ValueError(f"its model_type is {model_type!r:.80}, and Riparian runs only {', '.join(FAMILIES)}.")
    return family


def read_encoder_config(checkpoint: Checkpoint) -> EncoderConfig | None:
    """Returns an encoder's settings, or None if the checkpoint is of another kind."""
    raw = checkpoint.json("config.json")
    family = FAMILIES.get(str(raw.get("model_type")))
    if not isinstance(family, EncoderFamily):
        return None
    try:
        return family.read_config(checkpoint, {key: value for key, value in raw.items() if value is not None})
    except (ValueError, TypeError) as error:
        raise checkpoint.error(str(error)) from None
