"""Makes up ten minutes of three containers' logs, in the form in which Fluent Bit sends them.

`orders` loses its database for over two minutes, and `uploads` fills its disk. `accounts` has two harmless time-outs,
and a crash.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path

START = 1_767_603_600
SECONDS = 600


def lines_of(container: str, pick: random.Random) -> Iterator[tuple[float, str]]:
    for second in range(0, SECONDS, 10):
        routine = [f"request {pick.getrandbits(32):08x} completed status=200 in {pick.randint(5, 90)} ms"]
        yield second + pick.random(), pick.choice([*routine, "health check passed"])
    if container == "orders":
        for second in range(122, 269):
            address = f"10.0.3.{pick.randint(10, 20)}:5432"
            faults = [f"dial tcp {address}: connection refused", f"connection to {address} timed out after 3 s"]
            yield second + pick.random(), pick.choice(faults)
    if container == "uploads":
        for second in range(301, 361, 3):
            yield second + pick.random(), f"write /data/part-{pick.randrange(10_000):04}: no space left on device"
    if container == "accounts":
        for second in (65, 455):
            yield second, "connection to 10.0.8.2:6379 timed out, retrying"
        yield 520, "panic: runtime error: invalid memory address or nil pointer dereference"


if __name__ == "__main__":
    pick = random.Random(0)
    containers = ("orders", "uploads", "accounts")
    lines = sorted((second, name, text) for name in containers for second, text in lines_of(name, pick))
    with Path(__file__).with_name("containers.jsonl").open("w") as file:
        for second, name, text in lines:
            record = {"@timestamp": round(START + second, 3), "log": text, "kubernetes": {"container_name": name}}
            print(json.dumps(record), file=file)
