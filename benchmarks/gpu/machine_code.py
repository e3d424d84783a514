"""Compiles a launch for a GPU without having one, and reads facts from the machine code."""

import re
import subprocess
import tempfile
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget

from gpu.launches import Launch

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?) ?;", re.MULTILINE)
_CONDITIONAL_BRANCH = re.compile(r"(?:@\S+ BRA|BRA\S* !?U?P\d,).* 0x([0-9a-f]+)$")
_INSTRUCTION_BYTES = 16
_SPIN_INSTRUCTIONS = 6  # A loop that is no longer than this only waits for a copy.


class _AbsentGpu:
    """This stands in for Triton's driver, which is otherwise asked what to compile for."""

    def __init__(self, capability: int) -> None:
        self._capability = capability

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._capability, 32)

    def get_current_device(self) -> int:
        return self._capability  # Triton keeps the code of each device apart.

    def get_current_stream(self, device: int) -> None:
        return None


def compile_launch(launch: Launch, capability: int) -> Any:
    """Returns the code that Triton would run for this launch. Launches that share their code get the same object."""
    triton.runtime.driver.set_active(_AbsentGpu(capability))
    return launch.kernel.run(*launch.arguments, grid=launch.grid, warmup=True, **launch.options)


class Stretch(NamedTuple):
    """This describes some of the instructions of one warp."""

    instructions: int
    barriers: int


class MachineCode(NamedTuple):
    warps: int
    registers: int  # for each thread
    shared_bytes: int
    spilled_bytes: int
    loop: Stretch  # one round of the longest loop that holds no other
    rest: Stretch


def read_machine_code(code: Any) -> MachineCode:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(code.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", "--dump-sass", file.name]
        listing = subprocess.check_output(command, text=True)
    usage = {name: int(size) for name, size in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", listing)}
    instructions = [text for _, text in _INSTRUCTION.findall(listing)]
    loop = _main_loop(instructions)
    return MachineCode(
        warps=code.metadata.num_warps,
        registers=usage["REG"],
        shared_bytes=code.metadata.shared,
        spilled_bytes=usage["STACK"] + usage["LOCAL"],
        loop=_stretch(instructions[loop.start : loop.stop]),
        rest=_stretch(instructions[: loop.start] + instructions[loop.stop :]),
    )


def _main_loop(instructions: list[str]) -> range:
    """Returns the places of the longest innermost loop, which ends in a conditional branch back to its start."""
    loops = []
    for place, text in enumerate(instructions):
        if branch := _CONDITIONAL_BRANCH.match(text):
            loop = range(int(branch[1], 16) // _INSTRUCTION_BYTES, place + 1)
            if len(loop) > _SPIN_INSTRUCTIONS:
                loops.append(loop)
    innermost = [loop for loop in loops if not any(other != loop and other[-1] in loop for other in loops)]
    return max(innermost, key=len, default=range(0))


def _stretch(instructions: list[str]) -> Stretch:
    barriers = sum(bool(re.search(r"\bBAR\.", text)) for text in instructions)
    return Stretch(sum(text != "NOP" for text in instructions), barriers)
