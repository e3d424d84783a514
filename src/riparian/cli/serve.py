"""The `serve` command."""

import dataclasses
import logging

from riparian.cli.options import TaskFile, with_engine_flags, with_http_flags
from riparian.cli.service import MonitorSettings, with_monitor_flags
from riparian.engine.devices.settings import Settings
from riparian.stream_worker.http.settings import HttpSettings

log = logging.getLogger(__name__)

_DEFAULT_PORT = 8080


@with_monitor_flags
@with_engine_flags
@with_http_flags(False, f"The HTTP port. Default: {_DEFAULT_PORT}. 0 takes any free port.")
def serve(
    task_file: TaskFile, *, http_settings: HttpSettings, settings: Settings, monitor_settings: MonitorSettings
) -> None:
    """Answer over HTTP and WebSocket, as decision models' clients expect."""
    # These imports are deferred, so that the program starts faster.
    from riparian.stream_worker.apps.server import HttpService
    from riparian.stream_worker.service.signals import run_cancellably

    if http_settings.port is None:
        http_settings = dataclasses.replace(http_settings, port=_DEFAULT_PORT)
    service = HttpService(task_file, http_settings)
    run_cancellably(service.run(settings, monitor_settings))
    log.info("stopped")
