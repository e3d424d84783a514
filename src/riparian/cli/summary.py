"""Progress and totals, on standard error."""

import sys
import time

from riparian.schemas.decision import Decision


class Summary:
    def __init__(self, shows_progress: bool) -> None:
        self._shows_progress = shows_progress and sys.stderr.isatty()
        self._began = self._shown = time.perf_counter()
        self._events = self._input = self._computed = self._encoded = 0
        self.errors = 0

    def add(self, decision: Decision) -> None:
        self._events += 1
        self.errors += decision.status == "error"
        self._input += decision.usage.input_tokens
        self._computed += decision.usage.computed_tokens
        self._encoded += decision.usage.encoded_frames
        if self._shows_progress and time.perf_counter() - self._shown > 0.25:
            self._shown = time.perf_counter()
            print(f"\r\x1b[K{self._events:,} events", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        seconds = time.perf_counter() - self._began
        line = f"{self._events:,} event{'s' * (self._events != 1)}, {self.errors:,} failed, in {seconds:.1f} s"
        if self._input:
            line += f" ({self._events / seconds:,.1f} a second); computed {self._computed:,} of {self._input:,} tokens"
        if self._encoded:
            line += f", and encoded {self._encoded:,} frame{'s' * (self._encoded != 1)}"
        print("\r\x1b[K" * self._shows_progress + line, file=sys.stderr)
