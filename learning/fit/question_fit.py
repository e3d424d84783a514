"""Holds what fitting found for one question."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from riparian.learning import statistics
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import QuestionLabels
from riparian.learning.fit.methods.blend import BlendFit
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.methods.none_check import NoneFit
from riparian.learning.fit.selection import ReadoutSelection
from riparian.schemas.questions import NONE


class Published(NamedTuple):
    """Held-out answers as the task would publish them, off-topic events included, in the order of their stream."""

    probabilities: Reals  # The last column is that of (none), and is zero without a check.
    truth: Indexes
    streams: Indexes | None  # a number for each event's key, if they are a stream

    @property
    def options(self) -> int:
        return int(self.probabilities.shape[1]) - 1

    @property
    def acted_on(self) -> Reals:
        return statistics.acted_on(self.probabilities, self.options)


class HeldOutNone(NamedTuple):
    """The none probability of each example that has an option, and of each that is labelled (none)."""

    real: Reals
    off_topic: Reals


@dataclass
class QuestionFit:
    """All the candidates that were tried for one question, and those that won."""

    labels: QuestionLabels
    options: list[str]
    selections: list[ReadoutSelection]  # one for each model that answers it
    blend_fit: BlendFit | None = None  # None unless the question escalates
    below: float = 0.0  # the probability under which it escalates
    trees: list[Candidate] = field(default_factory=list)  # the candidates with trees, if the task has facts
    chosen_trees: Candidate | None = None
    corrected: int = 0  # the different events whose label a newer one replaced
    none: HeldOutNone | None = None  # None unless the task will have a none check
    off_topic_answers: Reals | None = None  # the options' probabilities for the examples that are labelled (none)

    @property
    def unseen(self) -> list[str]:
        """The options without a label."""
        return [name for option, name in enumerate(self.options) if option not in self.labels.truth]

    @property
    def models(self) -> Candidate:
        """The held-out answers of the task's model, or of its two models together, before any trees."""
        if self.blend_fit is None:
            return self.selections[0].chosen
        name = f"both, escalating under {self.below:.4g}"
        return Candidate(name, None, self.blend_fit.rows, self.blend_fit.final(self.below))

    @property
    def winner(self) -> Candidate:
        return self.chosen_trees or self.models

    @property
    def none_fit(self) -> NoneFit | None:
        return self.selections[0].none_fit

    @property
    def label_names(self) -> list[str]:
        return [*self.options, NONE]

    def tested(self, candidate: Candidate | None = None) -> tuple[Reals, Indexes]:
        """Returns a candidate's probabilities for the tested examples, and their labels. The default is the winner."""
        tried = (candidate or self.winner).on(self.labels.tested)
        return tried.held_out, np.asarray(self.labels.truth[tried.rows])

    def published(self, only_tested: bool = True) -> Published:
        labels, off_topic = self.labels, self.labels.off_topic
        wanted = labels.tested if only_tested else labels.fair
        winner = self.winner.on(wanted)
        real_none, off_none = self.none or (np.zeros(len(labels.rows)), np.zeros(len(off_topic.rows)))
        probabilities = statistics.with_none(winner.held_out, real_none[winner.rows])
        truth = labels.truth[winner.rows]
        streams = None if labels.streams is None else labels.streams[winner.rows]
        if self.off_topic_answers is None:
            return Published(probabilities, truth, streams)

        # The off-topic examples keep their share: those of a stream's untested start are left out, and they are
        # thinned as much as the others if the winner was tried on a sample.
        positions = np.array(off_topic.positions)
        start = wanted[0] if labels.method == "forward" and len(wanted) else 0
        thinning = (len(labels.rows) - start) // np.count_nonzero(self.winner.rows >= start)
        kept = np.flatnonzero((positions >= start) & off_topic.is_fair)[::thinning]
        before = np.searchsorted(winner.rows, positions[kept])
        return Published(
            np.insert(probabilities, before, statistics.with_none(self.off_topic_answers, off_none)[kept], axis=0),
            np.insert(truth, before, len(self.options)),
            None if streams is None else np.insert(streams, before, np.array(off_topic.streams)[kept]),
        )
