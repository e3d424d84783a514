"""Hands events to the tabs of the labelling page, and keeps their labels. Only the event loop calls it."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from riparian.learning.labels.picked_files import AT_RANDOM
from riparian.learning.picking.choice import RANDOM_SHARE, Pick
from riparian.learning.picking.label_log import LabelLog
from riparian.learning.picking.picker import Picker
from riparian.learning.picking.refitting import Refitter, Round
from riparian.schemas.questions import label_names
from riparian.stream_worker.events.images import thumbnail
from riparian.stream_worker.service.loading import load_in_background

log = logging.getLogger(__name__)

_LABELS_PER_FIT = 10
_FEWEST_QUEUED = 30
_MOST_TABS = 32
_FRAME_SIDE = 640
_LONGEST_SHOWN_TEXT = 20_000


class Conflict(Exception):
    """A tab has asked for what can't be done any more. The message is for the person at it."""


class Desk:
    def __init__(self, picker: Picker, refitter: Refitter, labels: LabelLog, is_all_random: bool) -> None:
        self._picker = picker
        self._refitter = refitter
        self._log = labels
        self._random_share = 1 if is_all_random else RANDOM_SHARE
        self._rows = {event_id: row for row, event_id in enumerate(picker.ids)}
        self._labelled = {self._rows[entry.id] for entry in labels.entries if entry.id in self._rows}
        self._skipped: set[int] = set()
        self._shown: dict[str, Pick] = {}  # by tab, the one that was heard from longest ago first
        order = np.random.default_rng(len(labels.entries)).permutation(len(picker.ids)).tolist()
        self._drawn = deque(Pick(row, AT_RANDOM) for row in order if not picker.was_fitted_on(row))
        self._round = refitter.next_round(labels.entries, left_out=(), may_fit=False)
        self._queue = deque(self._round.picks)
        self._fitted_labels = 0  # the number of labels that the latest round began with
        self._wants_round = asyncio.Event()
        self._is_fitting = False
        self._note_change()

    async def keep_fitting(self) -> None:
        while True:
            await self._wants_round.wait()
            self._wants_round.clear()
            entries, left_out = list(self._log.entries), {*self._skipped, *(pick.row for pick in self._shown.values())}
            self._fitted_labels = len(entries)
            self._is_fitting = True
            try:
                self._round = await load_in_background(lambda: self._refitter.next_round(entries, left_out))  # noqa: B023
                self._queue = deque(self._round.picks)
            except Exception as error:  # Labelling goes on, with the picks that are left and with random ones.
                log.error("a fit failed with %s", type(error).__name__)
                self._round = Round([], {}, f"it failed with {type(error).__name__}")
            self._is_fitting = False

    def view(self, tab: str) -> dict[str, Any]:
        """Returns all that a tab shows. Its event stays the same until it is labelled or skipped."""
        pick = self._shown.pop(tab, None)
        if pick is None or pick.row in self._labelled:
            pick = self._next_pick()
        if pick is not None:
            self._shown[tab] = pick
        if len(self._shown) > _MOST_TABS:
            del self._shown[next(iter(self._shown))]
        counts = Counter(pair for entry in self._log.entries for pair in entry.labels.items())
        return {
            "task": self._picker.task.name,
            "file": self._log.path,
            "labelled": len(self._log.entries),
            "is_fitting": self._is_fitting,
            "fault": self._round.fault,
            "event": None if pick is None else self._event_view(pick),
            "questions": [self._question_view(name, pick, counts) for name in self._picker.task.questions],
        }

    def label(self, pick: Pick, event_id: str, labels: Mapping[str, str]) -> None:
        """The tab names the pick, since it may have got that from a server that has been stopped since."""
        self._check_known(pick, event_id)
        if pick.row in self._labelled:
            raise Conflict("That event was labelled in another tab, whose label stays.")
        self._log.add(self._picker.pool.candidates[pick.row], labels, pick.reason)
        self._labelled.add(pick.row)
        self._note_change()

    def skip(self, tab: str, pick: Pick, event_id: str) -> None:
        self._check_known(pick, event_id)
        self._skipped.add(pick.row)
        self._shown.pop(tab, None)
        self._note_change()

    def undo(self, tab: str, pick: Pick, event_id: str, was_labelled: bool) -> None:
        """Takes back a tab's label or skip, and shows it that event again."""
        self._check_known(pick, event_id)
        if was_labelled:
            self._log.remove(event_id)
            self._labelled.discard(pick.row)
        self._skipped.discard(pick.row)
        if (replaced := self._shown.get(tab)) is not None:
            (self._drawn if replaced.reason == AT_RANDOM else self._queue).appendleft(replaced)
        self._shown[tab] = pick

    def _check_known(self, pick: Pick, event_id: str) -> None:
        if self._picker.ids[pick.row : pick.row + 1] != [event_id]:
            raise Conflict("That event is not in the input that is being labelled now.")

    def _note_change(self) -> None:
        has_new_labels = len(self._log.entries) >= self._fitted_labels + _LABELS_PER_FIT
        if has_new_labels or (len(self._queue) < min(_FEWEST_QUEUED, len(self._round.picks)) and not self._is_fitting):
            self._wants_round.set()

    def _next_pick(self) -> Pick | None:
        """The random draws are taken as they come, whatever else was picked, so that they stay a fair sample."""
        done = len(self._log.entries) + len(self._skipped) + len(self._shown)
        is_random = int((done + 1) * self._random_share) > int(done * self._random_share)
        busy = {pick.row for pick in self._shown.values()}
        for queue in (self._drawn,) if is_random else (self._queue, self._drawn):
            while queue:
                pick = queue.popleft()
                if not (pick.row in self._labelled or pick.row in self._skipped or pick.row in busy):
                    return pick
        return None

    def _event_view(self, pick: Pick) -> dict[str, Any]:
        example, event, _, earlier = self._picker.pool.candidates[pick.row]
        state = event.state[:_LONGEST_SHOWN_TEXT] if isinstance(event.state, str) else event.state
        return {
            "row": pick.row,
            "id": self._picker.ids[pick.row],
            "reason": pick.reason,
            "key": event.key,
            "text": state if isinstance(state, str) else None,
            "fields": _fields_of(state),
            "frame": None if event.image is None else thumbnail(event.image, _FRAME_SIDE, self._picker.task.input.crop),
            "facts": list((example.facts or {}).items()),
            "earlier": earlier,
        }

    def _question_view(self, name: str, pick: Pick | None, counts: Counter[tuple[str, int]]) -> dict[str, Any]:
        question, opinion = self._picker.task.questions[name], self._picker.opinions.get(name)
        names = label_names(question)
        accuracy = self._round.accuracies.get(name)
        likeliest = [] if opinion is None or pick is None else np.argsort(-opinion.probabilities[pick.row]).tolist()
        return {
            "name": name,
            "instructions": question.instructions,
            "options": [
                {"name": option, "about": question.options.get(option), "count": counts[name, index]}
                for index, option in enumerate(names)
            ],
            "has_none": len(names) > len(question.options),
            "likeliest": likeliest,
            "accuracy": None if accuracy is None else accuracy._asdict(),
        }


def _fields_of(state: object) -> list[tuple[str, object]]:
    if isinstance(state, dict):
        return list(state.items())
    return [] if isinstance(state, str | None) else [("", state)]
