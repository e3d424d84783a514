"""Tensor parallelism: the same bytes from any number of ranks, and no rank left behind."""

import gc
import os
import signal
import subprocess

import pytest

from riparian import Judge, RiparianError, Settings
from support import qwen
from support.backends import TRITON
from support.commands import RIPARIAN, followers_of, is_running, wait_until
from support.pictures import frame_event
from support.sweeps import sampled
from support.tiny import answer_bytes, make_task

pytestmark = pytest.mark.slow

EVENTS = [{"key": str(n % 2), "state": f"My card {n * 7919} is lost."} for n in range(8)]
FOUR_GROUPS = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "linear_num_key_heads": 5,
    "linear_num_value_heads": 10,
}


def decide(task, events, ranks, device="cpu", **settings):
    judge = Judge(task, Settings(tensor_parallel=ranks, device=device, **settings))
    answers = answer_bytes(judge.decide(events))
    assert b"null" not in answers.values()
    return (judge.fingerprint, answers), judge._loaded_task.stages[0].engine.stats().weight_bytes


@pytest.mark.parametrize("precision", sampled(["int8"], ["float32", "int8"]))
def test_two_ranks_give_the_bytes_of_one_with_smollm2_360m(precision):
    task = make_task("HuggingFaceTB/SmolLM2-360M-Instruct", precision, window={"size": 2})
    (one, whole), (two, first) = (decide(task, EVENTS[:3], ranks) for ranks in (1, 2))
    assert two == one
    assert first < 0.7 * whole  # it has three of five groups of heads, and the embeddings


@pytest.mark.parametrize(
    ("precision", "fused", "counts"), [("float32", False, sampled([2], [2, 4])), ("int8", True, [4])]
)
def test_so_do_four_with_a_hybrid_of_experts_and_frames(tmp_path, precision, fused, counts):
    folder = qwen.write_qwen(tmp_path, "qwen3_5_moe", fused=fused, attention_bias=True, **FOUR_GROUPS)
    task, events = make_task(folder, precision, qwen.MAX_PIXELS, window={"size": 2}), [*EVENTS, frame_event(0)]
    one, *more = (decide(task, events, ranks, max_batch_tokens=50 * ranks)[0] for ranks in (1, *counts))
    assert more == [one] * len(counts)


@pytest.mark.triton
def test_so_do_two_on_triton(tmp_path):
    import torch

    if TRITON == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    folder = qwen.write_qwen(
        tmp_path, "qwen3_5_moe", **qwen.SMALL | {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    )
    task = make_task(folder, "float32", 64, system="", questions={"q": {"type": "noul", "instructions": "?"}})
    assert decide(task, ["hi"], 2, device=TRITON)[0] == decide(task, ["hi"], 1, device=TRITON)[0]


def test_more_ranks_than_the_shapes_can_feed_are_refused(model):
    with pytest.raises(RiparianError, match="--tensor-parallel 4 is more ranks than its 3 key-value heads"):
        Judge(make_task(model), Settings(tensor_parallel=4, device="cpu"))


def test_a_dead_rank_breaks_the_engine_and_blames_no_event(model):
    before = followers_of(os.getpid())
    judge = Judge(make_task(model), Settings(tensor_parallel=3, device="cpu"))
    first, second = sorted(followers_of(os.getpid()) - before)
    os.kill(second, signal.SIGKILL)
    with pytest.raises(RiparianError, match="tensor-parallel rank 2 failed: its process has ended"):
        judge.decide(["hello"])
    assert not is_running(first)


def test_what_was_computed_while_a_rank_died_is_not_believed(model, monkeypatch):
    judge = Judge(make_task(model))
    monkeypatch.setattr(type(judge._loaded_task.stages[0].engine._model.stack), "failure", "a rank failed")
    with pytest.raises(RiparianError, match="a rank failed"):
        judge.decide(["hello"])


def test_ranks_end_with_their_engine(model):
    before = followers_of(os.getpid())
    judge = Judge(make_task(model), Settings(tensor_parallel=2, device="cpu"))
    (follower,) = followers_of(os.getpid()) - before
    del judge
    gc.collect()
    assert not is_running(follower)


def test_ranks_end_when_the_first_is_killed(task_file):
    command = [*RIPARIAN, "run", task_file, "-", "--tensor-parallel", "2", "--device", "cpu"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as leader:
        print("hello", file=leader.stdin)
        assert leader.stdout.readline().startswith('{"schema":1')
        (follower,) = followers_of(leader.pid)
        leader.kill()
    wait_until(lambda: not is_running(follower))
