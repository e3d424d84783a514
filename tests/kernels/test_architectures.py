"""The kernels give the same bits on another processor architecture, checked under emulation."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from riparian.kernels.cpu.backend import instruction_sets
from support.commands import ROOT, skip_or_fail

pytestmark = pytest.mark.slow

# The parts are of the dense kernels, the recurrent ones and the experts, text encoders, and their relative positions.
GOLDEN = "287dc078d4aac441-97c79ea80bf0c986-2f4cf61cc4206933-b38503c17816ac81"
KERNELS = ROOT / "kernels/cpu"


def digests(tmp_path, compiler, *runner):
    sources = [path for path in KERNELS.rglob("*.c") if not path.name.startswith("python_")]
    flags = ["-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Werror", "-I", KERNELS]
    program = tmp_path / "digest"
    driver = Path(__file__).with_name("digest.c")
    subprocess.run([*compiler, *flags, driver, *sources, "-o", program, "-lm", "-lpthread"], check=True)
    return dict(map(str.split, subprocess.check_output([*runner, program], text=True).splitlines()))


def test_this_processor_gives_the_golden_digest(tmp_path):
    # The installed kernels are built with -O3, and have digests of their own. This builds faster, to the same bits.
    assert digests(tmp_path, ["cc", "-O0"]) == dict.fromkeys(instruction_sets(), GOLDEN)


def test_neon_gives_the_golden_digest(tmp_path):
    if platform.machine() in ("aarch64", "arm64"):
        pytest.skip("the test above has run this processor's own NEON")
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        skip_or_fail("needs aarch64-linux-gnu-gcc and qemu-aarch64")
    found = digests(tmp_path, ["aarch64-linux-gnu-gcc", "-O3", "-static"], "qemu-aarch64", "-cpu", "max")
    assert found == dict.fromkeys(["neon-i8mm", "neon-dot", "neon-base", "portable"], GOLDEN)
