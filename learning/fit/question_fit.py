"""Holds what fitting found for one question."""

from dataclasses import dataclass, field

import numpy as np

from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Labels
from riparian.learning.fit.methods.blend import Combination
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.selection import Trial


@dataclass
class Outcome:
    labels: Labels
    options: list[str]
    trials: list[Trial]  # one for each model that answers it
    combination: Combination | None = None  # None unless the question escalates
    below: float = 0.0  # the probability under which it does
    trees: list[Candidate] = field(default_factory=list)  # those that were tried, if the task has facts
    chosen_trees: Candidate | None = None
    corrected: int = 0  # the different events whose label a newer one replaced

    @property
    def unseen(self) -> list[str]:
        """The options without a label."""
        return [name for option, name in enumerate(self.options) if option not in self.labels.truth]

    @property
    def models(self) -> Candidate:
        """What the task's model answers, or its two together, before any trees."""
        if self.combination is None:
            return self.trials[0].chosen
        name = f"both, escalating under {self.below:.4g}"
        return Candidate(name, None, self.combination.rows, self.combination.final(self.below))

    def tested(self, candidate: Candidate | None = None) -> tuple[Reals, Indexes]:
        """Returns a candidate's probabilities for the tested examples, and their labels. The default is the task's."""
        tried = (candidate or self.chosen_trees or self.models).on(self.labels.tested)
        return tried.held_out, np.asarray(self.labels.truth[tried.rows])

    def tested_streams(self) -> Indexes | None:
        """Returns a number for the key of each example that `tested` returns, if they are in a stream's order."""
        rows = (self.chosen_trees or self.models).on(self.labels.tested).rows
        return None if self.labels.streams is None else self.labels.streams[rows]
