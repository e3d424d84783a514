"""Says what it takes for a student to agree with its teacher, and how far a student's answer is from another one."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riparian.schemas.decision import Answer, likeliest, trigger_probability
from riparian.schemas.questions import Question, label_names
from riparian.schemas.task import Task


class TriggerCut(NamedTuple):
    """A probability at which a trigger fires or clears."""

    question: str
    option: str
    probability: float


def trigger_cuts(task: Task) -> list[TriggerCut]:
    return [
        TriggerCut(trigger.watched, trigger.watched_option, probability)
        for trigger in task.question_triggers.values()
        for probability in (trigger.above, trigger.clear_below)
        if probability is not None
    ]


def effect(answers: Mapping[str, Answer], cuts: Sequence[TriggerCut]) -> Hashable:
    """Two sets of answers agree if they have the same likeliest options and actions, and move the same triggers."""
    sides = [trigger_probability(answers[name], option) > cut for name, option, cut in cuts if name in answers]
    return (*((likeliest(answers[name])[0], answers[name].action) for name in sorted(answers)), *sides)


def margins(
    name: str, question: Question, own: NDArray[np.float64], none: NDArray[np.float64], cuts: Sequence[TriggerCut]
) -> NDArray[np.float64]:
    """Returns, from 0 to 1, how far each answer is from having another effect. `own` has the options' probabilities."""
    options = own * (1 - none[:, None])
    probabilities = np.column_stack([options, none])
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    distances = [first - second]
    if question.actions is not None:
        distances += [_distance(options.max(axis=1), cut) for cut in (question.actions.act, question.actions.review)]
    for cut in cuts:
        if cut.question == name:
            distances.append(_distance(probabilities[:, label_names(question).index(cut.option)], cut.probability))
    return np.asarray(np.min(distances, axis=0))


def _distance(probabilities: NDArray[np.float64], cut: float) -> NDArray[np.float64]:
    """Returns each probability's distance from the cut, as a share of the way from there to 0 or to 1."""
    if not 0 < cut < 1:
        return np.ones_like(probabilities)
    return np.maximum((probabilities - cut) / (1 - cut), (cut - probabilities) / cut)
