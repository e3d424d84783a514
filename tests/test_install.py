import os
import subprocess
import sys
import zipfile

import pytest

from support.commands import ROOT, json_lines, riparian

pytestmark = pytest.mark.slow


def python(*arguments, **variables):
    subprocess.run(
        [sys.executable, "-P", "-m", *arguments], check=True, capture_output=True, env=os.environ | variables
    )


def write_quick_compiler(path):
    """Optimising takes most of a build's time, and changes no answer. The last -O wins, so CFLAGS can't turn it off."""
    path.write_text('#!/bin/sh\nexec cc "$@" -O0 -g0\n')
    path.chmod(0o755)
    return str(path)


def test_a_manylinux_wheel_built_from_the_sdist_runs_outside_the_checkout(tmp_path, task_file):
    python("build", "--outdir", tmp_path / "built", ROOT, CC=write_quick_compiler(tmp_path / "quick-cc"))
    python("auditwheel", "repair", "--patcher", "none", "--strip", "-w", tmp_path, *tmp_path.glob("built/*.whl"))
    (wheel,) = tmp_path.glob("*-cp311-abi3-manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"riparian"}
        archive.extractall(tmp_path / "site")
    for folder in ("stream_worker/http/page", "reports/templates"):
        assert sorted(os.listdir(tmp_path / "site/riparian" / folder)) == sorted(os.listdir(ROOT / folder))

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PATH": ""}}
    where = "from riparian.kernels.cpu import _native; print(_native.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True, **elsewhere).startswith(str(tmp_path))
    (installed,) = json_lines(riparian("run", task_file, "-", input="hello", **elsewhere).stdout)
    assert installed["answers"] == json_lines(riparian("run", task_file, "-", input="hello").stdout)[0]["answers"]
