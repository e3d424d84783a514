"""A launcher is what every operation needs: memory, a way to start kernels, and its inputs in the right type."""

from typing import Any

import torch
from triton import cdiv

from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.devices import Device
from riparian.kernels.gpu.ops import rows
from riparian.kernels.gpu.tensors import NO_NORM, Dtypes, Operand, Tensor, padded_width
from riparian.kernels.protocol import BLOCK, Ints


class Launcher:
    """A launcher allocates memory and launches kernels on one device, for one precision."""

    def __init__(self, device: Device, dtypes: Dtypes) -> None:
        self.device = device
        self.dtypes = dtypes

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        """Launches a kernel, unless its grid is empty."""
        if all(grid):
            # Where a multiply and an add are fused must not be left to a default that changes between releases.
            self.device.launch(kernel, grid, *arguments, **options, enable_fp_fusion=False)

    def launch_over(self, out: torch.Tensor, kernel: Any, *inputs: torch.Tensor, **options: Any) -> None:
        """Launches a kernel that computes each number of `out` alone."""
        count, stride = out.shape
        tile = tiles.row_tile(stride)
        grid = (cdiv(count, tile["ROWS"]), cdiv(stride, tile["CHUNK"]))
        self.launch(kernel, grid, *inputs, out, count, stride, **tile, **options)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device.place)

    def heads_output(self, count: int, width: int) -> torch.Tensor:
        """Returns memory for a kernel that writes whole heads, and so leaves the padding to be zeroed here."""
        out = self.empty(count, padded_width(width), dtype=self.dtypes.hidden)
        if width % BLOCK:
            out.zero_()
        return out

    def write_ints(self, values: Ints) -> torch.Tensor:
        """Returns the values on the device, without waiting for the copy."""
        staged = self.device.staging(values.size).view(values.shape)
        staged.numpy()[:] = values
        return staged.to(self.device.place, non_blocking=True)

    def prepare(self, x: Tensor, dtype: torch.dtype) -> Operand:
        """Returns the rows of `x` with their norm applied, cast or quantised to `dtype`. That is done only once."""
        if x.norm is NO_NORM and x.data.dtype == dtype:
            return Operand(x.data, None)
        if dtype not in x.operands:
            count, stride = x.data.shape
            out = self.empty(count, stride, dtype=dtype)
            scales = self.empty(count) if dtype == torch.int8 else None
            tile = tiles.whole_row_tile(stride)
            arguments = (x.data, x.norm.weight, x.norm.bias, out, scales, count, x.width, stride, x.norm.eps)
            self.launch(rows.prepare, (cdiv(count, tile["ROWS"]),), *arguments, **tile)
            x.operands[dtype] = Operand(out, scales)
        return x.operands[dtype]

    def float32(self, x: Tensor) -> torch.Tensor:
        """Returns the rows of `x` with their norm applied, as float32."""
        return self.prepare(x, torch.float32).values
