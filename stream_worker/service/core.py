"""The parts that every service has, whatever its transports: the engine's thread, the metrics and the probes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from riparian.engine.devices.settings import Settings
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.probes import Monitor
from riparian.stream_worker.service.runner import Runner
from riparian.stream_worker.service.settings import ProbeSettings


class Core(NamedTuple):
    runner: Runner
    metrics: Metrics
    monitor: Monitor


@contextlib.asynccontextmanager
async def running_core(settings: Settings, probe_settings: ProbeSettings) -> AsyncIterator[Core]:
    """Runs the core for as long as the block does. If the engine breaks, the block is cancelled with that error."""
    runner = Runner(settings)
    metrics = Metrics(runner)
    monitor = Monitor(runner, metrics, probe_settings.stuck_seconds)
    try:
        async with (
            monitor.serving(probe_settings.metrics_host, probe_settings.metrics_port),
            asyncio.TaskGroup() as tasks,
        ):
            deciding = tasks.create_task(runner.run())
            yield Core(runner, metrics, monitor)
            deciding.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
