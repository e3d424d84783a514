"""Counts and logs the keys whose state was dropped while it was still needed."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

log = logging.getLogger(__name__)

StateKind = Literal["window", "history", "triggers"]
LossCause = Literal["max_keys", "edit"]


class Loss(NamedTuple):
    """One key has lost one kind of its state."""

    kind: StateKind
    cause: LossCause


_REASONS = {
    Loss("window", "max_keys"): "a stream has more keys than [window] max_keys",
    Loss("history", "max_keys"): "a stream has more keys than [history] max_keys",
    Loss("triggers", "max_keys"): "more keys than [history] max_keys have a trigger on or a streak",
    Loss("window", "edit"): "the task now has no window, reads another key or state, or can't read the earlier events",
    Loss("history", "edit"): "the task now reads another key",
    Loss("triggers", "edit"): "a trigger that was on now watches another question or option",
}


class Losses:
    """The losses under one task. Each is logged at its 1st, 10th, 100th time and so on."""

    def __init__(self, task_name: str) -> None:
        self._task_name = task_name
        self._counts: Counter[Loss] = Counter()

    def add(self, losses: Iterable[Loss]) -> None:
        for loss in losses:
            self._counts[loss] += 1
            count = self._counts[loss]
            if str(count).rstrip("0") == "1":
                keys = "1 key" if count == 1 else f"{count:,} keys"
                message = "task %s has forgotten the %s of %s so far, because %s"
                log.warning(message, self._task_name, loss.kind, keys, _REASONS[loss])
