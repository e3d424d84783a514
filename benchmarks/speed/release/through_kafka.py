"""The rows that `riparian worker` measures, exactly once, on one partition.

Each side has a worker and topics of its own, on one broker. A worker idles while the other has its turn.
"""

import contextlib
import random
from collections.abc import AsyncIterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import uvloop

from harness import datasets
from harness.kafka import Client, local_kafka, worker
from harness.workloads import INTENT, MASKED_LOGS, MINILM, write_task
from speed.release.comparison import RELEASE, Comparison, Figures, Row, row

_LOAD_SECONDS = 6  # for each side in each round


@contextlib.asynccontextmanager
async def _workers(
    comparison: Comparison, keys: dict[str, Any], states: Sequence[str], *flags: object
) -> AsyncIterator[dict[str, Client]]:
    """Yields a client of each side's worker. Both clients send the same states in the same order."""
    async with contextlib.AsyncExitStack() as stack:
        brokers = stack.enter_context(local_kafka(comparison.scratch))
        clients = {}
        for side, command in comparison.commands.items():
            task = write_task(comparison.scratch / side, MINILM, "int8", keys)
            clients[side] = await stack.enter_async_context(worker(brokers, task, *flags, riparian=command))
            clients[side].states = cycle(states)
        yield clients


def known_lines(comparison: Comparison) -> list[Row]:
    lines = datasets.log_lines(comparison.data)[: comparison.scaled(datasets.LOG_LINES)]
    count = 5 * len(lines)

    async def measure() -> Figures:
        async with _workers(comparison, MASKED_LOGS, lines) as clients:
            for client in clients.values():
                await client.backlog_rate(len(lines))  # After this pass, the worker knows every line.
            rates: Figures = {side: [] for side in clients}
            for _ in range(comparison.rounds):
                for side, client in clients.items():
                    rates[side].append(await client.backlog_rate(count))
            return rates

    return [row(f"{count:,} known log lines through Kafka, a second", uvloop.run(measure()), "At least 3")]


def latency(comparison: Comparison) -> list[Row]:
    """Both sides get the same random arrivals, at half of the release's capacity."""
    tickets = datasets.shuffled_tickets(comparison.data)
    pick = random.Random(0)

    async def measure() -> tuple[float, Figures]:
        # The tickets come round again, and must not be answered from memory then.
        async with _workers(comparison, {"questions": {"intent": INTENT}}, tickets, "--result-seconds", 0) as clients:
            capacities = {}
            for side, client in clients.items():
                await client.exchange([0.002] * comparison.scaled(1000))  # The worker and the broker warm up.
                capacities[side] = await client.backlog_rate(comparison.scaled(3000))
            rate = capacities[RELEASE] / 2
            milliseconds: Figures = {side: [] for side in clients}
            for _ in range(comparison.rounds):
                delays = [pick.expovariate(rate) for _ in range(comparison.scaled(round(rate * _LOAD_SECONDS)))]
                for side, client in clients.items():
                    due, arrived = await client.exchange(delays)
                    milliseconds[side].extend(1000 * (arrived - due))
            return rate, milliseconds

    rate, milliseconds = uvloop.run(measure())
    return [
        row(
            f"Kafka's p{percent} on MiniLM at {rate:,.0f} tickets a second, ms",
            {side: [float(np.percentile(own, percent))] for side, own in milliseconds.items()},
            "At most 0.5",
        )
        for percent in (50, 99)
    ]
