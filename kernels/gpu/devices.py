"""A device runs the Triton kernels. It is an NVIDIA GPU, or else the one in `interpreter`."""

import gc
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch
import triton

from riparian.kernels.gpu.tiles import Hardware

Result = TypeVar("Result")

COMPILER = "triton-" + ".".join(triton.__version__.split(".")[:2])  # The compiler chooses the order of a reduction.
_SPARE_BYTES = 1 << 30  # This and a tenth of the rest are left for activations, graphs and the allocator.


class Device(Protocol):
    name: str
    family: str  # Devices that share it give the same bits.
    place: torch.device
    hardware: Hardware

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None: ...

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Returns a function that repeats the launches of `work` on the same memory, and what `work` returned."""

    def staging(self, words: int) -> torch.Tensor:
        """Returns `words` int32 of host memory that can be copied to the device without waiting."""

    def free_bytes(self) -> int | None:
        """Returns the bytes that the KV cache may take, or None if memory is taken only when it is written."""


class Cuda:
    """This device is an NVIDIA GPU. It captures launches as CUDA graphs."""

    def __init__(self, index: int = 0) -> None:
        if not torch.cuda.is_available():
            raise ValueError(f"torch {torch.__version__} can't use this GPU. Install a build for its driver's CUDA.")
        if index:  # Each further GPU has a process of its own, with one thread.
            torch.cuda.set_device(index)
        major, minor = torch.cuda.get_device_capability()
        self.name = torch.cuda.get_device_name()
        if major < 8:
            raise ValueError(f"{self.name} has compute capability {major}.{minor}, and the kernels need 8.0")
        self.family = f"cuda-sm{major}{minor}-{COMPILER}"
        self.place = torch.device("cuda")
        self.hardware = Hardware(10 * major + minor, torch.cuda.get_device_properties(index).multi_processor_count)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        kernel[grid](*arguments, **options)

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        work()  # Compiling and loading a kernel are not allowed during a capture.
        graph = torch.cuda.CUDAGraph()
        was_collecting = gc.isenabled()
        gc.disable()  # Destroying an old graph isn't allowed during a capture either.
        try:
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                result = work()
        finally:
            if was_collecting:
                gc.enable()
        return graph.replay, result

    def staging(self, words: int) -> torch.Tensor:
        # torch keeps a pinned block from being reused until the copies that read it have run.
        return torch.empty(words, dtype=torch.int32, pin_memory=True)

    def free_bytes(self) -> int:
        gc.collect()
        torch.cuda.empty_cache()
        return max(0, int(torch.cuda.mem_get_info()[0]) - _SPARE_BYTES) * 9 // 10
