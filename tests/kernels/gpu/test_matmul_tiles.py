"""Whichever tile a matmul takes, a row has the same bits."""

import pytest

from riparian.engine.devices.selfcheck import integer_noise as noise
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.steps import BUCKETS
from support.backends import TRITON, agreed, family
from support.sweeps import sampled

pytestmark = pytest.mark.triton

DEPTH, COLUMNS = 640, 256
ROW_COUNTS = [1, 65, 129, 257, 385]  # Each takes another tile, or splits its sums in another way.


@pytest.fixture
def all_matrices_are_large(architecture, monkeypatch):
    """On a GPU, its own architecture is tested, and one without TMA."""
    monkeypatch.setattr(tiles, "_LARGE", 0)
    monkeypatch.setattr(tiles, "_WIDE", 0)
    monkeypatch.setattr(tiles, "_MIN_PART_DEPTH", 200)
    for ops in (*family(TRITON, "int8"), *family(TRITON, "bfloat16")):
        if architecture == "ampere":
            monkeypatch.setattr(ops.device, "hardware", ops.device.hardware._replace(capability=80))


@pytest.mark.parametrize("architecture", sampled(["hopper"], ["hopper", "ampere"]))
def test_an_int8_product_has_the_cpus_bits_in_every_tile(all_matrices_are_large, monkeypatch):
    def products(ops):
        layer = ops.load_linear(noise(1, COLUMNS, DEPTH), noise(2, COLUMNS))
        pairs = ((noise(0, rows, DEPTH), noise(3, rows, COLUMNS)) for rows in ROW_COUNTS)
        return [ops.read(ops.linear(ops.write(x), layer, ops.write(add))).tobytes() for x, add in pairs]

    expected = products(CpuOps(precision="int8"))
    backends = family(TRITON, "int8")
    assert products(backends[0]) == expected
    monkeypatch.setattr(tiles, "_MIN_PART_DEPTH", DEPTH)  # Now no sum is split.
    assert products(backends[-1]) == expected


@pytest.mark.parametrize(
    ("precision", "architecture"),
    [("bfloat16", "hopper"), ("int8", "ampere"), *sampled([], [("bfloat16", "ampere"), ("int8", "hopper")])],
)
def test_an_activation_has_the_same_bits_in_every_tile(all_matrices_are_large, precision):
    x = noise(0, max(ROW_COUNTS), DEPTH)
    weights = noise(1, 2, COLUMNS // 2, DEPTH)
    backends = family(TRITON, precision)
    together = agreed(backends[:1], lambda ops: ops.gated_linear(ops.write(x), ops.load_gated(*weights)), 0.06)
    ops = backends[-1]
    layer = ops.load_gated(*weights)
    for rows in [0, *ROW_COUNTS[:-1]]:
        assert ops.read(ops.gated_linear(ops.write(x[:rows]), layer)).tobytes() == together[:rows].tobytes()


def test_a_narrow_float32_product_is_right_and_has_the_same_bits_alone():
    x = noise(0, 20, 1024)
    weights = noise(1, 40, 1024)
    backends = family(TRITON, "float32")
    together = agreed(backends, lambda ops: ops.linear(ops.write(x), ops.load_linear(weights, slices=[512])))
    alone = agreed(backends[:1], lambda ops: ops.linear(ops.write(x[-1:]), ops.load_linear(weights, slices=[512])))
    assert alone.tobytes() == together[-1].tobytes()


@pytest.mark.parametrize("hardware", [tiles.HOPPER, tiles.Hardware(80, 108), tiles.Hardware(120, 170)])
@pytest.mark.parametrize(("columns", "depth"), [(128, 5120), (2048, 6144), (5120, 17_408), (34_816, 5120)])
def test_only_exact_sums_follow_the_batch_and_the_buckets_meet_every_tile(hardware, columns, depth):
    def tiles_for(row_counts, item_bytes):
        return {tiles.matmul_tile(hardware, rows, columns, depth, item_bytes) for rows in row_counts}

    assert len(tiles_for(range(1, 3000), 2)) == len(tiles_for(range(1, 3000), 4)) == 1
    assert tiles_for(range(1, 3000), 1) == tiles_for(BUCKETS, 1)
