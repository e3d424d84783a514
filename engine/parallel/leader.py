"""The first rank. It runs the rest of the engine, starts the other ranks, and sends each step to them."""

import contextlib
import dataclasses
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from typing import cast

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.devices.backends import choose_device, open_backend
from riparian.engine.devices.settings import Settings
from riparian.engine.models.config import Config
from riparian.engine.models.decoder import Decoder, load_decoder
from riparian.engine.models.layers.stack import Stack
from riparian.engine.parallel.messages import JOIN_GROUP, Orders
from riparian.engine.parallel.sharded_ops import ShardedOps
from riparian.engine.parallel.shards import Shard, ShardedWeights, most_ranks
from riparian.kernels.cpu.cores import usable_cores
from riparian.kernels.protocol import Floats, Ops, Step, Stepper, Stored, Tensor
from riparian.schemas.errors import EngineBroken, RiparianError

_SEND_SECONDS = 120  # A rank that takes no message for this long counts as frozen.


def load_parallel(
    checkpoint: Checkpoint, config: Config, settings: Settings, precision: str | None, read_layers: Sequence[int]
) -> Decoder:
    """Loads a model whose layers are split among `settings.tensor_parallel` processes, of which this is the first."""
    ranks = settings.tensor_parallel
    limit = most_ranks(config)
    if ranks > limit.ranks:
        raise checkpoint.error(f"--tensor-parallel {ranks} is more ranks than its {limit.ranks} {limit.reason}")
    if not find_spec("torch"):
        raise RiparianError("--tensor-parallel needs torch. Install Riparian with its gpu extra: pip install '.[gpu]'")
    from riparian.kernels.collectives import gpu_count  # It imports torch, which is optional and slow.

    threads = max(1, (settings.threads or usable_cores()) // ranks)
    settings = dataclasses.replace(settings, device=choose_device(settings), threads=threads)
    ops = open_backend(settings, precision, config)
    if settings.device == "cuda" and gpu_count() < ranks:
        raise RiparianError(f"--tensor-parallel {ranks} needs a GPU for each rank, and there are {gpu_count()}")
    folder = str(checkpoint.weight_files[0].parent)
    return load_decoder(checkpoint, ops, read_layers, load_stack=partial(_LeaderStack, settings, folder))


class _Followers:
    """The processes of the other ranks. Once they have been ended, `failure` says why."""

    def __init__(self) -> None:
        self.connections: list[Connection] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self.failure: str | None = None
        self._ending = threading.Lock()

    def start(self, orders: Orders) -> None:
        """Starts the process of the next rank."""
        leader_end, follower_end = socket.socketpair()
        leader_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _SEND_SECONDS, 0))
        connection = Connection(leader_end.detach())
        self.connections.append(connection)
        with follower_end:
            descriptor = follower_end.fileno()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "riparian.engine.parallel.follower", str(descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor],
            )
            self._processes.append(process)
        connection.send(orders)

    def broadcast(self, message: object) -> None:
        for connection in self.connections:
            connection.send(message)

    def wait_until_ready(self, arithmetic: str) -> None:
        """Waits for each rank's reply. Raises if a rank has failed, or computes in another arithmetic."""
        for rank, connection in enumerate(self.connections, 1):
            reply = _receive(connection)
            if reply != arithmetic:
                cause = f"it computes in {reply}, and not in {arithmetic}" if isinstance(reply, str) else reply
                raise RiparianError(f"tensor-parallel rank {rank} could not start: {cause}")

    def end(self, cause: str) -> None:
        """Ends every rank. `cause` becomes the `failure`, unless a rank has failed by itself."""
        with self._ending:
            if self.failure is None:
                self.failure = f"tensor-parallel {self._reported_failure() or cause}"
            for process in self._processes:
                process.kill()
                process.wait()

    def _reported_failure(self) -> str | None:
        # After its start, a rank sends a message only when it fails.
        readable = wait(self.connections, timeout=0)
        for rank, connection in enumerate(self.connections, 1):
            if connection in readable:
                return f"rank {rank} failed: {_receive(connection)}"
        return None


def _receive(connection: Connection) -> object:
    """Returns a rank's next message, or an exception that stands for it if the rank's process has ended."""
    try:
        return connection.recv()
    except (EOFError, OSError):
        return RuntimeError("its process has ended")


class _LeaderStack(Stack):
    """The first rank's shard of the layers. It forwards each call to the other ranks."""

    def __init__(
        self, settings: Settings, folder: str, ops: Ops, config: Config, weights: Weights, read_layers: Sequence[int]
    ) -> None:
        from riparian.kernels.collectives import RankGroup  # It imports torch, which is optional and slow.

        self._followers = _Followers()
        shard = Shard(0, settings.tensor_parallel)
        weakref.finalize(self, self._followers.end, "ranks were stopped")
        self._sharded_ops = ShardedOps(ops, shard)
        with tempfile.TemporaryDirectory(prefix="riparian-") as meeting_folder, self._ending_ranks_on_error():
            meeting_file = os.path.join(meeting_folder, "ranks")
            for rank in range(1, shard.ranks):
                orders = Orders(Shard(rank, shard.ranks), settings, folder, ops.precision, read_layers, meeting_file)
                self._followers.start(orders)
            super().__init__(cast(Ops, self._sharded_ops), config, ShardedWeights(weights, config, shard), read_layers)
            self._followers.wait_until_ready(ops.arithmetic)
            self._followers.broadcast(JOIN_GROUP)
            self._sharded_ops.group = RankGroup(
                meeting_file, shard.rank, shard.ranks, is_cuda=settings.device == "cuda"
            )
            self._sharded_ops.group.meet()

    @property
    def failure(self) -> str | None:
        return self._followers.failure

    @contextlib.contextmanager
    def _ending_ranks_on_error(self) -> Iterator[None]:
        """Ends every rank if the block raises, since ranks that are out of step can't be brought together again."""
        try:
            yield
        except BaseException as error:
            self._followers.end(f"rank 0 failed: {type(error).__name__}: {str(error).strip()[:200]}")
            raise

    def with_memory(self, pages: int, states: int) -> Stepper:
        followers = self._followers
        group = self._sharded_ops.group
        with self._ending_ranks_on_error():
            followers.broadcast((pages, states))
            run_local_shard = super().with_memory(pages, states)
            followers.wait_until_ready(self._sharded_ops.arithmetic)

        def watch() -> None:
            """Waits until a rank fails or ends, and then frees this one from any exchange that it is waiting in."""
            wait(followers.connections)
            followers.end("ranks were stopped")
            group.abort()

        def run(step: Step, rotary: Floats, x: Stored) -> list[Tensor]:
            # Any error ends the ranks, and is then reported as their failure.
            with contextlib.suppress(Exception), self._ending_ranks_on_error():
                if followers.failure is None:
                    followers.broadcast((step, rotary, x))
                    return run_local_shard(step, rotary, x)
            raise EngineBroken(followers.failure)

        threading.Thread(target=watch, name="riparian-ranks", daemon=True).start()
        return run
