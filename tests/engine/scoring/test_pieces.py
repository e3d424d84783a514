"""An encoder reads a long text in pieces."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from riparian import Judge, Settings
from riparian.engine.scoring.scorer import Query
from riparian.schemas.decision import Usage
from support.encoders import POSITIONS
from support.fitting import INTENT
from support.text_models import Model, vectors_of_transformers
from support.tiny import make_task

LONG = "my card " * 100 + "the pin " * 60


def stage_of(encoder, prefix=None):
    task = make_task(encoder, questions={"q": INTENT})
    return Judge(replace(task, model=replace(task.model, prefix=prefix)))._loaded_task.stages[0]


def test_the_end_of_a_long_text_counts_by_default(encoder):
    texts = ["my card " * 70 + ending * 200 for ending in ("card ", "pin ")]
    first, second = Judge(make_task(encoder, questions={"q": INTENT})).decide(texts)
    assert (first.truncated, first.usage.input_tokens) == (False, 340 + 3 * 2)
    assert first.answers["q"].probabilities["card"] > second.answers["q"].probabilities["card"] + 0.05
    cut = Judge(make_task(encoder, questions={"q": INTENT}, overflow="truncate")).decide(texts)
    assert cut[0].answers == cut[1].answers


@pytest.mark.slow
def test_the_vector_is_the_weighted_mean_of_the_pieces_and_each_has_the_prefix(encoder):
    stage = stage_of(encoder, prefix="low: ")
    words = LONG.split()
    pieces = [Model(encoder).tokens("low: " + " ".join(words[start : start + 124])) for start in (0, 124, 248)]
    expected = [len(piece) for piece in pieces] @ vectors_of_transformers(encoder, pieces)
    [found] = stage.scorer.head_inputs([[stage.prompt.event(LONG)[0]]], "q")
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected), rtol=0, atol=2e-6)


@pytest.mark.parametrize(("words", "is_cut"), [(8192, False), (8193, True), (500_000, True)])
def test_a_decision_says_when_the_limit_cut_its_text(encoder, words, is_cut):
    [decision] = Judge(make_task(encoder, questions={"q": INTENT})).decide(["card " * words])
    assert (decision.truncated, decision.usage.input_tokens) == (is_cut, 8192 + 2 * 66)


def test_no_batch_or_step_changes_a_long_texts_answer(encoder):
    task = make_task(encoder, questions={"q": INTENT})
    judges = [Judge(task, Settings(max_batch_tokens=tokens, result_seconds=0)) for tokens in (16, 300, 4096)]

    @given(st.lists(st.integers(1, 400), min_size=1, max_size=4), st.sampled_from(judges))
    def check(lengths, judge):
        texts = [" ".join((LONG * 2).split()[:length]) for length in lengths]
        alone = [judges[0].decide([text])[0].answers for text in texts]
        assert [decision.answers for decision in judge.decide(texts)] == alone

    check()


def test_bulk_work_goes_a_piece_at_a_time_to_the_same_bits(encoder):
    stage = stage_of(encoder)
    query, so_far, steps = Query(stage.scorer, [stage.prompt.event(LONG)[0]]), Usage(0, 0), 0
    while stage.scorer.prefill(query, POSITIONS, so_far):
        steps += 1
    [rest], [whole] = (stage.scorer.score([one]) for one in (query, Query(stage.scorer, [stage.prompt.event(LONG)[0]])))
    assert (steps, rest.scores) == (2, whole.scores)
    assert so_far.computed_tokens + rest.usage.computed_tokens == whole.usage.computed_tokens


def test_a_second_model_reads_what_it_can_of_a_text_that_the_encoder_took(encoder, model):
    task = make_task(encoder, questions={"q": INTENT}, escalate={"below": 1.0, "model": {"path": str(model)}})
    [decision] = Judge(task).decide([LONG * 10])
    assert (decision.error, decision.truncated, decision.answers["q"].escalated) == (None, True, True)


def test_the_fingerprint_follows_the_overflow_that_is_used(encoder, model):
    def fingerprint(path, overflow):
        return Judge(make_task(path, questions={"q": INTENT}, overflow=overflow))._loaded_task.fingerprint

    assert fingerprint(encoder, None) == fingerprint(encoder, "pieces") != fingerprint(encoder, "error")
    assert fingerprint(model, None) == fingerprint(model, "error")
