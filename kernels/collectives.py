"""What the ranks of a model send each other, through torch.distributed. They are all on one machine."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.nn import functional

_PATIENCE = timedelta(minutes=2)  # with a rank that is alive and silent


def gpu_count() -> int:
    return torch.cuda.device_count()


class Group:
    """Apart from torch's default group, so that a process can have several."""

    def __init__(self, meeting_file: str, rank: int, size: int, is_cuda: bool) -> None:
        for library in ("GLOO", "NCCL"):  # or they would listen on the network
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
        store = distributed.FileStore(meeting_file, size)  # type: ignore[attr-defined]
        store.set_timeout(_PATIENCE)
        kind: Any = getattr(distributed, "ProcessGroupNCCL" if is_cuda else "ProcessGroupGloo")
        patience: Any = _PATIENCE
        if is_cuda:
            patience = kind.Options()
            patience._timeout = _PATIENCE
        self._group, self._is_cuda = kind(store, rank, size, patience), is_cuda

    def meet(self) -> None:
        """Returns when every rank is connected. The meeting file isn't needed after that."""
        self.join_columns(torch.zeros(1, 1, device="cuda" if self._is_cuda else "cpu"), [1] * self._group.size()).cpu()

    def join_columns(self, own: Any, widths: Sequence[int]) -> Any:
        """Every rank's columns side by side, as the kind of array that `own` is."""
        # On the host numpy does the copying, because torch's threads would go on spinning beside the kernels'.
        lack, is_numpy = max(widths) - own.shape[1], isinstance(own, np.ndarray)
        tensor = torch.from_numpy(np.pad(own, [(0, 0), (0, lack)])) if is_numpy else functional.pad(own, [0, lack])
        parts = [tensor.new_empty(len(tensor), max(widths)) for _ in widths]
        if len(tensor):
            self._group.allgather([parts], [tensor.contiguous()]).wait()
        if is_numpy:
            return np.hstack([part.numpy()[:, :width] for part, width in zip(parts, widths, strict=True)])
        return torch.cat([part[:, :width] for part, width in zip(parts, widths, strict=True)], 1)

    def abort(self) -> None:
        """Ends a wait for a rank that is gone. gloo notices that by itself."""
        if self._is_cuda:
            self._group.abort()
