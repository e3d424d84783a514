"""The settings that change speed and memory, and never an answer."""

from dataclasses import dataclass

from riparian.schemas.errors import RiparianError

MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to run a model. None of these changes an answer."""

    device: str = "auto"
    isa: str = "auto"
    threads: int | None = None  # default: every core that the process may use
    max_batch_tokens: int = 512
    cache_mb: float = 1024

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu"):
            raise RiparianError(f"device {self.device}: this release has only a CPU back end. Use cpu or auto.")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise RiparianError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads}")
        if self.max_batch_tokens < 1:
            raise RiparianError(f"max_batch_tokens must be at least 1, not {self.max_batch_tokens}")
        if not 0 <= self.cache_mb < float("inf"):
            raise RiparianError(f"cache_mb must be 0 or more, not {self.cache_mb}")
