"""DistilBERT, which is BERT under other names and without token types."""

from typing import Any

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.bert import BertLayers, LayerNames
from riparian.engine.models.encoders.classifier import HeadLayout
from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.engine.models.encoders.text import TextConfig
from riparian.engine.models.encoders.text_options import read_text_config, refuse_other_values
from riparian.engine.models.families.traits import EncoderFamily

_NAMES = LayerNames(
    layers="transformer.layer",
    qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    out="attention.out_lin",
    attention_norm="sa_layer_norm",
    up="ffn.lin1",
    down="ffn.lin2",
    mlp_norm="output_layer_norm",
)


class DistilBertConfig(TextConfig, frozen=True, kw_only=True):
    def load_layers(self, tensors: EncoderTensors) -> BertLayers:
        return BertLayers(tensors, self, _NAMES)

    @property
    def head_layout(self) -> HeadLayout:
        return HeadLayout("pre_classifier", "relu", "classifier")


def _read_config(checkpoint: Checkpoint, options: dict[str, Any]) -> DistilBertConfig:
    refuse_other_values(options, {"activation": "gelu"})
    as_in_bert = {
        "hidden_size": options.get("dim", 768),
        "intermediate_size": options.get("hidden_dim", 3072),
        "num_hidden_layers": options.get("n_layers", 6),
        "num_attention_heads": options.get("n_heads", 12),
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-12,
    }
    return read_text_config(DistilBertConfig, checkpoint, options | as_in_bert)


DISTILBERT = EncoderFamily(model_type="distilbert", read_config=_read_config)
