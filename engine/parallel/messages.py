"""What the first rank tells the others.

It sends `Orders`, then `JOIN_GROUP`, then the arguments of `Stack.with_memory`, and from then on those of each step.
A rank answers the first and the third with the name of its arithmetic. If it fails, it sends an exception.
"""

from collections.abc import Sequence
from typing import NamedTuple

from riparian.engine.devices.settings import Settings
from riparian.engine.parallel.shards import Shard

JOIN_GROUP = "join the group"


class Orders(NamedTuple):
    """Tells a rank what to load, and through which file it will meet the others."""

    shard: Shard
    settings: Settings
    folder: str
    precision: str
    read_layers: Sequence[int]
    meeting_file: str
