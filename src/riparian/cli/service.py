"""The flags and the event loop that the long-running commands share."""

import logging
import sys
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import typer

from riparian.cli import logs
from riparian.cli.options import with_flags
from riparian.schemas.errors import RiparianError
from riparian.stream_worker.service.settings import ProbeSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MonitorSettings(ProbeSettings):
    """Adds the log format, which takes effect at once so that errors in other flags already have it."""

    log_format: str = "auto"

    def __post_init__(self) -> None:
        if self.log_format not in ("auto", "json", "text"):
            raise RiparianError(f"--log-format {self.log_format}: use auto, json or text")
        super().__post_init__()
        logs.use_json(self.log_format == "json" or (self.log_format == "auto" and not sys.stderr.isatty()))


with_monitor_flags = with_flags(
    "monitor_settings",
    MonitorSettings,
    metrics_port=("N", "The port of /metrics, /healthz and /readyz. Default: 9464. 0 takes any free port."),
    metrics_host=("HOST", "The host of /metrics, /healthz and /readyz."),
    stuck_seconds=("N", "/healthz fails when the engine has finished no step for this long."),
    log_format=("auto|json|text", "auto: text on a terminal, else JSON."),
)


def run_until_signal(main: Coroutine[Any, Any, object]) -> bool:
    """Returns whether a coroutine ran to its end before SIGTERM or Ctrl-C. A failure of Kafka exits with status 1."""
    # These imports are deferred, so that the program starts faster.
    from aiokafka.errors import KafkaError

    from riparian.stream_worker.kafka.failures import describe
    from riparian.stream_worker.service.signals import run_cancellably

    try:
        return run_cancellably(main)
    except (KafkaError, TimeoutError) as error:
        log.error("%s", describe(error))
        raise typer.Exit(1) from None
