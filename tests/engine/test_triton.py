"""Whole models on the Triton back end: through the interpreter, or on a GPU under `make gpu-check`."""

import numpy as np
import pytest

from riparian import Judge, RiparianError, Settings
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.devices import backends, selfcheck
from riparian.engine.models.decoder import load_decoder
from riparian.engine.runtime.batch import ForestRequest
from riparian.engine.runtime.engine import Engine
from riparian.engine.runtime.forest import Branches
from riparian.kernels.gpu import steps
from support import qwen
from support.backends import TRITON, family, needs_gpu, reversed_programs
from support.commands import json_lines, riparian, write_lines
from support.oracle import probabilities_of
from support.pictures import frame_event
from support.sweeps import sampled
from support.tiny import answer_bytes, make_task, write_task

pytestmark = pytest.mark.triton

EVENTS = [{"key": "ab"[n == 2], "state": f"the card {n * 79}"} for n in range(sampled(4, 5))]
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.1, "int8": 0.1}
each_precision = pytest.mark.parametrize("precision", backends.PRECISIONS[TRITON])


def sampled_precision(precision):
    """Outside a sweep, the three kinds of model take one precision each."""
    return pytest.mark.parametrize("precision", sampled([precision], backends.PRECISIONS[TRITON]))


def probabilities(decisions):
    return np.concatenate([probabilities_of(answer) for d in decisions for answer in d["answers"].values()])


@sampled_precision("bfloat16")
def test_run_with_windows_is_close_to_the_cpu_and_has_the_same_bits_in_any_batch(tmp_path, model, precision):
    events = write_lines(tmp_path / "events.jsonl", EVENTS)

    def run(precision, *flags):
        task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }", precision)
        return json_lines(riparian("run", task, events, "--device", *flags).stdout)

    cpu = run("float32", "cpu")
    first = run(precision, TRITON, "--max-batch-tokens", 4096)
    with reversed_programs():
        second = run(precision, TRITON, "--max-batch-tokens", 61, "--cache-mb", 0)
    np.testing.assert_allclose(probabilities(first), probabilities(cpu), atol=TOLERANCES[precision], rtol=0)
    assert [decision["answers"] for decision in first] == [decision["answers"] for decision in second]
    assert first[0]["fingerprint"] == second[0]["fingerprint"] != cpu[0]["fingerprint"]


@sampled_precision("float32")
def test_frames(vision_model, precision):
    questions = {"car": {"type": "noul", "instructions": "Car?"}}
    events = [frame_event(0), frame_event(1)]

    def decide(precision, **settings):
        task = make_task(vision_model, precision, window={"size": 2}, questions=questions, system="")
        return Judge(task, Settings(**settings)).decide(events)

    ours, cpu = decide(precision, device=TRITON), decide("float32", device="cpu")
    for one, other in zip(ours, cpu, strict=True):
        assert one.answers["car"].noul == pytest.approx(other.answers["car"].noul, abs=TOLERANCES[precision])
    with reversed_programs():
        assert answer_bytes(decide(precision, device=TRITON, max_batch_tokens=20, cache_mb=0.1)) == answer_bytes(ours)


@sampled_precision("int8")
def test_a_hybrid_of_experts_is_close_to_the_cpu_and_has_the_same_bits_in_any_batch(tmp_path, precision):
    # Every expert is chosen, or rounding might choose others than on the CPU.
    folder = qwen.write_qwen(tmp_path, "qwen3_5_moe", num_experts=2, **qwen.SMALL)
    questions = {"q": {"type": "choice", "instructions": "?", "criteria": ["a", "a b"], "cue": ""}}
    events = ["x", "y"]

    def decide(precision, **settings):
        task = make_task(folder, precision, 64, window={"size": 2}, questions=questions, system="")
        return Judge(task, Settings(**settings)).decide(events)

    ours, cpu = decide(precision, device=TRITON), decide("float32", device="cpu")
    for one, other in zip(ours, cpu, strict=True):
        expected = pytest.approx(other.answers["q"].probabilities, abs=TOLERANCES[precision])
        assert one.answers["q"].probabilities == expected
    with reversed_programs():
        assert answer_bytes(decide(precision, device=TRITON, max_batch_tokens=31, cache_mb=0)) == answer_bytes(ours)


def test_a_replayed_graph_gives_the_bits_of_plain_launches(model, monkeypatch):
    """Short steps follow long ones, so the static buffers are full of stale rows, and one bucket is replayed often."""
    ops = family(TRITON, "float32")[0]
    llama = load_decoder(Checkpoint(make_task(model).model), ops)
    batches = [
        [ForestRequest((token,) * length, Branches([(1,), (2, 3)]))] for token, length in [(5, 60), (6, 9), (5, 62)]
    ]

    def run():
        engine = Engine(llama, Settings(cache_mb=8))
        return [ops.read(hidden[0]).tobytes() for hidden, _ in [engine._run(batch) for batch in batches]]

    with monkeypatch.context() as patch:
        patch.setattr(steps, "upload", None)  # which only plain launches use
        replayed = run()
    monkeypatch.setattr(steps, "BUCKETS", (1,))
    assert replayed == run()


@pytest.fixture
def short_self_check(monkeypatch):
    if TRITON != "cuda":
        monkeypatch.setattr(selfcheck, "_LONG", 90)
        monkeypatch.setattr(selfcheck, "_WIDE", 128)
        monkeypatch.setattr(selfcheck, "_LARGE", 128)


@each_precision
def test_the_self_check_passes(precision, short_self_check):
    assert selfcheck.fault(family(TRITON, precision)[0]) is None


@pytest.mark.parametrize(
    ("factor", "message"),
    [(lambda rows: 1.1, "away from the CPU's"), (lambda rows: 1 + (rows < 9) / 2**20, "depend on the size")],
)
def test_a_gpu_that_fails_the_self_check_is_refused(model, monkeypatch, factor, message):
    def faulty(device, precision, gpu):
        ops = backends.CpuOps()
        ops.arithmetic, write = "faulty", ops.write
        ops.write = lambda values: write(values * np.float32(factor(len(values))))
        return ops

    monkeypatch.setattr(backends, "_triton", faulty)
    with pytest.raises(RiparianError, match=f"failed its self-check in float32: .*{message}"):
        Judge(make_task(model), Settings(device="cuda"))


@needs_gpu
def test_auto_takes_the_gpu_and_a_batch_waits_for_it_once(model):
    import torch

    judge = Judge(make_task(model, None), Settings(max_batch_tokens=64))
    engine = judge._loaded_task.stages[0].engine
    assert engine.arithmetic.startswith("cuda-sm")
    assert engine.precision == "bfloat16"
    torch.cuda.set_sync_debug_mode("error")
    try:
        hidden, _ = engine._run([ForestRequest((1,) * 300, Branches([(2,)]))])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(engine._model.ops.read(hidden[0])).all()


@needs_gpu
def test_slots_past_2_to_the_31_numbers():
    from riparian.kernels.protocol import Heads, Step

    ops, heads = family("cuda", "bfloat16")[0], Heads(8, 8, 128)
    pages, rows = ops.pages(heads, 2**16 + 8), np.arange(40, dtype=np.int32)

    def attend(first_slot):
        plan = ops.plan(Step(rows, rows, 0 * rows, rows + first_slot, rows), heads, selfcheck.integer_noise(0, 40, 128))
        qkv = ops.write(selfcheck.integer_noise(1, 40, 3072))
        return ops.read(ops.tree_attention(qkv, ops.load_attention(heads, None, 0), pages, plan)).tobytes()

    assert attend(2**20 + 3) == attend(0)
