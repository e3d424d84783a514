"""The ranks of a tensor-parallel model exchange activations through torch.distributed, all on one machine."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.nn import functional

_TIMEOUT = timedelta(minutes=2)  # This ends the wait for a rank that is alive but silent.


def gpu_count() -> int:
    return torch.cuda.device_count()


class RankGroup:
    """This process group is separate from torch's default one, so that a process can have several."""

    def __init__(self, meeting_file: str, rank: int, size: int, is_cuda: bool) -> None:
        for library in ("GLOO", "NCCL"):  # Otherwise they would listen on the network.
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
        store = distributed.FileStore(meeting_file, size)  # type: ignore[attr-defined]
        store.set_timeout(_TIMEOUT)
        group_class: Any = getattr(distributed, "ProcessGroupNCCL" if is_cuda else "ProcessGroupGloo")
        if is_cuda:
            options = group_class.Options()
            options._timeout = _TIMEOUT
            self._group = group_class(store, rank, size, options)
        else:
            self._group = group_class(store, rank, size, _TIMEOUT)
        self._is_cuda = is_cuda

    def meet(self) -> None:
        """Returns when every rank is connected. The meeting file isn't needed after that."""
        self.join_columns(torch.zeros(1, 1, device="cuda" if self._is_cuda else "cpu"), [1] * self._group.size()).cpu()

    def join_columns(self, shard: Any, widths: Sequence[int]) -> Any:
        """Returns every rank's shard side by side (an all-gather), as the same kind of array as `shard`."""
        padding = max(widths) - shard.shape[1]
        if isinstance(shard, np.ndarray):
            # On the host numpy does the copying, because torch's threads would go on spinning beside the kernels'.
            padded = torch.from_numpy(np.pad(shard, [(0, 0), (0, padding)]))
            return np.hstack([part.numpy() for part in self._all_gather(padded, widths)])
        return torch.cat(self._all_gather(functional.pad(shard, [0, padding]), widths), 1)

    def _all_gather(self, padded: torch.Tensor, widths: Sequence[int]) -> list[torch.Tensor]:
        """Returns each rank's shard at its own width. They travel padded to the widest."""
        parts = [padded.new_empty(padded.shape) for _ in widths]
        if len(padded):
            self._group.allgather([parts], [padded.contiguous()]).wait()
        return [part[:, :width] for part, width in zip(parts, widths, strict=True)]

    def abort(self) -> None:
        """Ends a wait for a rank that is gone. gloo notices that by itself."""
        if self._is_cuda:
            self._group.abort()
