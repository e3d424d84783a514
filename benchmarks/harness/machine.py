"""The processor: its name, and how much arithmetic it can do at best."""

import platform
import re
import subprocess
from pathlib import Path

from riparian.kernels.cpu.backend import CpuOps

ROOT = Path(__file__).parents[2]


def processor() -> str:
    path = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", path.read_text(), re.MULTILINE)) if path.exists() else {}
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def describe() -> str:
    return f"{processor()}: {CpuOps().describe()}"


def peaks(isa: str, threads: int, scratch: Path) -> dict[str, float]:
    """Returns the peak operations a second for each type of number. A multiply-add counts as two."""
    kernels, program = ROOT / "kernels/cpu/isa" / f"{isa.replace('-', '_')}.c", scratch / "peak"
    objects, link = scratch / "peak.o", [ROOT / "kernels/cpu/elementary.c", "-lm", "-lpthread"]
    subprocess.run(
        ["cc", "-O2", "-include", kernels, "-c", Path(__file__).with_name("peak.c"), "-o", objects], check=True
    )
    subprocess.run(["cc", objects, *link, "-o", program], check=True)
    rates = subprocess.check_output([program, str(threads)]).split()
    return dict(zip(("float32", "int16", "int8"), map(float, rates), strict=True))
