"""Keeps a summary of each question's recent answers, and exports it beside the one that its fit kept."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from riparian.engine.fitted.summaries import AnswerTally, Summary
from riparian.schemas.questions import label_names
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

_BLOCK_EVENTS = 200  # Nothing recent is exported before one block is full, since fewer events would be mostly noise.
_BLOCKS = 5


class _RecentAnswers:
    """The answers to one question's last thousand events or so, in blocks of which the oldest is dropped."""

    def __init__(self, names: list[str], fitted: Summary | None) -> None:
        self.names = names
        self.fitted = fitted
        self._full: deque[AnswerTally] = deque(maxlen=_BLOCKS)
        self._open = AnswerTally()

    def add(self, tally: AnswerTally) -> None:
        self._open += tally
        if self._open.events >= _BLOCK_EVENTS:
            self._full.append(self._open)
            self._open = AnswerTally()

    def summary(self) -> Summary | None:
        if not self._full:
            return None
        total = AnswerTally()
        for block in (*self._full, self._open):
            total += block
        return total.summary()


class DriftMetrics:
    """It only watches: nothing here can change a decision."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # A scrape may come on another thread.
        self._tasks: dict[tuple[str, int], tuple[str, dict[str, _RecentAnswers]]] = {}  # with the fingerprint

    def watch(self, loaded_tasks: Iterable[LoadedTask]) -> None:
        """Follows these tasks from now on. One that has changed begins with no recent answers."""
        tasks = {}
        for loaded_task in loaded_tasks:
            task, summaries = loaded_task.task, loaded_task.fitted.summaries
            watched = self._tasks.get((task.name, task.version))
            if watched is None or watched[0] != loaded_task.fingerprint:
                questions = task.questions.items()
                recent = {name: _RecentAnswers(label_names(own), summaries.get(name)) for name, own in questions}
                watched = (loaded_task.fingerprint, recent)
            tasks[task.name, task.version] = watched
        with self._lock:
            self._tasks = tasks

    def add(self, loaded_task: LoadedTask, tallies: Mapping[str, AnswerTally]) -> None:
        with self._lock:
            fingerprint, recent = self._tasks.get((loaded_task.task.name, loaded_task.task.version), ("", {}))
            if fingerprint == loaded_task.fingerprint:
                for question, tally in tallies.items():
                    recent[question].add(tally)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            questions = [
                ([name, str(version), question], own.names, {"recent": own.summary(), "fitted": own.fitted})
                for (name, version), (_, recent) in self._tasks.items()
                for question, own in recent.items()
            ]
        labels = ["task", "version", "question"]
        for kind, events in (("recent", "recent events"), ("fitted", "the events that the fit saw")):
            shares = GaugeMetricFamily(
                f"riparian_{kind}_share", f"Of each likeliest answer, in {events}", labels=[*labels, "option"]
            )
            sureness = GaugeMetricFamily(
                f"riparian_{kind}_sureness", f"The likeliest option's mean probability, in {events}", labels=labels
            )
            for values, names, summaries in questions:
                if (summary := summaries[kind]) is not None:
                    sureness.add_metric(values, summary.sureness)
                    for name in names:
                        shares.add_metric([*values, name], summary.shares.get(name, 0))
            yield shares
            yield sureness
