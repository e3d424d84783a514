"""The tokenizer of a text encoder, which reads each text whole and between special tokens."""

import hashlib
import sys
from typing import Any

import msgspec
import tokenizers

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Tokenizer

# transformers lets these settings of tokenizer_config.json overrule those of a BertNormalizer.
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# These classes of transformers take tokenizer.json as it is.
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_WORD_PIECE_CLASSES = (None, "BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer", "DistilBertTokenizerFast")


class EncoderTokenizer(Tokenizer):
    """`opening + text(t).tokens + closing` are the tokens that the model was trained to see for the text t.

    The name of a special token in a text stays text. With `lowercases`, a text is first put in lower case.
    """

    def __init__(self, checkpoint: Checkpoint, lowercases: bool = False) -> None:
        self._lowercases = lowercases
        super().__init__(checkpoint)
        # A run of spaces of any length may have no token, and an unknown word of any length has one.
        self.longest_token = sys.maxsize
        # WordPiece gives an overlong word one token, but spells out each part of it that is short enough.
        self._tokens_per_cut += 2 * getattr(self._text_tokenizer.model, "max_input_chars_per_word", 0)

    def unknown_spans(self, text: str) -> list[tuple[int, int]]:
        """Returns the start and the end of each part of a text that gets the unknown token."""
        [encoding] = self._text_tokenizer.encode_batch([text], add_special_tokens=False)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        return [span for token, span in spans if token == self.unknown_token]

    def _read_spec(self) -> dict[str, msgspec.Raw]:
        if self._checkpoint.read("tokenizer.json") is not None:
            return super()._read_spec()
        return msgspec.json.decode(_word_piece_tokenizer(self._checkpoint), type=dict[str, msgspec.Raw])

    def _words_of(self, text: str) -> list[str]:
        return text.replace("\n", " ").split(" ")

    def _build_text_tokenizer(self, spec: dict[str, Any]) -> tokenizers.Tokenizer:
        stages = {name: msgspec.json.decode(spec.get(name, b"null")) for name in ("normalizer", "pre_tokenizer")}
        _apply_settings(self._checkpoint.json("tokenizer_config.json", required=False), **stages)
        added_tokens = msgspec.json.decode(spec.get("added_tokens", b"[]"))
        self._words_are_independent = _reads_each_word_alone(added_tokens, **stages)
        if self._lowercases:
            steps = [{"type": "Lowercase"}, stages["normalizer"]]
            stages["normalizer"] = {"type": "Sequence", "normalizers": [step for step in steps if step is not None]}
        # The stages may now differ from those in tokenizer.json, and the tokens depend on them.
        self.digest = hashlib.sha256(msgspec.json.encode([self.digest, stages])).hexdigest()

        model = msgspec.json.decode(spec["model"])
        _hide_special_tokens(model, added_tokens)
        spec = spec | stages | {"model": model, "added_tokens": added_tokens, "truncation": None, "padding": None}
        tokenizer = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(spec))
        tokenizer.encode_special_tokens = True
        unknown_name = model.get("unk_token")  # A Unigram vocabulary gives its number instead.
        self.unknown_token = tokenizer.token_to_id(unknown_name) if unknown_name else model.get("unk_id")
        self._read_surrounding_tokens(tokenizer)
        tokenizer.post_processor = None
        return tokenizer

    def _read_surrounding_tokens(self, tokenizer: tokenizers.Tokenizer) -> None:
        """Sets `opening` and `closing` to what the post-processor puts around a text."""
        sample = tokenizer.encode("a")
        if any(sample.type_ids):
            raise ValueError("a post_processor that gives a single text a token type other than 0 is not implemented")
        text_indices = [index for index, is_added in enumerate(sample.special_tokens_mask) if not is_added]
        self.opening = tuple(sample.ids[: text_indices[0]])
        self.closing = tuple(sample.ids[text_indices[-1] + 1 :])


def _word_piece_tokenizer(checkpoint: Checkpoint) -> str:
    """Returns the tokenizer.json of an older checkpoint, which has only BERT's vocab.txt."""
    settings = checkpoint.json("tokenizer_config.json", required=False)
    is_plain = settings.get("tokenizer_class") in _WORD_PIECE_CLASSES and settings.get("do_basic_tokenize", True)
    if not is_plain or checkpoint.json("added_tokens.json", required=False) or checkpoint.read("vocab.txt") is None:
        raise checkpoint.error(
            "it has no tokenizer.json, and Riparian reads only that or BERT's plain vocab.txt. "
            "Saving its tokenizer again with transformers writes one."
        )
    try:
        return str(tokenizers.BertWordPieceTokenizer(str(checkpoint.folder / "vocab.txt")).to_str())
    except Exception as error:  # tokenizers raises the bare class
        raise checkpoint.error(f"vocab.txt: {error}") from None


def _apply_settings(settings: dict[str, Any], normalizer: Any, pre_tokenizer: Any) -> None:
    """Changes two stages of tokenizer.json where tokenizer_config.json says otherwise, as transformers does."""
    if settings.get("tokenizer_class") in _PLAIN_CLASSES:
        return
    if normalizer is not None and normalizer["type"] == "BertNormalizer":
        for setting, field in _NORMALIZER_SETTINGS.items():
            if setting in settings:
                normalizer[field] = settings[setting]
    if pre_tokenizer is not None and pre_tokenizer["type"] == "ByteLevel" and "add_prefix_space" in settings:
        pre_tokenizer["add_prefix_space"] = bool(settings["add_prefix_space"])


def _reads_each_word_alone(added_tokens: list[dict[str, Any]], normalizer: Any, pre_tokenizer: Any) -> bool:
    """Returns whether it is certain that no token depends on anything beyond the nearest spaces."""
    if normalizer is None or pre_tokenizer is None:
        return False
    has_bert_stages = normalizer["type"] == "BertNormalizer" and pre_tokenizer["type"] == "BertPreTokenizer"
    # An added token that isn't special may be a phrase.
    return has_bert_stages and all(token["special"] for token in added_tokens)


def _hide_special_tokens(model: dict[str, Any], added_tokens: list[dict[str, Any]]) -> None:
    """Renames the special tokens, so that the vocabulary can't spell them. Every token keeps its number.

    A Unigram vocabulary holds "</s>" like any other piece, and would find it in a text. The new names have a space,
    which a pre-tokenizer never leaves in a word.
    """
    new_names = {token["content"]: f"special {token['id']}" for token in added_tokens if token["special"]}
    for token in added_tokens:
        token["content"] = new_names.get(token["content"], token["content"])
    if model.get("unk_token") in new_names:
        model["unk_token"] = new_names[model["unk_token"]]
    vocabulary = model["vocab"]
    if isinstance(vocabulary, dict):
        model["vocab"] = {new_names.get(piece, piece): number for piece, number in vocabulary.items()}
    else:
        model["vocab"] = [(new_names.get(piece, piece), score) for piece, score in vocabulary]
