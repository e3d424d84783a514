"""Chooses a back end, and opens it."""

import logging
import os
import sys
from importlib.util import find_spec

from riparian.engine.devices import selfcheck
from riparian.engine.devices.settings import Settings
from riparian.engine.models.config import Config
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.gpu.detect import has_gpu
from riparian.kernels.protocol import Ops
from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)

# Each device's first precision is its default.
PRECISIONS = {
    "cpu": ("float32", "int8"),
    "cuda": ("bfloat16", "float32", "int8"),
    "triton-interpreter": ("float32", "bfloat16", "int8"),
}
_TRITON_MISSING = "torch and Triton are not installed. Install Riparian with its gpu extra: pip install '.[gpu]'"


def _has_triton() -> bool:
    return bool(find_spec("torch") and find_spec("triton"))


def choose_device(settings: Settings) -> str:
    """Returns the device that the settings name. For "auto", that is a GPU if one can be used."""
    if settings.device != "auto":
        return settings.device
    if not has_gpu():
        return "cpu"
    if not _has_triton():
        log.warning("using the CPU and not the GPU, because %s", _TRITON_MISSING)
        return "cpu"
    return "cuda"


def open_backend(settings: Settings, precision: str | None, config: Config | None = None, gpu: int = 0) -> Ops:
    """Opens the chosen back end. Given a model's `config`, a GPU must first pass the self-check with its shapes."""
    device = choose_device(settings)
    precision = precision or PRECISIONS[device][0]
    if precision not in PRECISIONS[device]:
        raise RiparianError(f"device {device}: {precision} needs a GPU. Use {' or '.join(PRECISIONS[device])}.")
    if device == "cpu":
        try:
            return CpuOps(settings.isa, settings.threads, precision)
        except (ValueError, OSError) as error:
            raise RiparianError(str(error)) from None
    try:
        ops = _triton(device, precision, gpu)
    except (ValueError, OSError) as error:
        raise RiparianError(f"device {device}: {error}") from None
    if device == "cuda" and config is not None:
        _require_self_check(ops, config, precision)
    return ops


def _require_self_check(ops: Ops, config: Config, precision: str) -> None:
    if fault := selfcheck.fault(ops, config):
        raise RiparianError(
            f"{ops.describe()} failed its self-check in {precision}: {fault}. "
            "Use --device cpu, and report this with the output of `riparian doctor`."
        )


def _triton(device: str, precision: str, gpu: int) -> Ops:
    """Opens the Triton back end, on a GPU or in the interpreter. Raises ValueError if it can't be used."""
    if device == "cuda" and not has_gpu():
        raise ValueError("there is no NVIDIA GPU here, or no driver for it")
    if not _has_triton():
        raise ValueError(_TRITON_MISSING)
    # Triton reads this variable when it is imported, so one process can't use both modes.
    mode = "0" if device == "cuda" else "1"
    if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET", "0") != mode:
        raise ValueError(f"Triton is already imported, in its other mode. Start with TRITON_INTERPRET={mode}.")
    os.environ["TRITON_INTERPRET"] = mode

    # These imports are deferred, because torch and Triton are optional and slow to import.
    from riparian.kernels.gpu.backend import TritonOps
    from riparian.kernels.gpu.devices import Cuda
    from riparian.kernels.gpu.interpreter import Interpreter

    if device == "cuda":
        return TritonOps(Cuda(gpu), precision)
    return TritonOps(Interpreter(is_reversed=os.environ.get("RIPARIAN_PROGRAM_ORDER") == "reverse"), precision)
