"""Apache Kafka brokers that a test starts, and may kill, freeze and start again."""

import asyncio
import contextlib
import fcntl
import os
import random
import signal
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from support.commands import ROOT, wait_until

SETTINGS = {
    "log.retention.ms": -1,  # Tests send records with old timestamps, which retention would delete at any moment.
    "log.cleaner.backoff.ms": 200,
    "broker.heartbeat.interval.ms": 500,
}
# With these, a lost broker is soon replaced, and soon takes its partitions back after a restart.
QUICK_FAILOVER = {
    "broker.session.timeout.ms": 3000,
    "leader.imbalance.check.interval.seconds": 3,
    # A request that a broker has forwarded to a frozen controller would hold up all later ones for a minute.
    "request.timeout.ms": 5000,
    "controller.socket.timeout.ms": 5000,
}


def free_ports(count):
    """Returns the first of some free ports in a row. They are below those that the system gives to connections."""
    while True:
        first = random.SystemRandom().randrange(10_000, 20_000 - count)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first


def setting_flags(settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def ask(brokers, request):
    """Sends a request of Kafka's protocol to the one broker at this address."""

    async def main():
        host, port = brokers.split(":")
        connection = await create_conn(host, int(port))
        try:
            return await connection.send(request)
        finally:
            connection.close()

    return asyncio.run(main())


class LocalKafka:
    """Runs a broker on a free port."""

    def __init__(self, data, *flags, classes=None):
        self.data = data
        self.flags = flags
        self.environment = os.environ | ({} if classes is None else {"CLASSPATH": str(classes)})
        self.first_port = free_ports(1)
        self.brokers = f"127.0.0.1:{self.first_port}"

    def launch(self):
        self.data.mkdir(parents=True, exist_ok=True)
        with (self.data / "stderr").open("w") as file:
            command = [ROOT / "deploy/local-kafka", "--port", str(self.first_port), "--data", self.data]
            command += [*setting_flags(SETTINGS), *self.flags]
            self.process = subprocess.Popen(command, stdout=file, stderr=file, env=self.environment)

    def wait(self):
        log = self.data / "stderr"
        wait_until(lambda: self.process.poll() is not None or f"is at {self.brokers}" in log.read_text(), 600)
        assert self.process.poll() is None, log.read_text()

    def start(self):
        self.launch()
        self.wait()
        return self

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__ = start
    __exit__ = kill


class SharedKafka(NamedTuple):
    """A broker that other tests use at the same time, so that no test may stop it."""

    brokers: str
    data: Path


@contextlib.contextmanager
def shared_kafka(folder):
    """Gives one broker to all the processes that name this folder. The first starts it, and the last ends it."""
    folder.mkdir(exist_ok=True)
    running = folder / "running"
    # Each process holds a shared lock on `users`, which the system releases even if that process crashes.
    with (folder / "users").open("w") as users:
        with _locked(folder / "lock"):
            fcntl.flock(users, fcntl.LOCK_SH)
            if not running.exists():
                kafka = LocalKafka(folder / "broker").start()
                running.write_text(f"{kafka.process.pid} {kafka.brokers}")
            pid, brokers = running.read_text().split()
        try:
            yield SharedKafka(brokers, folder / "broker")
        finally:
            with _locked(folder / "lock"):
                if _is_last_user(users):
                    running.unlink()
                    os.kill(int(pid), signal.SIGKILL)
                fcntl.flock(users, fcntl.LOCK_UN)


@contextlib.contextmanager
def _locked(path):
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _is_last_user(users):
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class LocalCluster:
    """Runs three brokers, which keep three replicas."""

    def __init__(self, data):
        first_port = free_ports(6)
        self.nodes = {}
        for number in (1, 2, 3):
            flags = ["--nodes", "3", "--node", str(number), *setting_flags(QUICK_FAILOVER)]
            node = self.nodes[number] = LocalKafka(data / str(number), *flags)
            node.first_port = first_port
            node.brokers = f"127.0.0.1:{first_port + number - 1}"
        self.brokers = ",".join(node.brokers for node in self.nodes.values())

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            for node in self.nodes.values():
                node.launch()
                on_failure.callback(node.kill)
            for node in self.nodes.values():
                node.wait()
            self.wait_until_whole()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for node in self.nodes.values():
            node.kill()

    def leaders(self, topic, asking=1):
        """Returns the leader of each of a topic's partitions, as one node knows it."""
        ((_, _, _, partitions),) = ask(self.nodes[asking].brokers, MetadataRequest([topic])).topics
        return {number: leader for _, number, leader, *_ in partitions}

    def wait_until_whole(self):
        """Waits until every node knows of all three, and has every replica in sync."""

        def is_whole(node):
            try:
                metadata = ask(node.brokers, MetadataRequest(None))
            except (OSError, KafkaError):
                return False
            partitions = [partition for *_, some in metadata.topics for partition in some]
            is_in_sync = all(len(in_sync) == len(replicas) for _, _, _, replicas, in_sync, *_ in partitions)
            return is_in_sync and len(metadata.brokers) == len(self.nodes)

        wait_until(lambda: all(map(is_whole, self.nodes.values())))
