"""DistilBERT, MPNet and ModernBERT against transformers, and for the same bits on every back end."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Judge, RiparianError
from riparian.kernels.cpu.backend import CpuOps
from support.backends import TRITON, family
from support.encoders import POSITIONS, VOCABULARY, write_bert
from support.families import NEW_FAMILIES, edit_config, write_classifier, write_family
from support.fitting import INTENT
from support.text_models import TEXTS, Model, tokens_of_transformers, vectors_of_transformers
from support.tiny import make_task

pytestmark = pytest.mark.slow
each_new_family = pytest.mark.parametrize("model_type", NEW_FAMILIES)

TOKENS = [(2, 40, 41, 3), tuple(range(5, 45)), (7,), tuple(range(5, 5 + POSITIONS))]


@pytest.mark.parametrize(
    ("name", "longest_input"), [("sentence-transformers/all-mpnet-base-v2", 384), ("answerdotai/ModernBERT-base", 8192)]
)
def test_a_real_model_agrees_with_transformers(name, longest_input):
    model = Model(name)
    assert model.config.longest_input == longest_input
    texts = [*TEXTS, "Why hasn't my new card come? It was sent    weeks ago. " * 20]
    tokens = tokens_of_transformers(model.folder, texts)
    assert [model.tokens(text) for text in texts] == tokens
    expected = vectors_of_transformers(model.folder, tokens)
    np.testing.assert_allclose(model.vectors(texts), expected, rtol=0, atol=1e-5)
    assert (Model(name, CpuOps(precision="int8")).vectors(texts) * expected).sum(axis=1).min() > 0.99


@each_new_family
@pytest.mark.parametrize("head", ["", "ForMaskedLM"])
def test_each_family_agrees_with_transformers(tmp_path, model_type, head):
    encoder = Model(write_family(tmp_path, model_type, head)).encoder
    expected = vectors_of_transformers(tmp_path, TOKENS)
    np.testing.assert_allclose(encoder.encode_texts(TOKENS), expected, rtol=0, atol=2e-6)


def test_modernberts_other_settings_are_followed(tmp_path):
    biases = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias"], True)
    ropes = {kind: {"rope_type": "default", "rope_theta": 50.0} for kind in ("full_attention", "sliding_attention")}
    write_family(tmp_path, "modernbert", global_attn_every_n_layers=2, rope_parameters=ropes, norm_eps=0.1, **biases)
    expected = vectors_of_transformers(tmp_path, TOKENS)
    np.testing.assert_allclose(Model(tmp_path).encoder.encode_texts(TOKENS), expected, rtol=0, atol=2e-6)


@each_new_family
@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("write", [write_family, write_classifier])
def test_no_batch_thread_count_or_instruction_set_changes_a_bit(tmp_path, model_type, precision, write):
    write(tmp_path, model_type)
    encoders = [Model(tmp_path, ops).encoder for ops in family("cpu", precision)]

    @given(st.lists(st.integers(1, 20) | st.integers(1, POSITIONS), min_size=1, max_size=6), st.sampled_from(encoders))
    def check(lengths, encoder):
        random = np.random.default_rng(lengths)
        batch = [tuple(random.integers(VOCABULARY, size=length).tolist()) for length in lengths]
        alone = np.concatenate([encoders[0].encode_texts([tokens]) for tokens in batch])
        assert encoder.encode_texts(batch).tobytes() == alone.tobytes()

    check()


@pytest.mark.parametrize(
    ("model_type", "digest"),
    [("distilbert", "a8f1c5bdce7b4cf2"), ("mpnet", "f925369e204286d5"), ("modernbert", "7753c88d36c1b7c4")],
)
def test_a_classifiers_vectors_have_the_same_bits_on_every_machine(tmp_path, model_type, digest):
    write_classifier(tmp_path, model_type)
    vectors = [Model(tmp_path, CpuOps(precision=kind)).encoder.encode_texts(TOKENS) for kind in ("float32", "int8")]
    assert hashlib.sha256(np.array(vectors, "<f4").tobytes()).hexdigest()[:16] == digest


@each_new_family
@pytest.mark.triton
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("int8", 0.1)])
def test_triton_is_close_to_the_cpu_and_packing_changes_no_bit(tmp_path, model_type, precision, tolerance):
    texts = TOKENS[:3]
    write_classifier(tmp_path, model_type, **{"num_hidden_layers": 2} if model_type == "modernbert" else {})
    first, *_, last = (Model(tmp_path, ops).encoder for ops in 2 * family(TRITON, precision))
    together = first.encode_texts(texts)
    expected = Model(tmp_path, CpuOps(precision=precision)).encoder.encode_texts(texts)
    np.testing.assert_allclose(together, expected, rtol=0, atol=tolerance)
    assert last.encode_texts(texts[1:]).tobytes() == together[1:].tobytes()


@pytest.mark.parametrize("model_type", [*NEW_FAMILIES, "bert"])
def test_a_bare_checkpoint_must_be_fitted(tmp_path, model_type):
    task = make_task(write_family(tmp_path, model_type, "ForMaskedLM"), questions={"intent": INTENT})
    with pytest.raises(RiparianError, match=r"no sentence-transformers files.*`riparian fit`"):
        Judge(task)
    (tmp_path / "sentence_bert_config.json").write_text("{}")
    assert Judge(task).decide(["my card"])[0].answers


@pytest.mark.parametrize(
    ("model_type", "options", "has"),
    [
        ("distilbert", {"architectures": ["DistilBertForQuestionAnswering"]}, "it is a DistilBertForQuestionAnswering"),
        ("distilbert", {"activation": "relu"}, "activation = 'relu' is not implemented, only 'gelu'"),
        ("mpnet", {"relative_attention_num_buckets": 8}, "relative_attention_num_buckets"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "'yarn'"),
        ("modernbert", {"layer_types": ["full_attention"]}, "an entry for each layer"),
        ("bert", {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "a"}}, "cross-encoder"),
        ("bert", {"model_type": "deberta-v2"}, "'deberta-v2', and Riparian runs only llama, .*, modernbert"),
    ],
)
def test_a_refusal_is_one_line_that_names_the_cause(tmp_path, model_type, options, has):
    with pytest.raises(RiparianError, match=has) as refusal:
        Judge(make_task(edit_config(write_family(tmp_path, model_type), **options), questions={"intent": INTENT}))
    assert "\n" not in str(refusal.value)


def test_a_plain_vocabulary_stands_in_for_tokenizer_json(tmp_path):
    before = Model(write_bert(tmp_path))
    vocabulary = before.tokenizer._checkpoint.json("tokenizer.json")["model"]["vocab"]
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(RiparianError, match=r"no tokenizer\.json"):
        Model(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary))
    texts = [*TEXTS, "a [SEP] b"]
    assert list(map(Model(tmp_path).tokens, texts)) == list(map(before.tokens, texts))
