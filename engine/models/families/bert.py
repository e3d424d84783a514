"""The text encoders BERT, RoBERTa and XLM-RoBERTa, which differ in how they number positions."""

from functools import partial

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.bert import BertLayers, LayerNames
from riparian.engine.models.encoders.classifier import HeadLayout
from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.engine.models.encoders.text import TextConfig
from riparian.engine.models.encoders.text_options import PRETRAINING_ENDINGS, read_text_config
from riparian.engine.models.families.traits import EncoderFamily


class BertConfig(TextConfig, frozen=True, kw_only=True):
    def load_layers(self, tensors: EncoderTensors) -> BertLayers:
        return BertLayers(tensors, self, LayerNames())

    @property
    def head_layout(self) -> HeadLayout:
        if self.model_type == "bert":
            return HeadLayout("pooler.dense", "tanh", "classifier")
        return HeadLayout("classifier.dense", "tanh", "classifier.out_proj")

    def compares_texts(self, checkpoint: Checkpoint) -> bool:
        """Some of these families' models for sentences, such as SimCSE, were published as bare checkpoints."""
        architectures = checkpoint.json("config.json").get("architectures") or []
        is_only_pretrained = any(name.endswith(PRETRAINING_ENDINGS) for name in architectures)
        return super().compares_texts(checkpoint) or not is_only_pretrained


_read_roberta = partial(read_text_config, BertConfig, counts_from_padding=True)

BERT = EncoderFamily(model_type="bert", read_config=partial(read_text_config, BertConfig))
ROBERTA = EncoderFamily(model_type="roberta", read_config=_read_roberta)
XLM_ROBERTA = EncoderFamily(model_type="xlm-roberta", read_config=_read_roberta)
