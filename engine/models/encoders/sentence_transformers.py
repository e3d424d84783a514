"""Reads the files in which sentence-transformers says how a text encoder is used."""

from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec

from riparian.engine.checkpoint.files import Checkpoint

Pooling: TypeAlias = Literal["mean", "cls"]

# The first of these files that exists has the settings of the Transformer module. Early versions named it by family.
_TRANSFORMER_FILES = ("sentence_bert_config.json", "sentence_roberta_config.json", "sentence_xlm-roberta_config.json")
_MODEL_FILE = "config_sentence_transformers.json"

# The older layout has a flag for each pooling mode, and the newer one names the modes in `pooling_mode`.
_MODE_FLAG_PREFIX = "pooling_mode_"
_MODES_BY_FLAG = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}

_Length: TypeAlias = Annotated[int, msgspec.Meta(gt=0)]

# The Transformer module passes tables of arguments on to transformers. These arguments change no vector, and nor do
# these values of some others.
_HARMLESS_ARGUMENTS = ("trust_remote_code", "use_fast", "attn_implementation", "add_pooling_layer", "return_tensors")
_HARMLESS_VALUES: dict[str, tuple[object, ...]] = {
    "padding": (True, False, "longest", "max_length", "do_not_pad"),
    "padding_side": ("right",),
    "truncation": (True, "longest_first", "only_first"),
    "truncation_side": ("right",),
    "add_special_tokens": (True,),
    "dtype": ("auto", "float32", "float16", "bfloat16"),  # The task's precision decides.
    "torch_dtype": ("auto", "float32", "float16", "bfloat16"),
}
_TEXT_MODALITY = {"method": "forward", "method_output_name": "last_hidden_state"}


class EncoderUsage(NamedTuple):
    """How a text is given to the model, and how its tokens' rows become one vector."""

    pooling: Pooling = "mean"
    longest_input: int | None = None
    lowercases: bool = False


class _Module(msgspec.Struct):
    type: str
    path: str = ""

    @property
    def name(self) -> str:
        """Returns the class's full path. The library's own classes move between versions, so they give only a name."""
        if self.type.startswith("sentence_transformers."):
            return self.type.rpartition(".")[2]
        return self.type


class _TransformerSettings(msgspec.Struct):
    max_seq_length: _Length | None = None
    do_lower_case: bool | None = None
    transformer_task: str = "feature-extraction"
    tokenizer_name_or_path: str | None = None
    modality_config: dict[str, dict[str, Any]] | None = None
    processing_kwargs: dict[str, dict[str, Any]] | None = None  # for each call of the tokenizer, by modality
    # Each of these tables has an older name and a newer one.
    tokenizer_args: dict[str, Any] | None = None
    processor_kwargs: dict[str, Any] | None = None
    model_args: dict[str, Any] | None = None
    model_kwargs: dict[str, Any] | None = None
    config_args: dict[str, Any] | None = None
    config_kwargs: dict[str, Any] | None = None


class _ModelSettings(msgspec.Struct):
    model_type: str = "SentenceTransformer"
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    truncate_dim: int | None = None


def has_usage_files(checkpoint: Checkpoint) -> bool:
    """Returns whether sentence-transformers saved the checkpoint. One without its files is called bare."""
    names = ("modules.json", "1_Pooling/config.json", _MODEL_FILE, *_TRANSFORMER_FILES)
    return any(checkpoint.read(name) is not None for name in names)


def read_usage(checkpoint: Checkpoint) -> EncoderUsage:
    """Returns what the files say, or the defaults without them. Raises ValueError for what isn't implemented."""
    _check_model_settings(checkpoint.json(_MODEL_FILE, _ModelSettings, required=False))
    name, transformer = _read_transformer_settings(checkpoint)
    try:
        _check_transformer_settings(transformer)
        longest_input = _longest_input(transformer)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    pooling = _read_pooling(checkpoint, _find_pooling_folder(checkpoint))
    return EncoderUsage(pooling, longest_input, bool(transformer.do_lower_case))


def _check_model_settings(settings: _ModelSettings) -> None:
    if settings.model_type != "SentenceTransformer":
        raise ValueError(f"{_MODEL_FILE}: a {settings.model_type:.80} is not implemented, only a SentenceTransformer")
    if settings.truncate_dim is not None:
        raise ValueError(f"{_MODEL_FILE}: truncate_dim is not implemented")
    if settings.default_prompt_name and (settings.prompts or {}).get(settings.default_prompt_name):
        raise ValueError(
            f"{_MODEL_FILE}: default_prompt_name is not implemented. "
            "Remove it from a copy of the model, and give that prompt as model.prefix."
        )


def _read_transformer_settings(checkpoint: Checkpoint) -> tuple[str, _TransformerSettings]:
    """Returns the name of the Transformer module's file, and its settings."""
    for name in _TRANSFORMER_FILES:
        if checkpoint.read(name) is not None:
            return name, checkpoint.json(name, _TransformerSettings)
    return _TRANSFORMER_FILES[0], _TransformerSettings()


def _check_transformer_settings(settings: _TransformerSettings) -> None:
    if settings.transformer_task != "feature-extraction":
        raise ValueError(f"transformer_task = {settings.transformer_task!r:.80} is not implemented")
    if settings.tokenizer_name_or_path is not None:
        raise ValueError("tokenizer_name_or_path is not implemented")
    modalities = settings.modality_config or {}
    if "message" in modalities or modalities.get("text", _TEXT_MODALITY) != _TEXT_MODALITY:
        raise ValueError("modality_config is implemented only for plain text and its last_hidden_state")
    for table in ("model_args", "model_kwargs", "config_args", "config_kwargs"):
        _check_arguments(table, getattr(settings, table) or {})


def _longest_input(settings: _TransformerSettings) -> int | None:
    """Returns the limit in tokens: that of the tokenizer's call, or else the tokenizer's, or else the module's."""
    calls = settings.processing_kwargs or {}
    text_limit = _limit_in("processing_kwargs.text", calls.get("text"), "max_length")
    common_limit = _limit_in("processing_kwargs.common", calls.get("common"), "max_length")
    if text_limit and common_limit and text_limit != common_limit:
        raise ValueError("processing_kwargs has two values of max_length. Remove one from a copy of the model.")
    older_limit = _limit_in("tokenizer_args", settings.tokenizer_args, "model_max_length")
    newer_limit = _limit_in("processor_kwargs", settings.processor_kwargs, "model_max_length")
    return text_limit or common_limit or older_limit or newer_limit or settings.max_seq_length


def _limit_in(table: str, arguments: dict[str, Any] | None, limit_name: str) -> int | None:
    """Returns the limit among a table's arguments. It is the only one that may change a vector."""
    others = dict(arguments or {})
    limit = others.pop(limit_name, None)
    _check_arguments(table, others)
    try:
        return None if limit is None else int(msgspec.convert(limit, _Length))
    except msgspec.ValidationError as error:
        raise ValueError(f"{table}.{limit_name}: {error}") from None


def _check_arguments(table: str, arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if name not in _HARMLESS_ARGUMENTS and value not in _HARMLESS_VALUES.get(name, ()):
            raise ValueError(f"{table}.{name:.80} = {value!r:.80} is not implemented")


def _find_pooling_folder(checkpoint: Checkpoint) -> str | None:
    """Returns the Pooling module's folder, or None if the checkpoint has no modules."""
    if checkpoint.read("modules.json") is None:
        # A copy of the model may lack modules.json. Its pooling must not silently change from CLS to the mean.
        return None if checkpoint.read("1_Pooling/config.json") is None else "1_Pooling"
    modules: list[_Module] = checkpoint.json("modules.json", list[_Module])
    names = [module.name for module in modules]
    for name in names:
        if name not in ("Transformer", "Pooling", "Normalize"):
            raise ValueError(f"modules.json: the module {name:.80} is not implemented")
    # Every vector gets length 1, so it makes no difference whether Normalize is there.
    if names not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise ValueError(f"modules.json: {names} is not implemented, only Transformer, Pooling and perhaps Normalize")
    transformer, pooling, *_ = modules
    if transformer.path not in ("", "."):
        raise ValueError(f"modules.json: a Transformer in the subfolder {transformer.path:.80} is not implemented")
    return pooling.path


def _read_pooling(checkpoint: Checkpoint, folder: str | None) -> Pooling:
    if folder is None:
        return "mean"
    name = f"{folder}/config.json"
    settings = checkpoint.json(name)
    if not settings.get("include_prompt", True):
        raise ValueError(f"{name}: include_prompt = false is not implemented")
    modes = _pooling_modes(settings)
    if modes == ["mean"]:
        return "mean"
    if modes == ["cls"]:
        return "cls"
    raise ValueError(f"{name}: pooling by {modes!r:.200} is not implemented, only by either 'mean' or 'cls'")


def _pooling_modes(settings: dict[str, Any]) -> list[Any]:
    """Returns the modes that a Pooling module's settings turn on, in either layout."""
    named = settings.get("pooling_mode")
    if isinstance(named, list):
        return named
    if named is not None:
        return [named]
    flags = [key for key, is_on in settings.items() if key.startswith(_MODE_FLAG_PREFIX) and is_on]
    return [_MODES_BY_FLAG.get(flag, flag) for flag in flags] or ["mean"]
