"""Looking a text up word by word gives the tokens that the checkpoint's own tokenizer gives it whole."""

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Tokenizer
from riparian.schemas.task import ModelSpec

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPACES = [" ", " ", " ", "  ", "\n", "\t", "\x1c", "\xa0", "\u3000"]
PARTS = [*SPACES, "the", "card", "'s", "'", "7", "42", "2026", "٣", "½", ".", "!?", "é", "😀"]


@pytest.fixture(scope="module")
def both():
    checkpoint = Checkpoint(ModelSpec(path=SMOL))
    return Tokenizer(checkpoint), tokenizers.Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
def test_words_have_the_tokens_of_their_whole_text(both, text):
    ours, theirs = both
    assert ours._words_are_independent
    assert ours._digits_are_apart
    assert list(ours.text(text).tokens) == theirs.encode(text, add_special_tokens=False).ids
