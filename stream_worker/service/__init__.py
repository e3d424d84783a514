"""What a long-running process adds to the pipeline: its threads, signals, routes, reloads, metrics and probes.

Start at `apps/server.py` for `riparian serve`, and at `apps/worker.py` for `riparian worker`.
"""
