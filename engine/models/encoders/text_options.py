"""Reads a text encoder's config.json, and refuses what isn't implemented."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.encoders.sentence_transformers import Pooling, read_usage
from riparian.engine.models.encoders.text import TextConfig

_Config = TypeVar("_Config", bound=TextConfig)

# Only the given value of each of these options is implemented, in any family.
_IMPLEMENTED_VALUES = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "auto_map": {},  # It names code of the model's own, which may compute anything.
    "quantization_config": {},
}
# The classes whose names end like this have a head that served only for pretraining, or none.
PRETRAINING_ENDINGS = ("ForMaskedLM", "ForPreTraining")
_HEADLESS_ENDINGS = ("BertModel", "RobertaModel", "MPNetModel")
_CLASSIFIER_ENDING = "ForSequenceClassification"
_WHAT_RUNS = f"Riparian runs encoders that turn a text into a vector, and classifiers ({_CLASSIFIER_ENDING})"


class _Options(msgspec.Struct):
    """The options from which others are derived."""

    architectures: list[str] = []
    max_position_embeddings: int = 512
    pad_token_id: int = 1
    id2label: dict[int, str] | None = None
    num_labels: int = 2
    problem_type: str = "single_label_classification"


class _TokenizerLimit(msgspec.Struct):
    model_max_length: float | None = None  # A tokenizer with no limit has 1e30 here.


def read_text_config(
    kind: type[_Config],
    checkpoint: Checkpoint,
    options: dict[str, Any],
    *,
    counts_from_padding: bool = False,
    classifier_pooling: Pooling = "cls",
) -> _Config:
    """Returns a model's settings. With `counts_from_padding`, positions begin after the padding token's number."""
    refuse_other_values(options, _IMPLEMENTED_VALUES)
    try:
        given = msgspec.convert(options, _Options, str_keys=True)
        labels = _labels(given)
        usage = read_usage(checkpoint)
        first_position = given.pad_token_id + 1 if counts_from_padding else 0
        longest_input = given.max_position_embeddings - first_position
        if stated := usage.longest_input or _read_tokenizer_limit(checkpoint):
            longest_input = int(min(longest_input, stated))
        derived = {
            "first_position": first_position,
            "longest_input": longest_input,
            "pooling": classifier_pooling if labels else usage.pooling,
            "lowercases": usage.lowercases,
            "labels": labels,
            "is_multi_label": bool(labels) and given.problem_type == "multi_label_classification",
        }
        return msgspec.convert(options | derived, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"config.json: {error}") from None


def refuse_other_values(options: dict[str, Any], implemented: Mapping[str, object]) -> None:
    for option, value in implemented.items():
        if options.get(option, value) != value:
            only = f", only {value!r}" if isinstance(value, str) else ""
            raise ValueError(f"config.json: {option} = {options[option]!r:.80} is not implemented{only}")


def _labels(options: _Options) -> tuple[str, ...]:
    """Returns a classifier's labels, in the order of its logits. Any other encoder has none."""
    for architecture in options.architectures:
        if not architecture.endswith((*_HEADLESS_ENDINGS, *PRETRAINING_ENDINGS, _CLASSIFIER_ENDING)):
            raise ValueError(f"it is a {architecture:.80}, and {_WHAT_RUNS}.")
    if not any(architecture.endswith(_CLASSIFIER_ENDING) for architecture in options.architectures):
        return ()
    names = options.id2label or {index: f"LABEL_{index}" for index in range(options.num_labels)}
    if sorted(names) != list(range(len(names))):
        raise ValueError("config.json: id2label must number the labels from 0, without a gap")
    is_multi_label = options.problem_type == "multi_label_classification"
    if options.problem_type == "regression" or (len(names) < 2 and not is_multi_label):
        raise ValueError(f"it gives a score and no label, as a cross-encoder or a regression does, and {_WHAT_RUNS}.")
    return tuple(names[index] for index in range(len(names)))


def _read_tokenizer_limit(checkpoint: Checkpoint) -> float | None:
    """Returns the tokenizer's longest input, which is where newer versions of sentence-transformers keep theirs."""
    limit: _TokenizerLimit = checkpoint.json("tokenizer_config.json", _TokenizerLimit, required=False)
    return limit.model_max_length
