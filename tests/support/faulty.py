"""The real command with a fault in its engine: `faulty.py slow=SECONDS|crash|raise=MESSAGE ARGUMENTS...`."""

import os
import sys
import time

from riparian.cli.app import main
from riparian.stream_worker.pipeline import pipeline

kind, _, argument = sys.argv.pop(1).partition("=")
ask_model = pipeline.ask_model


def faulty(jobs):
    if kind == "crash" and any(job.event.state == "poison" for job in jobs):
        os._exit(70)
    if kind == "raise" and jobs:
        raise OSError(argument)
    if jobs:
        with jobs[0].query().scorer.engine._heartbeat.in_use():
            time.sleep(float(argument or 0))
    return ask_model(jobs)


pipeline.ask_model = faulty
main()
