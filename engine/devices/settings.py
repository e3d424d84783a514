"""The settings for speed and memory. On a given device, none of them changes an answer."""

from dataclasses import dataclass

from riparian.schemas.errors import RiparianError

MAX_THREADS = 1024
DEVICES = ("auto", "cpu", "cuda", "triton-interpreter")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Says how to run a model. Only `device` can change an answer, and then the fingerprint changes too."""

    device: str = "auto"
    isa: str = "auto"
    threads: int | None = None  # The default is every core that the process may use.
    max_batch_tokens: int = 512
    cache_mb: float | None = None  # The default is 1024 on a CPU, and what is free on a GPU.
    result_seconds: float = 600
    tensor_parallel: int = 1

    @property
    def remembers_answers(self) -> bool:
        return self.cache_mb != 0 and self.result_seconds > 0

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise RiparianError(f"device {self.device}: use one of {', '.join(DEVICES)}")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise RiparianError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads}")
        if self.max_batch_tokens < 1:
            raise RiparianError(f"max_batch_tokens must be at least 1, not {self.max_batch_tokens}")
        if self.cache_mb is not None and not 0 <= self.cache_mb < float("inf"):
            raise RiparianError(f"cache_mb must be 0 or more, not {self.cache_mb}")
        if not self.result_seconds >= 0:
            raise RiparianError(f"result_seconds must be 0 or more, not {self.result_seconds}")
        if self.tensor_parallel < 1:
            raise RiparianError(f"tensor_parallel must be at least 1, not {self.tensor_parallel}")
