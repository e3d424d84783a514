"""Says which rows of each tensor a rank owns."""

import re
from typing import NamedTuple

from riparian.engine.checkpoint.weights import Part, Weights
from riparian.engine.models.config import Config
from riparian.engine.splits import even_ranges
from riparian.kernels.protocol import Stored


class Shard(NamedTuple):
    """One rank's index, and the number of ranks.

    Its methods share out `size` rows or columns that come in `units` equal pieces, such as heads, which stay whole.
    """

    rank: int
    ranks: int

    def all_spans(self, size: int, units: int) -> list[slice]:
        """Returns each rank's share. None is larger than the first."""
        unit_size = size // units
        return [slice(unit_size * part.start, unit_size * part.stop) for part in even_ranges(units, self.ranks)]

    def span(self, size: int, units: int) -> slice:
        """Returns this rank's share."""
        return self.all_spans(size, units)[self.rank]

    def length(self, size: int, units: int) -> int:
        """Returns the length of this rank's share."""
        span = self.span(size, units)
        return int(span.stop - span.start)


class RankLimit(NamedTuple):
    ranks: int
    reason: str  # It names the part of the model that sets the limit.


def most_ranks(config: Config) -> RankLimit:
    """Returns the most ranks that the model allows, and the reason."""
    limits = [RankLimit(config.heads.kv, "key-value heads")]
    if config.recurrent is not None:
        limits.append(RankLimit(config.recurrent.heads.key, "key heads in a recurrent layer"))
    return min(limits)


class ShardedWeights:
    """Stands in for `Weights`. It is asked with a whole tensor's shape, and reads only this rank's rows."""

    def __init__(self, weights: Weights, config: Config, shard: Shard) -> None:
        self._weights = weights
        self._config = config
        self._shard = shard

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def take(self, name: str, *shape: int) -> Stored:
        return self._weights.take(name, *shape, part=self._local_part(name, shape))

    def _local_part(self, name: str, shape: tuple[int, ...]) -> Part | None:
        """Returns this rank's part of a tensor, or None if every rank has all of it, as with norms and routers."""
        rows = shape[0]
        if re.search(r"\.[qkv]_proj\.", name):
            return self._share_of([rows], units=self._config.heads.kv)
        if self._config.recurrent is not None:
            heads = self._config.recurrent.heads
            if re.search(r"\.(in_proj_qkv|conv1d)\.", name):
                key_rows = heads.key * heads.key_size  # The queries have as many.
                return self._share_of([key_rows, key_rows, rows - 2 * key_rows], units=heads.key)
            if re.search(r"\.(in_proj_[zba]\.|A_log|dt_bias)", name):
                return self._share_of([rows], units=heads.key)
        if re.search(r"\.(o|out|gate|up|down)_proj\.", name):
            return self._share_of([rows], units=rows)
        # In stacked experts, the first axis is the expert and the second has the rows.
        if name.endswith("experts.gate_up_proj"):
            inner = shape[1] // 2
            return self._share_of([inner, inner], units=inner, axis=1)
        if name.endswith("experts.down_proj"):
            return self._share_of([shape[1]], units=shape[1], axis=1)
        return None

    def _share_of(self, section_sizes: list[int], units: int, axis: int = 0) -> Part:
        """Returns this rank's share of each of the sections that lie end to end along an axis."""
        ranges = []
        section_start = 0
        for size in section_sizes:
            span = self._shard.span(size, units)
            ranges.append(slice(section_start + span.start, section_start + span.stop))
            section_start += size
        return Part(axis, ranges)
