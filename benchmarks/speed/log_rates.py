"""The rate of the real commands on real logs."""

import argparse
from itertools import cycle
from pathlib import Path
from statistics import median

import uvloop

from harness import datasets, report
from harness.kafka import local_kafka, worker
from harness.timing import run_file
from harness.workloads import MINILM, write_task

_ROUNDS = 3
_KAFKA_EVENTS = 30_000
_ABOUT = {
    "type": "choice",
    "instructions": "What is the log line about?",
    "criteria": {"disk": "disks", "network": "connections", "memory": "memory use", "routine": "routine work"},
}


def measure(options: argparse.Namespace, scratch: Path) -> str:
    lines = [row["line"] for log in datasets.logs(options.data).values() for row in log]
    keys = {"questions": {"about": _ABOUT}, "overflow": "truncate"}
    task = write_task(scratch, MINILM, "int8", keys | {"input": {"format": "text", "mask": "log"}})
    rows = []
    for passes in (1, 10, 100):
        log = scratch / "lines.log"
        log.write_text("".join(f"{line}\n" for line in lines) * passes, encoding="utf-8")
        rates, megabytes = zip(*(run_file(task, log) for _ in range(_ROUNDS)), strict=True)
        rows.append([f"{passes * len(lines):,} from a file", f"{median(rates):,.0f}", f"{max(megabytes):,.0f}"])

    async def through_kafka(brokers: str) -> float:
        async with worker(brokers, task) as client:
            client.states = cycle(lines)
            await client.exchange([0] * len(lines))
            return median([await client.capacity(_KAFKA_EVENTS) for _ in range(_ROUNDS)])

    task = write_task(scratch, MINILM, "int8", keys | {"input": {"mask": "log"}})
    with local_kafka(scratch) as brokers:
        rows.append([f"{_KAFKA_EVENTS:,} known ones through Kafka", f"{uvloop.run(through_kafka(brokers)):,.0f}", ""])
    return report.table(["Lines", "Lines a second", "Peak memory, MB"], rows)
