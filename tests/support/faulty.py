"""The real command with a fault in its engine: `faulty.py slow=SECONDS|crash|raise=MESSAGE ARGUMENTS...`."""

import os
import sys
import time

from riparian.cli.app import main
from riparian.stream_worker.pipeline import retries

kind, _, argument = sys.argv.pop(1).partition("=")
advance = retries.advance


def faulty(cases):
    if kind == "crash" and any(case.evidence.state == "poison" for case in cases):
        os._exit(70)
    if kind == "raise" and cases:
        raise OSError(argument)
    if cases:
        with cases[0].query().scorer.engine._heartbeat.in_use():
            time.sleep(float(argument or 0))
    return advance(cases)


retries.advance = faulty
main()
