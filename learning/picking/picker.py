"""Holds a task's pool of events, and picks from it with the newest fit."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.loading import load_cascade
from riparian.engine.cascade.task_files import Learnt, TaskFiles
from riparian.engine.fitted.fitted_file import read_fitted
from riparian.engine.runtime.pool import EnginePool
from riparian.learning.labels.label_file import joining_id
from riparian.learning.picking.choice import RANDOM_SHARE, Pick, choose
from riparian.learning.picking.pool import MOST_TEXTS, Opinion, opinions_of, read_pool
from riparian.schemas.task import Task
from riparian.stream_worker.events.record import Record

LabelsById = Mapping[str, Mapping[str, int]]  # the right option's index, by id and then by question


class Picker:
    def __init__(
        self, task: Task, engines: EnginePool, name: str, records: Iterable[Record], most_texts: int = MOST_TEXTS
    ) -> None:
        """Loads the task's model, and encodes the events. The task needn't be able to answer its questions yet."""
        self._engines = engines
        self.task = task
        self._load(task, read_fitted(task))
        self.pool = read_pool(self._cascade, name, records, most_texts)
        digests = np.array([candidate.example.digest for candidate in self.pool.candidates], np.uint64)
        self.fitted_on = len(self._fitted.seen)
        self._seen_rows = set(np.flatnonzero(np.isin(digests, self._fitted.seen)).tolist())
        self.ids = [joining_id(candidate.event.id) for candidate in self.pool.candidates]
        self.opinions: dict[str, Opinion] = {}

    def _load(self, task: Task, fitted: bytes | None) -> None:
        files = TaskFiles.open(replace(task.for_answers(), student=None), Learnt(fitted))
        self._fitted = files.fit()
        self._cascade: Cascade = load_cascade(files.task, files.models, self._fitted, self._engines)

    def was_fitted_on(self, row: int) -> bool:
        """Returns whether the task's own fit has learnt from this event."""
        return row in self._seen_rows

    def judge(self) -> None:
        """Takes the opinions of the task's own fit, if it has one."""
        questions = [name for name in self.task.questions if name in {*self._fitted.questions, *self._fitted.examples}]
        self.opinions = opinions_of(self._cascade, self.pool, questions) if questions else {}

    def judge_with(self, task: Task, fitted: bytes) -> None:
        self._load(task, fitted)
        self.judge()

    def pick(
        self,
        count: int,
        labels: LabelsById,
        left_out: Collection[int] = (),
        random_share: float = RANDOM_SHARE,
        seed: int = 0,
    ) -> list[Pick]:
        """It leaves out the events that have labels, those that the task was fitted on, and the rows of `left_out`."""
        labelled = {row for row, event_id in enumerate(self.ids) if event_id in labels}
        counts = Counter(pair for own in labels.values() for pair in own.items())
        return choose(
            self.pool, count, {*labelled, *self._seen_rows, *left_out}, self.opinions, counts, random_share, seed
        )
