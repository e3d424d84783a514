"""The back ends under test, in families that must give the same bits."""

import functools
import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from riparian import Settings
from riparian.engine.devices.backends import PRECISIONS, open_backend
from riparian.kernels.cpu.backend import CpuOps, instruction_sets
from support.sweeps import sampled

TRITON = os.environ.get("RIPARIAN_TEST_DEVICE", "triton-interpreter")  # `make gpu-check` sets it to cuda

needs_gpu = pytest.mark.skipif(TRITON != "cuda", reason="needs an NVIDIA GPU: run `make gpu-check` on one")


def families(on_triton=PRECISIONS[TRITON]):
    """Runs a test in each precision of the CPU, and in those `on_triton`. A sweep runs all of Triton's."""
    cases = [("cpu", precision) for precision in PRECISIONS["cpu"]]
    cases += [(TRITON, precision) for precision in sampled(on_triton, PRECISIONS[TRITON])]
    return pytest.mark.parametrize(("device", "precision"), cases)


each_family = families()


@functools.cache
def family(device, precision):
    if device == "cpu":
        return [CpuOps(isa, threads, precision) for isa in instruction_sets() for threads in (1, 3)]
    if device == "cuda":
        return [open_backend(Settings(device=device), precision)]
    forward = open_backend(Settings(device=device), precision)
    with reversed_programs():
        return [forward, open_backend(Settings(device=device), precision)]


def reversed_programs():
    """An interpreter that is opened in this block runs each launch's programs in the other order."""
    other = "forward" if os.environ.get("RIPARIAN_PROGRAM_ORDER") == "reverse" else "reverse"
    return mock.patch.dict(os.environ, RIPARIAN_PROGRAM_ORDER=other)


def on_every_back_end(*strategies, on_triton=PRECISIONS[TRITON], triton_examples=6):
    """Makes a test of a check that takes a family of back ends, and a value from each strategy.

    A costly check names fewer precisions or examples for Triton, which a sweep ignores.
    """
    few = {"max_examples": sampled(triton_examples, 6), "phases": [Phase.generate]}  # The interpreter is slow.

    def decorate(check):
        @families(on_triton)
        def test(device, precision):
            @settings(**{} if device == "cpu" else few)
            @given(st.tuples(*strategies))
            def run(values):
                check(family(device, precision), *values)

            run()

        return test

    return decorate


def agreed(backends, compute, int8_tolerance=0.03, float32_tolerance=2e-5):
    """What they all compute, to the same bits and close to the reference."""
    from riparian.kernels.reference import ReferenceOps

    first, *others = (ops.read(compute(ops)) for ops in backends)
    assert all(other.tobytes() == first.tobytes() for other in others)
    tolerance = {"float32": float32_tolerance, "bfloat16": 0.03, "int8": int8_tolerance}[backends[0].precision]
    expected = ReferenceOps().read(compute(ReferenceOps()))
    np.testing.assert_allclose(first, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max(initial=0)))
    return first
