"""A student's C and its batched answers, each against a plain version."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from riparian.engine.scoring.answers import AnswerForm
from riparian.engine.student.network import HIDDEN, WIDTH, Network, Weights, softmax_rows
from riparian.engine.student.pieces import PieceReader, Pieces
from riparian.kernels.student import _native
from riparian.schemas.task import Actions, Choice
from support.encoders import TOKENIZERS

WORD = re.compile(r"[0-9]{1,2}|[A-Za-z\x80-\U0010ffff]+|[!-~]")
texts = st.lists(st.text(st.sampled_from("ab Z019,\n\té€😀\x00\x7f") | st.characters(codec="utf-8"), max_size=40))


@pytest.fixture(scope="module", params=TOKENIZERS)
def tokenizer(request):
    return TOKENIZERS[request.param]()


@given(texts, st.integers(1, 30))
def test_a_text_has_its_words_pieces_whatever_was_read_before(tokenizer, some, room):
    reader = PieceReader(tokenizer.to_str(), room)
    for _ in range(2):
        pieces, truncated = reader.read(some)
        for text, own, is_cut in zip(some, pieces.by_text(), truncated, strict=True):
            read = text.encode()[: reader.longest_text].decode(errors="ignore")
            words = WORD.findall(read)
            expected = [one for word in words for one in tokenizer.encode(f" {word}", add_special_tokens=False).ids]
            assert np.frombuffer(own, np.int32).tolist() == expected[:room]
            assert is_cut == (len(expected) > room or read != text)


def test_the_cache_of_words_begins_again_when_it_is_full():
    words = ["".join(chr(97 + number // 26**place % 26) for place in range(4)) for number in range(70_000)]
    counts, truncated = np.empty(2, np.int64), np.empty(2, np.bool_)
    pieces = _native.WordCache().read((" ".join(words),) * 2, str.encode, 10**6, 10**7, counts, truncated)
    assert pieces == "".join(words * 2).encode()


def test_the_network_is_a_bag_of_rows_and_one_hidden_layer():
    pick = np.random.default_rng(0)
    texts = [[3, 4, 3], [], [9], [4, 3, 4, 7]]
    pieces = Pieces.joined([np.array(text, np.int32).tobytes() for text in texts])
    pairs = np.split(pieces.pairs(), np.cumsum(pieces.counts))
    assert pairs[0][1] == pairs[3][2] != pairs[0][2]
    assert pairs[3][0] != pairs[0][1]  # A text's first piece has no pair with the text before it.
    known = [3, 4, 7], [pairs[0][1]]
    layers = [pick.standard_normal(shape, np.float32) / 4 for shape in ((HIDDEN, WIDTH), HIDDEN, (5, HIDDEN), 5)]
    table, scales = pick.integers(-127, 128, (4, WIDTH), np.int8), pick.random(4, np.float32)
    rarities = np.array([0] * 9 + [200], np.uint8)
    weights = Weights(*(np.array(own, np.int32) for own in known), table, scales, rarities, *layers)

    logits, novelties = Network(weights, "auto").run(pieces)
    counts = np.array([[2, 1, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 2, 1, 1]])
    sums = counts @ (table * scales[:, None])
    units = sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-6)
    np.testing.assert_allclose(
        logits, np.maximum(units @ layers[0].T + layers[1], 0) @ layers[2].T + layers[3], atol=1e-4
    )
    np.testing.assert_allclose(novelties, [2 / 12, 1, 1.25, 3 / 16], rtol=1e-6)
    np.testing.assert_allclose(softmax_rows(logits), softmax(logits.astype(np.float64), axis=1), rtol=1e-12)


def test_a_row_outside_the_table_is_refused():
    table, scales, out = np.zeros((1, WIDTH), np.int8), np.ones(1, np.float32), np.empty((1, WIDTH), np.float32)
    for rows, ends in (([1], [1]), ([0], [2])):
        with pytest.raises(ValueError, match="don't suit"):
            _native.unit_sums(table, scales, np.array(rows, np.int32), np.array(ends), out, False)


@given(st.integers(0, 1000), st.integers(1, 4), st.booleans(), st.sampled_from([None, Actions(act=0.6, review=0.4)]))
def test_a_batchs_answers_are_those_of_each_row(seed, options, has_none, actions):
    pick = np.random.default_rng(seed)
    form = AnswerForm(Choice(instructions="?", criteria=list("abcd"[:options]), actions=actions), is_of_student=True)
    probabilities, none = softmax(pick.integers(0, 3, (9, options)), axis=1), pick.random(9) if has_none else None
    nones = none.tolist() if has_none else [None] * 9
    assert list(form.answers(probabilities, none)) == list(map(form.answer, probabilities.tolist(), nones))
