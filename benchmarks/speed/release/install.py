"""Installs an earlier revision beside the present code. The two share this Python and its other packages."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.machine import ROOT


def command_of(release: str) -> list[str]:
    """Returns the `riparian` command of a git revision, or of a source folder whose kernels are compiled."""
    packages = Path(release, "src").resolve() if Path(release).is_dir() else _installed(release)
    # Without this check, Python would find the present code, and the benchmark would compare it with itself.
    if not list(packages.glob("riparian/kernels/cpu/_native*.so")):
        raise SystemExit(f"{packages} holds no Riparian with compiled kernels.")
    return ["env", f"PYTHONPATH={packages}", sys.executable, "-P", "-m", "riparian"]


def _installed(revision: str) -> Path:
    """Returns the revision's folder in build/releases, and builds it from the git history if it isn't there."""
    found = subprocess.run(["git", "rev-parse", "--verify", f"{revision}^{{commit}}"], cwd=ROOT, capture_output=True)
    if found.returncode != 0:
        raise SystemExit(f"{revision} is neither a folder nor a commit. A shallow clone needs `git fetch --unshallow`.")
    commit = found.stdout.decode().strip()
    folder = ROOT / "build/releases" / commit
    if folder.exists():
        return folder

    print(f"Building {revision} in {folder}.", file=sys.stderr)
    unfinished = folder.with_suffix(".partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        pip = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", unfinished, source], check=True)
    return unfinished.rename(folder)
