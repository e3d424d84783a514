"""How long a checkout waits for `POST /v1/events`, with the fraud recipe's fitted task on a real broker."""

import argparse
import asyncio
import json
import random
import re
import subprocess
import time
from pathlib import Path

import aiohttp
import numpy as np
import uvloop

from harness import datasets, report
from harness.kafka import bare_worker, local_kafka
from harness.machine import ROOT
from harness.timing import RIPARIAN

_RATE = 200
_WARM_UP_SECONDS = 15  # The broker's JVM compiles its code meanwhile.
_SECONDS = 30
_RECIPE = ROOT / "examples/fraud"


async def _latencies(url: str, payments: list[dict[str, str]]) -> list[float]:
    """Posts at random moments, without waiting for replies. A latency counts from when its post was due."""
    pick = random.Random(0)
    async with aiohttp.ClientSession() as session:

        async def post(number: int, due: float) -> float:
            payment = payments[number % len(payments)] | {"payment": str(number)}
            async with session.post(f"{url}/v1/events", data=json.dumps(payment)) as reply:
                if reply.status != 200 or (await reply.json())["status"] != "ok":
                    raise SystemExit(await reply.text())
            return time.perf_counter() - due

        await post(-1, 0)
        posts, due = [], time.perf_counter()
        for number in range(_RATE * (_WARM_UP_SECONDS + _SECONDS)):
            due += pick.expovariate(_RATE)
            await asyncio.sleep(due - time.perf_counter())
            posts.append(asyncio.create_task(post(number, due)))
        return (await asyncio.gather(*posts))[_RATE * _WARM_UP_SECONDS :]


def measure(options: argparse.Namespace, scratch: Path) -> str:
    task = scratch / "fitted.toml"
    fit = ["fit", "fraud.toml", "january.csv", "--labels", "january-labels.csv", "-o", task]
    subprocess.run([*RIPARIAN, *fit], cwd=_RECIPE, check=True, capture_output=True)
    payments = datasets.read_csv(_RECIPE / "february.csv")

    async def measure_row(brokers: str) -> list[str]:
        async with bare_worker(brokers, task, "--http-port", 0, "--http-max-requests", 256):
            url = re.search(r"serving at (http://[\d.:]+)", task.with_suffix(".log").read_text())[1]
            latencies = await _latencies(url, payments)
        return [str(_RATE), *(f"{1000 * seconds:,.0f}" for seconds in np.percentile(latencies, [50, 99]))]

    with local_kafka(scratch) as brokers:
        return report.table(["Posts a second", "p50 ms", "p99 ms"], [uvloop.run(measure_row(brokers))])
