"""Shows a run's progress and its totals on standard error."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from riparian.cli.display import printable
from riparian.schemas.counts import counted
from riparian.schemas.decision import is_turned_away

if TYPE_CHECKING:
    from riparian.stream_worker.pipeline.job import Job

_CLEAR_LINE = "\r\x1b[K"
_PROGRESS_SECONDS = 0.25


class Summary:
    def __init__(self, shows_progress: bool, counts_escalations: bool) -> None:
        self._counts_escalations = counts_escalations
        self._shows_progress = shows_progress and sys.stderr.isatty()
        self._began = time.perf_counter()
        self._last_shown = self._began
        self._events = 0
        self._escalated = 0
        self._turned_away = 0
        self._by_student: int | None = None
        self._input_tokens = 0
        self._computed_tokens = 0
        self._encoded_frames = 0
        self._trigger_changes = Counter[tuple[str, str]]()
        self._unreadable_facts = Counter[str]()
        self._short_facts = Counter[str]()
        self._forgotten = Counter[str]()
        self._skipped = Counter[str]()
        self.errors = 0

    def add(self, job: "Job", rows: Sequence[int]) -> None:
        """Counts these rows of a batch."""
        batch = job.batch
        decisions = [job.decisions[row] for row in rows]
        self._events += len(decisions)
        self._input_tokens += sum([decision.usage.input_tokens for decision in decisions])
        self._forgotten.update(loss.kind for loss in batch.losses)
        for row in rows if batch.facts else ():
            if (facts := batch.facts.get(row)) is not None and (facts.unreadable or facts.cut_short):
                self._unreadable_facts.update(facts.unreadable)
                self._short_facts.update(facts.cut_short)
        for decision in decisions:
            if decision.reason is not None:
                self._skipped[decision.reason] += 1
            if decision.error is not None:
                self.errors += 1
            if self._counts_escalations and any(answer.escalated for answer in (decision.answers or {}).values()):
                self._escalated += 1
            if decision.triggers is not None:
                self._trigger_changes.update(decision.triggers.items())
        if job.loaded_task.checks_none:
            self._turned_away += sum([any(map(is_turned_away, job.answered[row].answers.values())) for row in rows])
        has_student = job.loaded_task.cascade.student is not None
        if has_student:
            self._by_student = (self._by_student or 0) + sum([job.answered[row].by_student for row in rows])
        if job.needed_model or has_student:
            self._computed_tokens += sum(decision.usage.computed_tokens for decision in decisions)
            self._encoded_frames += sum(decision.usage.encoded_frames for decision in decisions)
        if self._shows_progress and time.perf_counter() - self._last_shown > _PROGRESS_SECONDS:
            self._last_shown = time.perf_counter()
            print(f"{_CLEAR_LINE}{self._events:,} events", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        seconds = time.perf_counter() - self._began
        line = f"{counted(self._events, 'event')}, {self.errors:,} failed, in {seconds:.1f} s"
        if self._events > self.errors:
            line += f" ({self._events / seconds:,.1f} a second)"
        if self._by_student is not None:
            line += f"; the student answered {self._by_student:,}"
        if self._counts_escalations:
            line += f"; {self._escalated:,} escalated"
        if self._turned_away:
            line += f"; {self._turned_away:,} fit no option"
        if self._input_tokens:
            line += f"; computed {self._computed_tokens:,} of {self._input_tokens:,} tokens"
        if self._encoded_frames:
            line += f", and encoded {counted(self._encoded_frames, 'frame')}"
        for reason, count in self._skipped.items():
            line += f"; skipped {counted(count, 'duplicate' if reason == 'duplicate' else f'{reason} event')}"
        for kind, count in self._forgotten.items():
            line += f"; forgot the {kind} of {counted(count, 'key')}"
        for fact, count in self._short_facts.items():
            line += f"; the fact {printable(fact)} was cut short {counted(count, 'time')}"
        for fact, count in self._unreadable_facts.items():
            line += f"; {counted(count, 'event')} lacked what the fact {printable(fact)} needs"
        for (trigger, change), count in self._trigger_changes.items():
            line += f"; {printable(trigger)} {change} {counted(count, 'time')}"
        if self._shows_progress:
            line = _CLEAR_LINE + line
        print(line, file=sys.stderr)
