"""Runs a new fit on the events that its read-outs didn't learn from, and sums up its answers for telling drift."""

import math
from collections import Counter
from collections.abc import Sequence

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.fitted.summaries import AnswerTally, Summary
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.inference import judge
from riparian.learning.labels.examples import Example, Examples
from riparian.learning.labels.reservoir import sample_weights


def _other_labelled(fit: QuestionFit, examples: Examples) -> list[Example]:
    """Returns the copies of a question's examples, and the examples that have labels only for other questions."""
    own = {*fit.labels.rows, *fit.labels.off_topic.rows}
    return [example for row, example in enumerate(examples.labelled) if row not in own]


def summary_of(question: str, fit: QuestionFit, examples: Examples, cascade: Cascade | None, most: int) -> Summary:
    """Sums up the answers to all the events of the inputs, so that it holds for a stream like them.

    The question's examples count with their held-out answers. Of each other kind of event, at most `most` are judged.
    There is no cascade if there are no such events.
    """
    held_out = fit.published(only_tested=False).probabilities
    weight = round(len(fit.labels.rows) / len(fit.winner.rows))  # The winner may have been tried on a sample.
    tally = AnswerTally(Counter(), weight * float(held_out[:, : len(fit.options)].max(1).sum()))
    for answer in held_out.argmax(1):
        tally.weights[fit.label_names[answer]] += weight

    if cascade is not None:
        others = _other_labelled(fit, examples)
        _add_sample(tally, question, cascade, _spread(others, most), len(others))
        _add_sample(tally, question, cascade, _spread(examples.sample, most), examples.unlabelled)
    return tally.summary()


def _spread(examples: Sequence[Example], most: int) -> Sequence[Example]:
    return examples[:: max(1, math.ceil(len(examples) / most))]


def _add_sample(tally: AnswerTally, question: str, cascade: Cascade, sample: Sequence[Example], events: int) -> None:
    judgements = judge(cascade, sample).judgements
    for judgement, weight in zip(judgements, sample_weights(len(judgements), events), strict=True):
        tally.add(judgement.final[question], weight)
