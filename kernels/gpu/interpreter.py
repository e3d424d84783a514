"""Triton's interpreter runs the kernels on the CPU. This module corrects it where it differs from a GPU."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from riparian.kernels.gpu.devices import COMPILER, Result
from riparian.kernels.gpu.tiles import HOPPER

_builder = interpreter.interpreter_builder
_own_cast = _builder.cast_impl
_own_patch_language = interpreter._patch_lang
_patched_modules: set[str] = set()  # the modules whose functions the current launch has called


def _numbers(handle: Any) -> Any:
    """Returns a tensor's values. The interpreter keeps a bfloat16 as its bits, and would take those for an integer."""
    if handle.dtype.scalar == tl.bfloat16:
        return handle.data.view(ml_dtypes.bfloat16)
    return handle.data


def _cast(handle: Any, target: Any) -> Any:
    """Rounds to the nearest bfloat16, where the interpreter would cut the digits off."""
    if target.scalar == tl.bfloat16:
        return type(handle)(_numbers(handle).astype(ml_dtypes.bfloat16).view(np.uint16), target.scalar)
    if handle.dtype.scalar == tl.bfloat16:
        handle = type(handle)(_numbers(handle).astype(np.float32), tl.float32)
    return _own_cast(handle, target)


def _dot(left: Any, right: Any, start: Any, *_: object) -> Any:
    """Returns `start + left @ right`, summed in the same order for every row.

    The interpreter's own matmul calls BLAS, where a row's bits depend on its position in the tile.
    """
    if start.dtype.scalar == tl.int32:
        # A tile's sums of int8 products are exact in float64, so their order doesn't matter.
        products = (left.data.astype(np.float64) @ right.data.astype(np.float64)).astype(np.int32)
    else:
        a, b = (np.ascontiguousarray(_numbers(factor), np.float32) for factor in (left, right))
        products = (a[:, :, None] * b).sum(axis=1, dtype=np.float32)
    return type(start)(start.data + products, start.dtype.scalar)


def _fma(left: Any, right: Any, start: Any) -> Any:
    """Returns `left * right + start` without rounding the product, which Triton 3.6 would. In float64 it is exact."""
    return type(start)((left.data.astype(np.float64) * right.data + start.data).astype(np.float32), tl.float32)


def _patch_language(function: Any) -> Any:
    """Prepares Triton's language for a function, as the interpreter does, but only once for each module in a launch.

    Doing it for every call would take most of the time.
    """
    if function.__module__ in _patched_modules:
        return None
    _patched_modules.add(function.__module__)
    scope = _own_patch_language(function)
    # Triton 3.6 passes an array of one number to int(), which numpy refuses from version 2.4 on.
    scope.set_attr(tl.tensor, "__index__", lambda tensor: tensor.handle.data.item())
    return scope


def _select_program(is_reversed: bool, *index: int) -> None:
    if is_reversed:
        index = tuple(size - 1 - at for size, at in zip(_builder.grid_dim, index, strict=True))
    _builder.grid_idx = index


class Interpreter:
    """This device interprets the kernels, with the tiles that an H100 gets.

    It runs a launch's programs one after another: from the first to the last, or if `is_reversed` from the last to the
    first. A result that differs between the two shows a race. It captures a graph as a list of launches. Like a CUDA
    graph, that sees nothing new but the contents of its memory.
    """

    name = "Triton's interpreter"
    family = f"interpreter-{COMPILER}"
    place = torch.device("cpu")
    hardware = HOPPER

    def __init__(self, is_reversed: bool = False) -> None:
        self._is_reversed = is_reversed
        self._captured: list[Callable[[], None]] | None = None
        _builder.create_dot = _dot
        _builder.create_fma = _fma
        _builder.cast_impl = _cast
        # It computes a check for each integer operation, and then ignores the result.
        _builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)
        interpreter._patch_lang = _patch_language

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        if self._captured is not None:
            self._captured.append(functools.partial(self.launch, kernel, grid, *arguments, **options))
            return
        _patched_modules.clear()
        _builder.set_grid_idx = functools.partial(_select_program, self._is_reversed)
        with np.errstate(all="ignore"):  # Rows of padding divide 0 by 0.
            kernel[grid](*arguments, **options)

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        launches: list[Callable[[], None]] = []
        self._captured = launches
        try:
            result = work()
        finally:
            self._captured = None

        def replay() -> None:
            for launch in launches:
                launch()

        return replay, result

    def staging(self, words: int) -> torch.Tensor:
        return torch.empty(words, dtype=torch.int32)

    def free_bytes(self) -> None:
        return None
