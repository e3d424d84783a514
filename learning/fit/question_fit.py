"""Holds what fitting found for one question."""

from dataclasses import dataclass, field

import numpy as np

from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import QuestionLabels
from riparian.learning.fit.methods.blend import BlendFit
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.selection import ReadoutSelection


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

    def tested(self, candidate: Candidate | None = None) -> tuple[Reals, Indexes]:
        """Returns a candidate's probabilities for the tested examples, and their labels. The default is the winner."""
        tried = (candidate or self.chosen_trees or self.models).on(self.labels.tested)
        return tried.held_out, np.asarray(self.labels.truth[tried.rows])

    def tested_streams(self) -> Indexes | None:
        """Returns a number for the key of each example that `tested` returns, if they are in a stream's order."""
        rows = (self.chosen_trees or self.models).on(self.labels.tested).rows
        return None if self.labels.streams is None else self.labels.streams[rows]
