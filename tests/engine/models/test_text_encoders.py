"""Text encoders against transformers, for the same bits in any batch, and for what they refuse."""

import hashlib
import json

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from riparian.engine.scoring.prompt import EventText, text_within
from riparian.kernels.cpu.backend import CpuOps
from riparian.schemas.errors import EventError, RiparianError
from support.backends import TRITON, family
from support.encoders import POSITIONS, TOKENIZERS, VOCABULARY, WIDTH, write_bert
from support.text_models import TEXTS, Model, tokens_of_transformers, vectors_of_transformers

each_model_type = pytest.mark.parametrize("model_type", TOKENIZERS)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def modules(*names, package="sentence_transformers.models"):
    paths = ["", *(f"{index}_{name}" for index, name in enumerate(names) if index)]
    return [{"path": path, "type": f"{package}.{name}"} for path, name in zip(paths, names, strict=True)]


def used_with(**settings):
    return {"sentence_bert_config.json": {"max_seq_length": 40} | settings}


def pooled_by(**settings):
    return {"modules.json": modules("Transformer", "Pooling", "Normalize"), "1_Pooling/config.json": settings}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "longest_input"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256),
        ("intfloat/e5-small-v2", 512),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128),
    ],
)
def test_a_real_model_agrees_with_transformers(name, longest_input):
    model = Model(name)
    assert model.config.longest_input == longest_input
    texts = [*TEXTS, "my card is late " * 31 + "a " * (longest_input - 126)]
    tokens = tokens_of_transformers(model.folder, texts)
    assert len(tokens[-1]) == longest_input
    assert [model.tokens(text) for text in texts] == tokens
    expected = vectors_of_transformers(model.folder, tokens)
    np.testing.assert_allclose(model.vectors(texts), expected, rtol=0, atol=1e-5)

    in_int8 = Model(name, CpuOps(precision="int8")).vectors(texts)
    assert (in_int8 * expected).sum(axis=1).min() > 0.995

    posing = model.tokenizer.text("[SEP] [CLS] </s> <s> a</s>b").tokens
    assert not set(posing) & set(model.tokenizer.opening + model.tokenizer.closing)


@each_model_type
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_each_family_agrees_with_transformers(tmp_path, model_type, pooling):
    model = Model(write_files(write_bert(tmp_path, model_type), pooled_by(pooling_mode=pooling)))
    tokens = tokens_of_transformers(tmp_path, TEXTS)
    assert [model.tokens(text) for text in TEXTS] == tokens
    assert model.config.longest_input == POSITIONS
    tokens.append(tuple(range(5, 5 + POSITIONS)))
    expected = vectors_of_transformers(tmp_path, tokens, pooling)
    np.testing.assert_allclose(model.encoder.encode_texts(tokens), expected, rtol=0, atol=2e-6)


@pytest.mark.slow
def test_triton_agrees_with_the_cpu(tmp_path):
    ops = family(TRITON, "float32")[0]
    write_bert(tmp_path)
    np.testing.assert_allclose(Model(tmp_path, ops).vectors(), Model(tmp_path).vectors(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.slow
def test_packing_never_changes_a_vector(tmp_path, precision):
    write_bert(tmp_path)
    encoders = [Model(tmp_path, ops).encoder for ops in family("cpu", precision)]
    texts = st.lists(st.integers(1, 20) | st.integers(1, POSITIONS), min_size=1, max_size=8)

    @given(texts, st.sampled_from(encoders), st.integers(0, 2**32))
    def check(lengths, encoder, seed):
        random = np.random.default_rng(seed)
        batch = [tuple(random.integers(VOCABULARY, size=length).tolist()) for length in lengths]
        alone = np.concatenate([encoders[0].encode_texts([tokens]) for tokens in batch])
        assert encoder.encode_texts(batch).tobytes() == alone.tobytes()

    check()


@pytest.mark.parametrize(("precision", "digest"), [("float32", "eedde43169bda56f"), ("int8", "fad2a188ad004999")])
def test_vectors_have_the_same_bits_on_every_machine(tmp_path, precision, digest):
    vectors = Model(write_bert(tmp_path), CpuOps(precision=precision)).vectors()
    assert hashlib.sha256(vectors.astype("<f4").tobytes()).hexdigest()[:16] == digest


def test_a_batch_may_be_empty_but_a_text_must_fit(tmp_path):
    encoder = Model(write_bert(tmp_path)).encoder
    assert encoder.encode_texts([]).shape == (0, WIDTH)
    for tokens in [(), (5,) * (POSITIONS + 1)]:
        with pytest.raises(ValueError, match="from 1 to 128 tokens"):
            encoder.encode_texts([(5,), tokens])


@pytest.mark.parametrize(
    ("model_type", "head", "architecture"),
    [("bert", "cls.predictions.bias", "BertForMaskedLM"), ("roberta", "lm_head.bias", "RobertaForMaskedLM")],
)
def test_a_pretraining_checkpoint_with_old_names_gives_the_same_vectors(tmp_path, model_type, head, architecture):
    def rename(weights):
        weights["pooler.dense.bias"] = np.ones(WIDTH, np.float32)
        weights["embeddings.position_ids"] = np.arange(POSITIONS)
        for name in list(weights):
            old_name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
            weights[f"{model_type}.{old_name}"] = weights.pop(name)
        weights[head] = np.ones(VOCABULARY, np.float32)

    plain = Model(write_bert(tmp_path / "plain", model_type))
    old = Model(write_bert(tmp_path / "old", model_type, rename, architectures=[architecture]))
    assert old.vectors().tobytes() == plain.vectors().tobytes()


@pytest.mark.parametrize(
    ("files", "pooling", "longest_input"),
    [
        ({}, "mean", POSITIONS),
        (pooled_by(pooling_mode_cls_token=True, pooling_mode_mean_tokens=False), "cls", POSITIONS),
        (pooled_by(pooling_mode_cls_token=False, pooling_mode_mean_tokens=True), "mean", POSITIONS),
        ({"1_Pooling/config.json": {"pooling_mode_cls_token": True}}, "cls", POSITIONS),
        ({"sentence_bert_config.json": {"max_seq_length": 40}}, "mean", 40),
        ({"sentence_roberta_config.json": {"max_seq_length": 40}}, "mean", 40),
        ({"sentence_bert_config.json": {"max_seq_length": POSITIONS + 2}}, "mean", POSITIONS),
        (used_with(tokenizer_args={"model_max_length": 60}, model_args={"trust_remote_code": True}), "mean", 60),
        (used_with(processor_kwargs={"model_max_length": 30}, config_kwargs={}), "mean", 30),
        (used_with(processing_kwargs={"text": {"max_length": 20, "truncation": True}, "image": {"a": 1}}), "mean", 20),
        (used_with(processing_kwargs={"common": {"max_length": 50}}, tokenizer_args={"use_fast": True}), "mean", 50),
        ({"tokenizer_config.json": {"model_max_length": int(1e30)}}, "mean", POSITIONS),
        (
            {
                "modules.json": modules("Transformer", "Pooling", package="sentence_transformers.base.modules"),
                "1_Pooling/config.json": {"pooling_mode": ["cls"], "include_prompt": True},
                "sentence_bert_config.json": {"transformer_task": "feature-extraction"},
                "tokenizer_config.json": {"model_max_length": 50},
                "config_sentence_transformers.json": {"prompts": {"query": ""}, "default_prompt_name": "query"},
            },
            "cls",
            50,
        ),
    ],
)
def test_the_files_of_sentence_transformers_are_read(tmp_path, files, pooling, longest_input):
    config = Model(write_files(write_bert(tmp_path, "roberta"), files)).config
    assert (config.pooling, config.longest_input) == (pooling, longest_input)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"hidden_act": "relu"}, "hidden_act = 'relu'"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"architectures": ["BertForTokenClassification"]}, "BertForTokenClassification"),
        ({"architectures": ["BertLMHeadModel"]}, "BertLMHeadModel"),
        ({"num_attention_heads": 5}, "multiple of num_attention_heads"),
        ({"num_attention_heads": 0}, "config.json: .*num_attention_heads"),
        ({"num_hidden_layers": 1}, "encoder.layer.1.* has no place"),
        ({"vocab_size": 50}, "more tokens than vocab_size"),
        ({"edit": lambda weights: weights.update({"classifier.bias": np.ones(2, np.float32)})}, "classifier.bias"),
    ],
)
def test_another_architecture_is_refused_by_name(tmp_path, options, named):
    with pytest.raises(RiparianError, match=named):
        Model(write_bert(tmp_path, **options))


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"modules.json": modules("Transformer", "Pooling", "Dense")}, "Dense"),
        ({"modules.json": modules("Transformer", "Pooling", package="custom")}, "custom.Transformer"),
        ({"modules.json": modules("Transformer")}, "only Transformer, Pooling"),
        ({"modules.json": modules("Transformer", "Pooling")}, "1_Pooling/config.json is missing"),
        (pooled_by(pooling_mode_max_tokens=True), "pooling_mode_max_tokens"),
        (pooled_by(pooling_mode_cls_token=True, pooling_mode_mean_tokens=True), "'cls', 'mean'"),
        (pooled_by(pooling_mode="lasttoken"), "lasttoken"),
        (pooled_by(pooling_mode="mean", include_prompt=False), "include_prompt"),
        (
            {"config_sentence_transformers.json": {"prompts": {"q": "q: "}, "default_prompt_name": "q"}},
            "default_prompt",
        ),
        ({"config_sentence_transformers.json": {"model_type": "CrossEncoder"}}, "CrossEncoder"),
        ({"config_sentence_transformers.json": {"truncate_dim": 32}}, "truncate_dim"),
        ({"sentence_bert_config.json": {"transformer_task": "fill-mask"}}, "fill-mask"),
        ({"sentence_bert_config.json": {"max_seq_length": "long"}}, "sentence_bert_config.json: .*max_seq_length"),
        (used_with(tokenizer_args={"do_lower_case": False}), "config.json: tokenizer_args.do_lower_case = False"),
        (used_with(processor_kwargs={"truncation_side": "left"}), "processor_kwargs.truncation_side"),
        (used_with(processing_kwargs={"text": {"add_special_tokens": False}}), "text.add_special_tokens"),
        (used_with(processing_kwargs={"text": {"max_length": "long"}}), "processing_kwargs.text.max_length"),
        (used_with(processing_kwargs={"text": {"max_length": 9}, "common": {"max_length": 8}}), "two values"),
        (used_with(config_args={"num_hidden_layers": 1}), "config_args.num_hidden_layers"),
        (used_with(tokenizer_name_or_path="other"), "tokenizer_name_or_path"),
        (used_with(modality_config={"text": {"method_output_name": "pooler_output"}}), "modality_config"),
        ({"sentence_bert_config.json": {"max_seq_length": 2}}, "no room for a text"),
    ],
)
def test_another_use_of_the_model_is_refused_by_name(tmp_path, files, named):
    with pytest.raises(RiparianError, match=named):
        Model(write_files(write_bert(tmp_path), files))


@each_model_type
def test_the_name_of_a_special_token_stays_text(tmp_path, model_type):
    model = Model(write_bert(tmp_path, model_type))
    specials = TOKENIZERS[model_type]().get_added_tokens_decoder()
    for number, token in specials.items():
        for text in (token.content, f"a{token.content}b", f"a {token.content} b", f"special {number}"):
            assert not set(model.tokenizer.text(text).tokens) & set(specials)


@pytest.mark.slow
def test_looking_up_words_gives_the_tokens_of_the_whole_text(tmp_path):
    tokenizer = Model(write_bert(tmp_path)).tokenizer
    library = TOKENIZERS["bert"]()
    library.encode_special_tokens = True
    pieces = st.sampled_from([" ", "  ", "card", "My", "[SEP]", "\u0301", "\x1c", "\xa0", "\n", "卡"]) | st.text()

    @given(st.lists(pieces).map("".join))
    def check(text):
        assert list(tokenizer.text(text).tokens) == library.encode(text, add_special_tokens=False).ids

    check()


@each_model_type
def test_a_word_that_was_added_to_the_vocabulary_keeps_its_token(tmp_path, model_type):
    path = str(write_bert(tmp_path, model_type) / "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.add_special_tokens(["[NEW]"])
    tokenizer.add_tokens(["direct debit"])
    tokenizer.save(path)
    text = "my direct debit is late"
    assert tokenizer.token_to_id("direct debit") in Model(tmp_path).tokens(text)
    assert Model(tmp_path).tokens(text) == tuple(tokenizer.encode(text).ids)


@pytest.mark.parametrize(
    ("model_type", "settings"), [("bert", {"do_lower_case": False}), ("roberta", {"add_prefix_space": True})]
)
def test_the_tokenizers_settings_overrule_its_file_as_in_transformers(tmp_path, model_type, settings):
    before = Model(write_bert(tmp_path, model_type))
    after = Model(write_files(tmp_path, {"tokenizer_config.json": settings}))
    assert [after.tokens("My card")] == tokens_of_transformers(tmp_path, ["My card"]) != [before.tokens("My card")]
    assert after.tokenizer.digest != before.tokenizer.digest


def test_do_lower_case_is_followed(tmp_path):
    cased = Model(write_bert(tmp_path, "roberta"))
    uncased = Model(write_files(tmp_path, {"sentence_bert_config.json": {"do_lower_case": True}}))
    assert uncased.tokens("My CARD") == cased.tokens("my card") != cased.tokens("My CARD")


@pytest.mark.parametrize(
    ("model_type", "text"),
    [
        ("bert", "my" + " " * 100_000 + "card"),
        ("xlm-roberta", "my" + " " * 100_000 + "card"),
        ("bert", "my " + "x" * 200),
        # A long text is counted in pieces, and the first ends in the middle of this word.
        ("bert", "my".ljust((3 << 13) - 90) + "x" * 180),
    ],
    ids=["spaces", "spaces in Unigram", "long word", "long word across pieces"],
)
def test_a_long_text_with_few_tokens_fits(tmp_path, model_type, text):
    tokenizer = Model(write_bert(tmp_path, model_type)).tokenizer
    segment, truncated = text_within(tokenizer, EventText("", text, ""), 2, "error")
    assert (segment.text, len(segment.tokens), truncated) == (text, 2, False)


@each_model_type
@pytest.mark.parametrize("repeats", [20, 100_000])
def test_a_text_past_the_room_follows_overflow(tmp_path, model_type, repeats):
    tokenizer = Model(write_bert(tmp_path, model_type)).tokenizer
    event_text = EventText("query: ", "my card is late. " * repeats, "")
    with pytest.raises(EventError, match="room for 30"):
        text_within(tokenizer, event_text, 30, "error")
    segment, truncated = text_within(tokenizer, event_text, 30, "truncate")
    assert truncated
    assert segment.tokens == tokenizer.text(event_text.before + event_text.body[:400]).tokens[:30]
