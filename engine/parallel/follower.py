"""A rank other than the first: a process that runs its shard of each step that it is sent.

It ends when its connection does, so it can't outlive the first rank, however that ends.
"""

import contextlib
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, cast

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.devices.backends import open_backend
from riparian.engine.models.config import read_config
from riparian.engine.models.layers.stack import Stack
from riparian.engine.parallel.messages import Orders
from riparian.engine.parallel.sharded_ops import ShardedOps
from riparian.engine.parallel.shards import ShardedWeights
from riparian.kernels.protocol import Ops
from riparian.schemas.task import ModelSpec


def _follow(connection: Connection, inbox: "SimpleQueue[Any]") -> None:
    """Does what the first rank says, in the order that `messages.py` describes."""
    from riparian.kernels.collectives import RankGroup  # It imports torch, which is optional and slow.

    orders: Orders = inbox.get()
    shard = orders.shard
    checkpoint = Checkpoint(ModelSpec(path=orders.folder))
    config = read_config(checkpoint)
    ops = ShardedOps(open_backend(orders.settings, orders.precision, config, gpu=shard.rank), shard)
    weights = ShardedWeights(Weights(checkpoint), config, shard)
    stack = Stack(cast(Ops, ops), config, weights, orders.read_layers)
    connection.send(ops.arithmetic)

    inbox.get()  # This waits for JOIN_GROUP.
    ops.group = RankGroup(orders.meeting_file, shard.rank, shard.ranks, is_cuda=orders.settings.device == "cuda")
    ops.group.meet()

    pages, states = inbox.get()
    run_step = stack.with_memory(pages, states)
    connection.send(ops.arithmetic)
    while True:
        run_step(*inbox.get())


def _receive_until_closed(connection: Connection, inbox: "SimpleQueue[Any]") -> None:
    """Passes messages on, and ends the process when the connection closes, whatever the main thread is waiting for."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(connection.recv())
    os._exit(0)


def main() -> None:
    """Runs a rank. The command's one argument is the file descriptor of its connection to the first rank."""
    # After a signal, the first rank still needs this one to finish the work that it has begun.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection = Connection(int(sys.argv[1]))
    inbox = SimpleQueue[Any]()
    threading.Thread(target=_receive_until_closed, args=(connection, inbox), daemon=True).start()
    try:
        _follow(connection, inbox)
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send(RuntimeError(str(error).strip()[:300] or type(error).__name__))
    os._exit(1)


if __name__ == "__main__":
    main()
