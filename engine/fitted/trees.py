"""Boosted trees over a task's facts and its model's answers.

Applying them takes comparisons and one sum in a fixed order, so they give the same bits on every machine.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from riparian.engine.scoring.answers import AnswerForm
from riparian.kernels.elementary import softmax
from riparian.schemas.decision import Answer, probabilities_of
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Task

TREE_DEPTH = 3


@dataclass(frozen=True)
class Trees:
    """Boosted trees that answer one question. Each is complete, and its nodes are numbered level by level.

    Their features are the task's facts. With `reads_model`, the model's probability of each option follows those.
    """

    reads_model: bool
    start: NDArray[np.float64]  # each option's logit before any tree
    options: NDArray[np.int64]  # for each tree, the option whose logit it adds to
    features: NDArray[np.int64]  # [trees, branches]
    thresholds: NDArray[np.float64]  # [trees, branches]; a value that is at most this goes left
    missing_left: NDArray[np.bool_]  # [trees, branches]
    leaves: NDArray[np.float64]  # [trees, leaves]


def fact_columns(facts: Sequence[FactValues], names: Sequence[str]) -> NDArray[np.float64]:
    """Returns a row of numbers for each event, in which a null fact is NaN."""
    rows = [[math.nan if (value := own.get(name)) is None else value for name in names] for own in facts]
    return np.array(rows, np.float64).reshape(len(facts), len(names))


def tree_logits(trees: Trees, features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns each option's logit for each row of features: an event's facts, and then the model's probabilities."""
    count, branches = trees.features.shape
    rows = np.arange(len(features))[:, None]
    roots = np.arange(count) * branches
    nodes = np.zeros((len(features), count), np.intp)  # Node n has the children 2n + 1 and 2n + 2.
    for _ in range(TREE_DEPTH):
        at = roots + nodes
        values = features[rows, trees.features.take(at)]
        goes_left = np.where(np.isnan(values), trees.missing_left.take(at), values <= trees.thresholds.take(at))
        nodes = 2 * nodes + 2 - goes_left
    leaves = trees.leaves[np.arange(count), nodes - branches]

    logits = np.tile(trees.start, (len(features), 1))
    for option in np.unique(trees.options):
        # A running sum fixes the order, which numpy's plain sum doesn't guarantee.
        logits[:, option] += np.cumsum(leaves[:, trees.options == option], axis=1)[:, -1]
    return logits


class FactAnswerer:
    """Answers the questions of a task that were fitted with trees."""

    def __init__(self, task: Task, trees: Mapping[str, Trees]) -> None:
        self._questions = list(task.questions)
        self._fact_names = list(task.facts or ())
        self._trees = trees
        self._forms = {name: AnswerForm(task.questions[name]) for name in trees}
        self.needs_model = any(name not in trees or trees[name].reads_model for name in task.questions)

    def answers(
        self, facts: Sequence[FactValues], model_answers: Sequence[dict[str, Answer]]
    ) -> list[dict[str, Answer]]:
        """Returns each event's final answers. The model's answers may be empty if `needs_model` is false."""
        columns = fact_columns(facts, self._fact_names)
        final = [dict(answers) for answers in model_answers]
        for name, trees in self._trees.items():
            features = columns
            if trees.reads_model:
                probabilities = [list(probabilities_of(answers[name]).values()) for answers in model_answers]
                features = np.hstack([columns, probabilities])
            for answers, logits in zip(final, tree_logits(trees, features).tolist(), strict=True):
                answer = self._forms[name].answer(softmax(logits))
                answer.escalated = trees.reads_model and answers[name].escalated
                answers[name] = answer
        return [{name: answers[name] for name in self._questions} for answers in final]
