"""Turns any scorer's scores into answers. The prior, the fitted scale and bias, and actions are applied here alone."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import repeat
from math import fsum

import numpy as np
from numpy.typing import NDArray

from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.scorer import Query, Scored, Scorer, Scores
from riparian.kernels.elementary import softmax
from riparian.schemas.decision import Action, Answer, ChoiceAnswer, NoulAnswer, ScoreAnswer
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Actions, Choice, Noul, Question

_EMPTY_STATES = ("N/A", "(none)", "...")  # The content-free prior is measured on these.


class Answerer:
    """Answers one task's questions from its scorer's scores."""

    def __init__(self, scorer: Scorer, readouts: Mapping[str, Readout]) -> None:
        self._scorer = scorer
        prompt = scorer.prompt
        self._forms = {
            name: AnswerForm(question, prompt.none_lowers_confidence)
            for name, question in prompt.task.questions.items()
        }
        self._fits = {name: (readout.scale, readout.bias.tolist()) for name, readout in readouts.items()}

    @cached_property
    def priors(self) -> Scores:
        """Holds each option's mean log-probability when there is nothing to judge. Its first use runs the model."""
        scorer = self._scorer
        task = scorer.prompt.task
        if scorer.prompt.prior == "none" or not scorer.takes_prior:
            return {}
        queries = [Query(scorer, [scorer.prompt.event(state)[0]]) for state in _EMPTY_STATES]
        runs = [scored.scores for scored in scorer.score(queries) if scored.scores is not None]
        if len(runs) < len(queries):
            raise RiparianError(f"model {task.model.path}: its output is not finite")
        priors = {}
        for name in scorer.takes_prior:
            by_option = zip(*(run[name] for run in runs), strict=True)
            priors[name] = [fsum(option_scores) / len(runs) for option_scores in by_option]
        return priors

    def logits(self, scored: Scored) -> Scores:
        """Returns the scores after the prior and the fit. Their softmax is the probabilities."""
        assert scored.scores is not None
        logits = dict(scored.scores)
        for name, priors in self.priors.items():
            logits[name] = [score - prior for score, prior in zip(logits[name], priors, strict=True)]
        for name, (scale, biases) in self._fits.items():
            logits[name] = [scale * score + bias for score, bias in zip(logits[name], biases, strict=True)]
        return logits

    def answers(self, logits: Scores, none_probabilities: Mapping[str, float]) -> dict[str, Answer]:
        """Returns the answer to each question that has logits."""
        return {
            name: self._forms[name].answer(softmax(option_logits), none_probabilities.get(name))
            for name, option_logits in logits.items()
        }


class AnswerForm:
    """Writes one question's probabilities as the answer of its type."""

    def __init__(self, question: Question, none_lowers_confidence: bool = True, is_of_student: bool = False) -> None:
        self._question = question
        self._none_lowers_confidence = none_lowers_confidence
        self._is_of_student = is_of_student
        self._names = list(question.options)
        count = len(self._names)
        self._levels = [str(level) for level in range(count)]
        self._legend = dict(zip(self._levels, self._names, strict=True))
        self._even_spread = fsum(abs(level - (count - 1) / 2) for level in range(count)) / count

    def answers(self, probabilities: NDArray[np.float64], none: NDArray[np.float64] | None) -> Iterable[Answer]:
        """Returns what `answer` gives for each row. A choice's are worked out for all the rows at once."""
        nones = repeat(None) if none is None else none.tolist()
        question, count = self._question, len(self._names)
        if not isinstance(question, Choice) or count == 1 or not self._none_lowers_confidence:
            return map(self.answer, probabilities.tolist(), nones)
        sureness = probabilities.max(axis=1) * (1 if none is None else 1 - none)
        actions: Iterable[Action | None] = repeat(None)
        if question.actions is not None:
            known_nones = repeat(0.0) if none is None else none.tolist()
            actions = map(action_for, repeat(question.actions), sureness.tolist(), known_nones)
        return map(
            ChoiceAnswer,
            map(self._names.__getitem__, probabilities.argmax(axis=1).tolist()),
            ((count * sureness - 1) / (count - 1)).clip(0.0, 1.0).tolist(),
            map(dict, map(zip, repeat(self._names), probabilities.tolist())),
            actions,
            nones,
            repeat(False),
            repeat(self._is_of_student),
        )

    def answer(self, probabilities: list[float], none_probability: float | None = None) -> Answer:
        question = self._question
        top = max(probabilities)
        sureness = top if none_probability is None else top * (1 - none_probability)
        action = None if question.actions is None else action_for(question.actions, sureness, none_probability or 0)
        if isinstance(question, Noul):
            return NoulAnswer(probabilities[0], action, student=self._is_of_student)
        likeliest = probabilities.index(top)
        if isinstance(question, Choice):
            count = len(probabilities)
            if self._none_lowers_confidence:
                top = sureness
            confidence = top if count == 1 else min(1.0, max(0.0, (count * top - 1) / (count - 1)))
            by_name = dict(zip(self._names, probabilities, strict=True))
            return ChoiceAnswer(
                self._names[likeliest], confidence, by_name, action, none_probability, student=self._is_of_student
            )

        expected_level = 0.0
        spread = 0.0
        for level, probability in enumerate(probabilities):
            expected_level += level * probability
            spread += abs(level - likeliest) * probability
        confidence = max(0.0, 1 - spread / self._even_spread)
        by_level = dict(zip(self._levels, probabilities, strict=True))
        return ScoreAnswer(
            expected_level, confidence, self._legend.copy(), by_level, action, student=self._is_of_student
        )


def action_for(actions: Actions, sureness: float, none_probability: float = 0) -> Action:
    if none_probability > sureness:
        return "abstain"
    if sureness >= actions.act:
        return "act"
    return "review" if sureness >= actions.review else "abstain"
