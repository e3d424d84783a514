"""Boosted trees over a task's facts and its model's answers.

Applying them takes comparisons and one sum in a fixed order, so they give the same bits on every machine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from riparian.engine.scoring.answers import AnswerForm
from riparian.engine.scoring.scorer import Scorer
from riparian.kernels.elementary import softmax
from riparian.kernels.tabular import _native
from riparian.schemas.decision import Answer, none_probability_of, own_probabilities
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Task

TREE_DEPTH = 3  # kernels/tabular/trees.c has the same number.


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
    columns = np.empty((len(facts), len(names)), np.float64)
    _native.fill_fact_columns(list(facts), tuple(names), columns)
    return columns


def tree_logits(trees: Trees, features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns each option's logit for each row of features: an event's facts, and then the model's probabilities."""
    logits = np.empty((len(features), len(trees.start)), np.float64)
    logits[:] = trees.start
    _native.add_tree_logits(
        np.ascontiguousarray(trees.options, np.int64),
        np.ascontiguousarray(trees.features, np.int64),
        np.ascontiguousarray(trees.thresholds, np.float64),
        np.ascontiguousarray(trees.missing_left, np.bool_),
        np.ascontiguousarray(trees.leaves, np.float64),
        np.ascontiguousarray(features, np.float64),
        logits,
        len(features),
    )
    return logits


class FactAnswerer:
    """Answers the questions of a task that were fitted with trees."""

    def __init__(self, task: Task, trees: Mapping[str, Trees], first_scorer: Scorer) -> None:
        """The answers keep the none probabilities of the task's first scorer."""
        self._questions = list(task.questions)
        self._fact_names = list(task.facts or ())
        self._trees = trees
        self._forms = {
            name: AnswerForm(task.questions[name], first_scorer.prompt.none_lowers_confidence) for name in trees
        }
        self.needs_model = any(
            name not in trees or trees[name].reads_model or name in first_scorer.none_checked for name in task.questions
        )

    def answers(
        self, facts: Sequence[FactValues], model_answers: Sequence[dict[str, Answer]]
    ) -> list[dict[str, Answer]]:
        """Returns each event's final answers. The model's answers may be empty if `needs_model` is false."""
        columns = fact_columns(facts, self._fact_names)
        final: list[dict[str, Answer]] = [{} for _ in facts]
        for name in self._questions:
            if name in self._trees:
                answers = self._tree_answers(name, columns, model_answers)
            else:
                answers = [of_model[name] for of_model in model_answers]
            for of_event, answer in zip(final, answers, strict=True):
                of_event[name] = answer
        return final

    def _tree_answers(
        self, name: str, features: NDArray[np.float64], model_answers: Sequence[dict[str, Answer]]
    ) -> list[Answer]:
        trees, form = self._trees[name], self._forms[name]
        if trees.reads_model:
            probabilities = [list(own_probabilities(of_model[name]).values()) for of_model in model_answers]
            features = np.hstack([features, probabilities])
        answers = [
            form.answer(softmax(logits), none_probability_of(of_model[name]) if of_model else None)
            for logits, of_model in zip(tree_logits(trees, features).tolist(), model_answers, strict=True)
        ]
        if trees.reads_model:
            for answer, of_model in zip(answers, model_answers, strict=True):
                answer.escalated = of_model[name].escalated
        return answers
