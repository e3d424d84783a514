"""MPNet, which is RoBERTa with a learnt bias on each attention score, by the distance from the query to the key."""

from typing import Any

import numpy as np

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.bert import BertLayers, LayerNames
from riparian.engine.models.encoders.classifier import HeadLayout
from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.engine.models.encoders.text import TextConfig
from riparian.engine.models.encoders.text_options import read_text_config, refuse_other_values
from riparian.engine.models.families.traits import EncoderFamily

_NAMES = LayerNames(
    qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    out="attention.attn.o",
    attention_norm="attention.LayerNorm",
)
# Distances share a bias by bucket. These are the least distance of each bucket on one side. From 8 on they grow by the
# square root of 2, rounded up. The first 16 buckets are for earlier keys, and the other 16 for later ones.
_BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)
_BUCKETS = 2 * len(_BUCKET_STARTS)


class MPNetConfig(TextConfig, frozen=True, kw_only=True):
    def load_layers(self, tensors: EncoderTensors) -> BertLayers:
        by_bucket = tensors.take("encoder.relative_attention_bias.weight", _BUCKETS, self.num_attention_heads)
        distances = np.arange(1 - self.longest_input, self.longest_input)  # the query's position less the key's
        buckets = np.searchsorted(_BUCKET_STARTS, np.abs(distances), side="right") - 1
        buckets[distances < 0] += len(_BUCKET_STARTS)
        return BertLayers(tensors, self, _NAMES, by_bucket[buckets].T.astype(np.float32))

    @property
    def head_layout(self) -> HeadLayout:
        return HeadLayout("classifier.dense", "tanh", "classifier.out_proj")


def _read_config(checkpoint: Checkpoint, options: dict[str, Any]) -> MPNetConfig:
    refuse_other_values(options, {"relative_attention_num_buckets": _BUCKETS})
    fixed = {"type_vocab_size": 0, "pad_token_id": 1}  # The family's own code ignores config.json for these.
    return read_text_config(MPNetConfig, checkpoint, options | fixed, counts_from_padding=True)


MPNET = EncoderFamily(model_type="mpnet", read_config=_read_config)
