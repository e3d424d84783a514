"""The real server below its capacity and far above it: what it answers, how fast it refuses, and its memory."""

import argparse
import asyncio
import random
import re
import time
from pathlib import Path

import aiohttp
import numpy as np
import uvloop

from harness import report
from harness.timing import RIPARIAN, metric, running, without_answer_cache
from harness.workloads import SMOLLM, TICKET_QUESTIONS, made_up_tickets, write_task

_SECONDS = 40  # at each load
_AT_A_TIME = 16


@without_answer_cache
def measure(options: argparse.Namespace, scratch: Path) -> str:
    task = write_task(scratch, SMOLLM, "int8", {"questions": TICKET_QUESTIONS})
    tickets = made_up_tickets()
    pick = random.Random(0)
    log = scratch / "serve.log"

    async def call(session: aiohttp.ClientSession, due: float) -> tuple[int, float]:
        await asyncio.sleep(due - time.perf_counter())
        async with session.post("/v1/systemone", json={"state": next(tickets)}) as response:
            await response.read()
        return response.status, 1000 * (time.perf_counter() - due)

    async def load(session: aiohttp.ClientSession, rate: float) -> list[str]:
        began, gaps = time.perf_counter(), [pick.expovariate(rate) for _ in range(round(rate * _SECONDS))]
        results = await asyncio.gather(*(call(session, began + due) for due in np.cumsum(gaps)))
        answered, refused = ([ms for status, ms in results if status == wanted] for wanted in (200, 529))
        assert len(answered) + len(refused) == len(results)
        return [
            f"{len(answered) / (time.perf_counter() - began):.1f}",
            *(f"{ms:,.0f}" for ms in np.percentile(answered, [50, 99])),
            f"{len(refused) / len(results):.0%}",
            f"{np.percentile(refused, 99):.0f}" if refused else "",
            f"{metric(log, 'process_resident_memory_bytes') / 2**20:,.0f}",
        ]

    async def saturated(session: aiohttp.ClientSession, calls: int) -> float:
        """Returns answers a second, while each client makes its next call as soon as the last one ends."""

        async def client() -> None:
            for _ in range(calls):
                assert (await call(session, 0))[0] == 200

        began = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(_AT_A_TIME)))
        return calls * _AT_A_TIME / (time.perf_counter() - began)

    async def measure_rows(url: str) -> list[list[str]]:
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
            await saturated(session, 4)  # to warm up
            capacity = await saturated(session, 16)
            return [[f"{share:.0%}", *await load(session, share * capacity)] for share in (0.5, 3, 3)]

    flags = ["--port", 0, "--metrics-port", 0, "--cache-mb", 16, "--max-requests", _AT_A_TIME]
    with running([*RIPARIAN, "serve", task, *flags], log, "serving at"):
        rows = uvloop.run(measure_rows(re.search(r'serving at ([^"]+)', log.read_text())[1]))
    return report.table(
        ["Load", "Answers a second", "p50 ms", "p99 ms", "Refused", "A refusal's p99 ms", "Memory, MB"], rows
    )
