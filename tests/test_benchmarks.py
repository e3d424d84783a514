"""The benchmarks reach into the package, so they can break without any other test noticing."""

import re
import subprocess
import sys

import pytest

from support.commands import ROOT


def run_benchmarks(*arguments):
    return subprocess.run([sys.executable, ROOT / "benchmarks/run.py", *arguments], capture_output=True, text=True)


def in_benchmarks(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=ROOT / "benchmarks", text=True)


def test_every_measured_section_of_the_docs_has_its_benchmark():
    listed = set(re.findall(r"^  (\S+) +(\S+\.md) ", run_benchmarks("--help").stdout, re.MULTILINE))
    sections = {
        (name, str(page.relative_to(ROOT)))
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for name in re.findall(r"<!-- end of (\S+) -->", page.read_text())
    }
    assert listed == sections


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["maskign"], "no benchmark named maskign"), (["masking", "--dta"], "takes --dta"), (["masking"], "needs --data")],
)
@pytest.mark.slow
def test_a_wrong_call_says_what_is_wrong(arguments, message):
    done = run_benchmarks(*arguments)
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.slow
def test_every_benchmark_imports_and_parses_its_flags_without_the_peers():
    script = """import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "openvino", "nncf", "llama_cpp", "drain3"]))
import run
print(*{planned.options.rounds for planned in run.plan([*run.BENCHMARKS, "--rounds", "7"])})"""
    assert in_benchmarks(script).split() == ["7"]


@pytest.mark.slow
def test_the_peak_builds_on_the_kernels(tmp_path):
    script = """import pathlib, sys
from harness import machine
print(*machine.peaks(machine.CpuOps().isa, 1, pathlib.Path(sys.argv[1])))"""
    assert in_benchmarks(script, tmp_path).split() == ["float32", "int16", "int8"]


def test_a_folder_without_riparian_is_not_taken_for_the_release(tmp_path):
    done = run_benchmarks("release", "--release", tmp_path, "--rows", "memory", "--scale", "0.0001")
    assert done.returncode == 1
    assert "holds no Riparian" in done.stderr
