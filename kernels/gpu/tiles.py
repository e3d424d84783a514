"""This module chooses each kernel's tiles, as options for its launch.

Tiles follow from the model's shape, the precision and the GPU's architecture. Only a large int8 matmul also looks at
the batch, since its sums are exact in any order.
"""

from typing import NamedTuple

from triton import cdiv, next_power_of_2

from riparian.kernels.gpu.plan import Tiling
from riparian.kernels.protocol import DeltaHeads, Heads


class Hardware(NamedTuple):
    capability: int  # For compute capability 9.0 this is 90.
    processors: int  # streaming multiprocessors

    @property
    def is_hopper(self) -> bool:
        """Returns whether the GPU has TMA and 227 KB of shared memory. Other GPUs may have only 99 KB."""
        return self.capability == 90


HOPPER = Hardware(capability=90, processors=132)  # an H100 or an H200

HEAD_ROWS = 16
PAIRS = 1024  # An expert looks through this many pairs at once.
SUM_TILE = {"ROWS": 16, "COLUMNS": 128}  # for adding up the parts of a split matmul
_WIDE = 8192  # From this many columns on, tiles of 128 columns are still enough to fill a GPU at one row.
_LARGE = 1 << 23  # From this many weights on, a matmul is bound by the traffic of its tiles.
_MAX_SPLIT_ROWS = 384  # This is under the largest bucket, so a longer step needs no code that a graph hasn't compiled.
_MIN_PART_DEPTH = 1024
_ROW_TILE_NUMBERS = 2048
_STATE_NUMBERS = 512  # Each thread of `recur` keeps 16 numbers of the state in its registers.
_KEY_PIECE = 32  # Eight threads share this many numbers of a key.


class MatmulTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int
    warps: int = 4
    parts: int = 1  # the number of programs that share the sum of each tile (split-K)
    uses_tma: bool = False

    def options(self) -> dict[str, int]:
        sizes = {"ROWS": self.rows, "COLUMNS": self.columns, "DEPTH": self.depth}
        return sizes | {"USES_TMA": self.uses_tma, "num_stages": self.stages, "num_warps": self.warps}


def matmul_tile(hardware: Hardware, rows: int, columns: int, depth: int, item_bytes: int) -> MatmulTile:
    """Returns the tile of a dense matmul whose operands have `item_bytes` for each number."""
    is_large = columns * depth >= _LARGE and columns % 128 == 0 and depth % 128 == 0
    if is_large and item_bytes == 1:
        return _large_int8_tile(hardware, rows, columns, depth)
    tile = fixed_matmul_tile(columns, depth, item_bytes)
    return tile._replace(uses_tma=is_large and item_bytes == 2 and hardware.is_hopper)


def fixed_matmul_tile(columns: int, depth: int, item_bytes: int) -> MatmulTile:
    """Returns a tile that suits a matmul of this shape at any number of rows."""
    if item_bytes == 4 and columns <= 512 and depth >= 1024:
        # Routers and a recurrent layer's gates are so narrow that larger tiles would leave most of the GPU idle.
        return MatmulTile(rows=16, columns=16, depth=64, stages=4)
    if item_bytes == 4:
        return MatmulTile(rows=64, columns=64, depth=16, stages=3)
    is_wide = columns >= _WIDE and columns % 128 == 0
    return MatmulTile(rows=64, columns=128 if is_wide else 64, depth=64, stages=4)


def _large_int8_tile(hardware: Hardware, rows: int, columns: int, depth: int) -> MatmulTile:
    """Returns the tallest tile that the rows fill, because each tile of rows reads all the weights through L2."""
    leaves_half_empty = cdiv(rows, 128) in (1, 3)  # of the only or the second tile of 256 rows
    if rows <= 64:
        tile = MatmulTile(rows=64, columns=128, depth=64, stages=4)
    elif leaves_half_empty or not hardware.is_hopper:
        tile = MatmulTile(rows=128, columns=128, depth=64, stages=4, warps=8)
    else:
        tile = MatmulTile(rows=256, columns=128, depth=64, stages=4, warps=8)
    if hardware.is_hopper:
        tile = tile._replace(depth=128, uses_tma=True)
    if rows > _MAX_SPLIT_ROWS:
        return tile
    programs = max(1, cdiv(rows, tile.rows)) * (columns // tile.columns)
    return tile._replace(parts=max(1, min(hardware.processors // programs, depth // _MIN_PART_DEPTH)))


def row_tile(stride: int) -> dict[str, int]:
    """Returns the tile of a kernel that works on each number alone."""
    chunk = min(512, int(next_power_of_2(stride)))
    return {"ROWS": _ROW_TILE_NUMBERS // chunk, "CHUNK": chunk}


def whole_row_tile(stride: int) -> dict[str, int]:
    """Returns the tile of a kernel that keeps whole rows in its registers."""
    padded = int(next_power_of_2(stride))
    warps = min(16, max(4, padded // 1024))
    return {"ROWS": max(1, _ROW_TILE_NUMBERS // padded), "PADDED": padded, "num_warps": warps}


def state_tile(heads: DeltaHeads) -> dict[str, int]:
    """Returns the part of a recurrent head's state that one warp takes."""
    columns = min(heads.value_size, max(1, _STATE_NUMBERS // heads.key_size))
    return {"COLUMNS": columns, "PIECE": min(_KEY_PIECE, heads.key_size), "num_warps": 1}


def padded_head(heads: Heads) -> int:
    """Returns the head size that the KV cache stores, which Triton needs to be a power of two and at least 16."""
    return max(16, int(next_power_of_2(heads.size)))


def attention_tile(hardware: Hardware, heads: Heads, item_bytes: int) -> dict[str, int]:
    """Returns the tile of attention over the KV cache. Its queries are a few tokens, with all heads of one group."""
    head_bytes = padded_head(heads) * item_bytes
    group = int(next_power_of_2(heads.query // heads.kv))
    if hardware.is_hopper and item_bytes == 2 and padded_head(heads) >= 128:
        return {"QUERIES": max(128, group), "KEYS": 64, "num_stages": 2, "num_warps": 8}
    queries = max(32 if item_bytes == 4 else 64, group)
    keys = max(16, min(64, (8192 if item_bytes == 4 else 16384) // head_bytes))
    return {"QUERIES": queries, "KEYS": keys, "num_stages": 2, "num_warps": 8 if head_bytes >= 512 else 4}


def packed_attention_tile(heads: Heads) -> dict[str, int]:
    """Returns the tile of an encoder's attention. It is small, because most texts are short."""
    keys = 32 if padded_head(heads) <= 64 else 16
    return {"QUERIES": 32, "KEYS": keys, "num_stages": 2, "num_warps": 4}


def tiling(hardware: Hardware, heads: Heads, item_bytes: int) -> Tiling:
    """Returns attention's tile sizes in tokens, which is how a plan counts them."""
    tile = attention_tile(hardware, heads, item_bytes)
    return Tiling(tile["QUERIES"] // (heads.query // heads.kv), tile["KEYS"])
