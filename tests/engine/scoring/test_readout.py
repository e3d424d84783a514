import msgspec
import numpy as np
import pytest

from riparian import Judge
from riparian.engine.scoring.answers import AnswerForm
from riparian.schemas.task import Choice, Score
from support.tiny import QUESTIONS, make_task


def test_a_choice_takes_the_first_of_tied_options():
    result = AnswerForm(Choice(instructions="?", criteria=["a", "b", "c"])).answer([0.2, 0.4, 0.4])
    assert (result.choice, result.confidence) == ("b", pytest.approx(0.1))


def test_a_score_is_the_expected_level():
    result = AnswerForm(Score(instructions="?", criteria=["low", "medium", "high"])).answer([0.5, 0.4, 0.1])
    assert msgspec.to_builtins(result) == {
        "type": "score",
        "score": pytest.approx(0.6),
        "confidence": pytest.approx(0.1),
        "legend": {"0": "low", "1": "medium", "2": "high"},
        "probabilities": {"0": 0.5, "1": 0.4, "2": 0.1},
    }


def test_a_single_option_is_certain(model):
    task = make_task(model, questions={"q": {"type": "choice", "instructions": "?", "criteria": ["only"]}})
    result = Judge(task).decide(["x"])[0].answers["q"]
    assert (result.choice, result.confidence, result.probabilities) == ("only", 1, {"only": 1})


def test_the_prior_divides_by_what_empty_states_get(model):
    def intents(prior, states):
        decisions = Judge(make_task(model, prior=prior)).decide(states)
        return np.array([list(decision.answers["intent"].probabilities.values()) for decision in decisions])

    plain = intents("none", ["my card", "N/A", "(none)", "..."])
    expected = plain[0] / np.exp(np.log(plain[1:]).mean(axis=0))
    np.testing.assert_allclose(intents("content-free", ["my card"])[0], expected / expected.sum(), rtol=1e-12)


def test_many_questions_answer_as_each_does_alone(model):
    questions = {f"q{n}": QUESTIONS["intent"] | {"instructions": f"What is {n}?"} for n in range(256)}
    together = Judge(make_task(model, questions=questions)).decide(["my card"])[0].answers
    assert list(together) == list(questions)
    for name in ("q0", "q131", "q255"):
        assert (
            Judge(make_task(model, questions={name: questions[name]})).decide(["my card"])[0].answers[name]
            == together[name]
        )
