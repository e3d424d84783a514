"""Decides how much memory an engine's cache gets, in pages of keys and values and in recurrent states."""

import resource
from pathlib import Path
from typing import NamedTuple

from riparian.engine.devices.settings import Settings
from riparian.engine.models.decoder import Decoder
from riparian.engine.runtime.cache import pages_for
from riparian.engine.runtime.states import RESERVED
from riparian.kernels.protocol import PAGE

_HOST_CACHE_BYTES = 1 << 30
_MAX_PAGES = (2**31 - 1) // PAGE - 1  # A slot's number has 32 bits.
_LONG_REQUEST_TOKENS = 1 << 16
_MAX_STATES = 1 << 16
# A key's two states are about three times as large as the keys and values of two short windows.
_STATES_SHARE = 0.75


class Budget(NamedTuple):
    """The sizes of an engine's cache."""

    page_bytes: int  # A page takes this much, on the device and on the host together.
    pages: int  # the pages that are kept between batches
    working: int  # the extra pages that a batch may hold before it takes one more request of any size
    capacity: int  # the pages that exist
    states: int  # the recurrent states that are kept between batches


class _Memory(NamedTuple):
    """The two limits on the cache, in bytes. At least one of them is set."""

    requested: int | None  # It is None if the cache may take all that the device has.
    free_on_device: int | None  # It is None if the cache is in the host's memory.


def budget_for(model: Decoder, settings: Settings, share: float = 1) -> Budget:
    """Returns the cache's sizes, from the model's shape and its share of the free memory and of `--cache-mb`."""
    memory = _Memory(*(None if size is None else int(size * share) for size in _memory_limits(model, settings)))
    states, memory = _set_aside_states(memory, model.stack.state_bytes)

    # A cached token of a frame keeps its row of the tower's float32 output too, on the host.
    feature_bytes = 4 * PAGE * model.config.hidden_size if model.tower else 0
    page_bytes = model.stack.page_bytes + feature_bytes
    available = _MAX_PAGES
    if memory.free_on_device is not None:
        available = min(available, memory.free_on_device // model.stack.page_bytes)
    elif (address_space := _free_address_space()) is not None:
        available = min(available, address_space // 2 // model.stack.page_bytes)  # activations need the rest
    if memory.requested is None:
        wanted = min(available, _HOST_CACHE_BYTES // max(1, feature_bytes))
    else:
        wanted = memory.requested // page_bytes

    working = pages_for(4 * max(settings.max_batch_tokens, 256))
    # One request is a trunk, a question and its options, each of which is at most a context long.
    longest_request = pages_for(3 * model.config.max_position_embeddings + 2048)
    if memory.free_on_device is not None and memory.requested is not None:
        # A device's memory is taken all at once, and `--cache-mb` is there to leave some of it free.
        longest_request = min(longest_request, pages_for(_LONG_REQUEST_TOKENS))
    capacity = min(wanted + working + longest_request, available)
    pages = max(0, min(wanted, capacity - working))
    return Budget(page_bytes, pages, working, capacity, states)


def _free_address_space() -> int | None:
    """Returns the bytes that `ulimit -v` still allows, if it is set. It counts pages that were never written too."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return None
    mapped_pages = int(Path("/proc/self/statm").read_text().split()[0])
    return max(0, limit - mapped_pages * resource.getpagesize())


def _memory_limits(model: Decoder, settings: Settings) -> _Memory:
    free_on_device = model.ops.cache_room()
    if settings.cache_mb is not None:
        return _Memory(int(settings.cache_mb * 2**20), free_on_device)
    if free_on_device is None:
        return _Memory(_HOST_CACHE_BYTES, None)
    return _Memory(None, free_on_device)


def _set_aside_states(memory: _Memory, state_bytes: int) -> tuple[int, _Memory]:
    """Returns how many recurrent states to keep, and the memory that is then left for pages."""
    if state_bytes == 0:
        return 0, memory
    requested, free_on_device = memory
    if free_on_device is not None:
        free_on_device = max(0, free_on_device - RESERVED * state_bytes)
    limit = min(size for size in (requested, free_on_device) if size is not None)
    states = min(_MAX_STATES, int(_STATES_SHARE * limit) // state_bytes)
    if requested is not None:
        requested -= states * state_bytes
    if free_on_device is not None:
        free_on_device -= states * state_bytes
    return states, _Memory(requested, free_on_device)
