"""The same fingerprint and the same window give the same bytes."""

import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, Settings
from riparian.engine.devices import selfcheck
from riparian.engine.scoring.similarity import prompt as similarity_prompt
from riparian.kernels.cpu.backend import CpuOps, instruction_sets
from support.invariance import all_settings, check_invariance, streams, texts
from support.pictures import frame_event
from support.qwen import MAX_PIXELS
from support.sweeps import sampled
from support.tiny import DESCRIBED, QUESTIONS, answer_bytes, make_task

GOLDEN = {"float32": "4d7b1254fbb174bd", "int8": "059956e5d1e0c3f5"}
GOLDEN_FRAMES = {"float32": "dc36c48e3ec5b472", "int8": "f273277a6729ffd2"}
GOLDEN_HYBRID = {"float32": "2cb7482a7f59200c", "int8": "8088a4fea53c3e22"}
GOLDEN_ENCODERS = {"float32": "4e3348b73ace967a", "int8": "994014dbf6dcd52b"}

frames = st.tuples(st.integers(0, 3), st.integers(0, 12), st.none() | texts).map(lambda parts: frame_event(*parts))
videos = st.lists(
    st.tuples(st.sampled_from("ab"), frames | frames | st.builds(dict, state=texts)), min_size=1, max_size=12
).map(lambda pairs: [{"id": str(index), "key": key, **event} for index, (key, event) in enumerate(pairs)])
bare_videos = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=8
).map(lambda parts: [{"id": str(index), "key": key, **frame_event(*rest)} for index, (key, *rest) in enumerate(parts)])
windows = st.none() | st.fixed_dictionaries({"size": st.integers(1, 4), "hop": st.integers(1, 5)})


@pytest.mark.slow
@pytest.mark.parametrize("precision", GOLDEN)
@settings(max_examples=sampled(15, 80))
@given(streams, windows, st.sampled_from(["evidence-first", "questions-first"]), all_settings, st.randoms())
def test_nothing_but_the_window_changes_an_answer(model, precision, events, window, layout, chosen, random):
    check_invariance(
        make_task(model, precision, window=window, layout=layout, prior="content-free"), events, chosen, random
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", GOLDEN)
@settings(max_examples=sampled(12, 40))
@given(videos, windows, st.none() | st.just(6), all_settings, st.randoms())
def test_nor_does_anything_else_with_frames(vision_model, precision, events, window, still, chosen, random):
    check_invariance(
        make_task(vision_model, precision, window=window and window | {"still": still}), events, chosen, random
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", GOLDEN)
@settings(max_examples=sampled(10, 20))
@given(streams | videos, windows, st.sampled_from(["evidence-first", "questions-first"]), all_settings, st.randoms())
def test_nor_with_a_hybrid_of_experts(hybrid_model, precision, events, window, layout, chosen, random):
    task = make_task(hybrid_model, precision, MAX_PIXELS, window=window, layout=layout, prior="content-free")
    check_invariance(task, events, chosen, random)


def encoder_task(first, second, precision, below, overrule=None, questions=DESCRIBED, **keys):
    """Without a threshold, the encoder stands alone."""
    model = {"path": str(second), "precision": precision}
    escalate = below and {"below": below, "model": model, "overrule": overrule}
    return make_task(first, precision, questions=questions, escalate=escalate, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("precision", GOLDEN)
@settings(max_examples=sampled(12, 40))
@given(streams, windows, st.sampled_from([None, 0.6, 0.9]), all_settings, st.randoms())
def test_nor_with_an_encoder_that_may_escalate(encoder, model, precision, events, window, below, chosen, random):
    task = encoder_task(encoder, model, precision, below, window=window, prior="content-free")
    check_invariance(task, events, chosen, random)


@pytest.mark.parametrize("precision", GOLDEN)
@settings(max_examples=15)
@given(bare_videos, windows, st.sampled_from([None, 0.9]), all_settings, st.randoms())
@pytest.mark.slow
def test_nor_with_an_encoder_of_frames(frame_encoder, vision_model, precision, events, window, below, chosen, random):
    task = encoder_task(frame_encoder, vision_model, precision, below, window=window and window | {"still": 6})
    check_invariance(task, events, chosen, random)


@pytest.mark.parametrize("precision", GOLDEN)
@pytest.mark.parametrize("isa", instruction_sets())
def test_the_golden_digest_of_encoders_that_escalate(
    encoder, model, frame_encoder, vision_model, precision, isa, monkeypatch
):
    # The digest was taken with levels that an encoder is refused today, and that recordings still have.
    monkeypatch.setattr(similarity_prompt, "undescribed", lambda question: None)
    questions = DESCRIBED | {"urgency": QUESTIONS["urgency"]}
    window = {"size": 3, "hop": 2, "still": 6}
    digest = hashlib.sha256()
    for first, second, events in [
        (encoder, model, [{"key": str(n % 2), "state": f"the card {n * 7919} is low"} for n in range(16)]),
        (frame_encoder, vision_model, [frame_event(n // 2, n) for n in range(8)]),
    ]:
        task = encoder_task(first, second, precision, {"intent": 0.7, "upset": 0.7}, True, questions, window=window)
        decisions = Judge(task, Settings(isa=isa)).decide(events)
        assert {answer.escalated for decision in decisions for answer in decision.answers.values()} == {True, False}
        digest.update(b"".join(answer_bytes(decisions).values()))
    assert digest.hexdigest()[:16] == GOLDEN_ENCODERS[precision]


@pytest.mark.parametrize("precision", GOLDEN)
@pytest.mark.parametrize("isa", instruction_sets())
def test_the_golden_digest_of_a_hybrid_of_experts(hybrid_model, precision, isa):
    task = make_task(hybrid_model, precision, MAX_PIXELS, window={"size": 3, "hop": 2})
    events = (frame_event(n) if n % 3 else {"state": f"the card {n * 7919}"} for n in range(8))
    answers = answer_bytes(Judge(task, Settings(isa=isa)).decide(events))
    assert hashlib.sha256(b"".join(answers.values())).hexdigest()[:16] == GOLDEN_HYBRID[precision]


@pytest.mark.parametrize("precision", GOLDEN)
@pytest.mark.parametrize("isa", instruction_sets())
def test_the_golden_digest(model, precision, isa):
    """If this changes, so have users' answers: raise the arithmetic's version, or the fingerprint's method."""
    task = make_task(model, precision, window={"size": 3, "hop": 2}, prior="content-free")
    events = [{"key": str(n % 2), "state": f"the card {n * 7919} is low"} for n in range(16)]
    answers = answer_bytes(Judge(task, Settings(isa=isa)).decide(events))
    assert hashlib.sha256(b"".join(answers.values())).hexdigest()[:16] == GOLDEN[precision]


@pytest.mark.parametrize("precision", GOLDEN)
@pytest.mark.parametrize("isa", instruction_sets())
def test_the_golden_digest_of_frames(vision_model, precision, isa):
    task = make_task(vision_model, precision, window={"size": 3, "hop": 2, "still": 6})
    answers = answer_bytes(Judge(task, Settings(isa=isa)).decide(frame_event(n // 2, n) for n in range(8)))
    assert hashlib.sha256(b"".join(answers.values())).hexdigest()[:16] == GOLDEN_FRAMES[precision]


@pytest.mark.parametrize("precision", GOLDEN)
@pytest.mark.parametrize("isa", instruction_sets())
def test_the_self_check_passes(isa, precision):
    assert selfcheck.fault(CpuOps(isa, precision=precision)) is None


def test_flushing_subnormals_elsewhere_in_the_process_changes_nothing():
    import torch

    ops = CpuOps(threads=1)
    linear, x = ops.load_linear(selfcheck.integer_noise(0, 4, 4) * 1e-20), selfcheck.integer_noise(1, 1, 4) * 1e-20
    torch.set_flush_denormal(True)
    try:
        result = ops.read(ops.linear(ops.write(x), linear))
    finally:
        torch.set_flush_denormal(False)
    assert (result != 0).all()
