"""Every kernel compiles for real GPUs, in each precision and at real models' shapes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import ROOT, json_lines
from support.sweeps import sampled

pytestmark = pytest.mark.slow

# This is the most that one block of threads may have. sm_80 has the tiles of sm_120, and more room for them.
SHARED_BYTES = {90: 227 << 10, 120: 99 << 10}
if os.environ.get("RIPARIAN_TEST_SM_80"):
    SHARED_BYTES[80] = 163 << 10
# These have the largest heads, rows and matrices, and every kernel between them.
SHAPES = ["Qwen3.5-27B", "Qwen3.5-35B-A3B", "BERT-base"]
MORE_SHAPES_FOR_HOPPER = sampled([], ["Llama-3.1-8B", "MiniLM"])
TENSOR_CORE_TYPES = {
    "bfloat16": ".bf16.bf16",
    "bf16": ".bf16.bf16",
    "float16": ".f16.f16",
    "fp16": ".f16.f16",
    "int8": ".s8.s8",
}
PRODUCTS = ("multiply", "multiply_part", "attend", "attend_packed")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": str(ROOT / "benchmarks")}
    command = [sys.executable, Path(__file__).with_name("compile_for.py")]
    processes = {}
    for capability in SHARED_BYTES:
        shapes = SHAPES + MORE_SHAPES_FOR_HOPPER if capability == 90 else SHAPES
        with (folder / str(capability)).open("w") as file:
            processes[capability] = subprocess.Popen([*command, str(capability), *shapes], env=env, stdout=file)
    assert [process.wait() for process in processes.values()] == [0] * len(processes)
    return {capability: json_lines((folder / str(capability)).read_text()) for capability in processes}


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_kernel_compiles_and_fits_shared_memory(compiled, capability):
    sources = "".join(path.read_text() for path in (ROOT / "kernels/gpu/ops").glob("*.py")).split("@triton.jit")[1:]
    kernels = {source.partition("def ")[2].partition("(")[0] for source in sources}
    assert {one["kernel"] for one in compiled[capability]} == {name for name in kernels if name[0] != "_"}
    assert [one for one in compiled[capability] if one["shared"] > SHARED_BYTES[capability]] == []


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_narrow_products_use_tensor_cores_and_float32_is_not_rounded_for_them(compiled, capability):
    products = [one for one in compiled[capability] if one["kernel"] in PRODUCTS]
    assert {one["factors"] for one in products} == {*TENSOR_CORE_TYPES, "float32", "fp32"}
    for one in products:
        assert bool(one["mma"]) == (one["factors"] in TENSOR_CORE_TYPES), one
        assert all(TENSOR_CORE_TYPES[one["factors"]] in instruction for instruction in one["mma"]), one


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_no_code_depends_on_the_batch_on_timing_or_on_a_default(compiled, capability):
    assert [one for one in compiled[capability] if one["is_late"] or one["atomic"] or one["fused"]] == []


def test_only_hopper_loads_by_tma(compiled):
    loaded = {(capability, one["factors"]) for capability, found in compiled.items() for one in found if one["tma"]}
    assert loaded == {(90, "int8"), (90, "bfloat16")}


def test_on_hopper_no_kernel_spills_in_the_precisions_that_are_meant_to_be_fast(compiled):
    assert [one for one in compiled[90] if one["spilled"] and one["precision"] != "float32"] == []


def test_a_row_of_the_recurrence_has_at_most_two_barriers(compiled):
    loops = [one["loop"] for one in compiled[90] if one["kernel"] == "recur"]
    assert loops
    for loop in loops:
        assert loop["barriers"] <= 2
        assert loop["instructions"] > 64  # The loop that was found is the one that computes.
