"""Puts into dist/gpu all that `check.py` needs on a GPU host without a network.

That host is x86-64 Linux with Python 3.12, torch, Triton, transformers, pytest and the usual scientific packages.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUNDLE = ROOT / "dist/gpu"

_MAX_BYTES = 16_000_000
_PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64"]
_COPIED = [
    "pyproject.toml",
    "benchmarks/**/*.py",
    "tests/conftest.py",
    "tests/support/*.py",
    "tests/kernels/test_*.py",
    "tests/kernels/gpu/*.py",
    "tests/engine/test_triton*.py",
    "tests/engine/test_qwen.py",
    "tests/engine/test_parallel.py",
]


def _pip(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def main() -> None:
    shutil.rmtree(BUNDLE, ignore_errors=True)
    wheels = BUNDLE / "wheels"
    _pip("wheel", "--no-deps", "--wheel-dir", wheels, ROOT)
    host = ["--only-binary", ":all:", "--python-version", "3.12", *(f"--platform={name}" for name in _PLATFORMS)]
    _pip("download", "--no-deps", *host, "--dest", wheels, "--requirement", ROOT / "deploy/gpu/requirements.txt")
    for pattern in _COPIED:
        for path in ROOT.glob(pattern):
            copy = BUNDLE / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    shutil.copy(ROOT / "deploy/gpu/check.py", BUNDLE)

    size = sum(path.stat().st_size for path in BUNDLE.rglob("*") if path.is_file())
    print(f"{BUNDLE.relative_to(ROOT)} has {size / 1e6:.1f} MB. Copy it to the host, and run `python3 check.py` there.")
    if size > _MAX_BYTES:
        raise SystemExit(f"That is more than the {_MAX_BYTES / 1e6:.0f} MB that it may have.")


if __name__ == "__main__":
    main()
