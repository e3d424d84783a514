"""Three brokers, of which one may be silent or dead. The time limits are far above what the work takes."""

import os
import socket
import time

import pytest

from support.chaos import Chaos
from support.commands import riparian, wait_until, write_lines
from support.exactly_once import assert_exactly_once, write_chaos_task
from support.kafka import Topics, assert_as_run_gives, events
from support.tiny import write_task

FAULTS = int(os.environ.get("RIPARIAN_CHAOS_FAULTS", 5))


@pytest.fixture
def topics(cluster, tmp_path):
    with Topics(cluster.brokers, tmp_path, replicas=3) as topics:
        yield topics


def test_exactly_once_on_three_brokers(cluster, topics, tmp_path, model):
    """`make chaos` is the long form."""
    kinds = [Chaos.kill, Chaos.freeze, Chaos.join_and_leave, Chaos.kill_a_broker, Chaos.freeze_a_broker]
    task = write_chaos_task(tmp_path / "task.toml", model)
    assert_exactly_once(cluster, topics, task, None, kinds * (FAULTS // len(kinds)))


@pytest.mark.parametrize("frozen", [1, 2, 3])  # Between them, they lead every partition and are both coordinators.
def test_every_partition_decides_again_while_a_broker_is_frozen(cluster, topics, tmp_path, model, frozen):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }")
    topics.create(topics.input, 6)
    given = events(120, keys=60)
    topics.send(write_lines(tmp_path / "before.jsonl", given[:60]))
    worker = topics.start_worker(task, "--group-timeout", 10)
    wait_until(lambda: worker.decided() == 60)
    wait_until(lambda: frozen in cluster.leaders(topics.input).values())

    cluster.nodes[frozen].freeze()
    try:
        wait_until(lambda: frozen not in cluster.leaders(topics.input, asking=frozen % 3 + 1).values())
        moved = time.monotonic()
        silent_first = f"{cluster.nodes[frozen].brokers},{cluster.brokers}"
        topics.send(write_lines(tmp_path / "after.jsonl", given[60:]), "--brokers", silent_first)
        wait_until(lambda: worker.decided() == 120)
        print(f"every partition had decided {time.monotonic() - moved:.1f} s after the leaders moved")
    finally:
        cluster.nodes[frozen].thaw()
        cluster.wait_until_whole()

    decisions = topics.finish(worker, 120)
    assert {decision["source"]["partition"] for decision in decisions if int(decision["id"]) >= 60} == set(range(6))
    assert_as_run_gives(decisions, task, write_lines(tmp_path / "all.jsonl", given))


def test_a_worker_starts_while_a_broker_is_frozen(cluster, topics, tmp_path, task_file):
    topics.send(write_lines(tmp_path / "events.jsonl", events(20)))
    cluster.nodes[1].freeze()
    try:
        worker = topics.start_worker(task_file)
        wait_until(lambda: worker.decided() == 20)
        worker.stop()
    finally:
        cluster.nodes[1].thaw()
        cluster.wait_until_whole()
    assert len(topics.decisions(count=20)) == 20


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_command_starts_whichever_address_is_silent(cluster, topics, tmp_path, position):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = cluster.brokers.split(",")
        addresses[position] = f"127.0.0.1:{silent.getsockname()[1]}"
        topics.send(write_lines(tmp_path / "events.jsonl", events(3)), "--brokers", ",".join(addresses))
    assert len(topics.messages(topics.input)) == 3


@pytest.mark.slow
def test_a_silent_address_alone_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = riparian("watch", "--brokers", address, "--topic", "any", status=2)
    assert f"no Kafka broker answers at {address}" in done.stderr


def test_256_partitions_run_within_1024_descriptors(topics, tmp_path, task_file):
    topics.replicas = 1  # The worker talks only to the leaders, which are still on all three brokers.
    topics.create(topics.input, 256)
    topics.create(topics.output, 3)
    topics.produce(*({"value": b"the card", "partition": number} for number in range(256)))
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]
    worker = topics.start_worker(task_file, "--group-timeout", 10, prefix=limited)
    wait_until(lambda: worker.decided() == 256, 180)
    metrics = worker.metrics()
    print(f"{metrics['process_open_fds']:.0f} descriptors are open")
    assert metrics["process_open_fds"] < metrics["process_max_fds"] / 4 == 256
    assert sorted(decision["source"]["partition"] for decision in topics.finish(worker, 256)) == list(range(256))
