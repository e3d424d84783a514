"""A cascade of three models. Its answers are worked out here from those of a task that has each model alone."""

import statistics

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from riparian import Judge, RiparianError, Task
from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.blends import Blend
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.readout import Readout
from riparian.learning.evaluate.evaluation import evaluate
from riparian.learning.evaluate.explanation import explain
from riparian.learning.fit.fitter import Fitter
from riparian.learning.inference import judge, option_probabilities
from riparian.learning.labels.example_reader import LabelledInputs, NamedInput, read_examples
from riparian.schemas.task import Escalate, ModelSpec
from riparian.stream_worker.events.record import record_of_value
from support.tiny import DESCRIBED, make_task, write_llama

QUESTIONS = {"intent": DESCRIBED["intent"]}
TEXTS = [f"{word} {number}" for word in ("the card", "my pin", "hello", "x y z") for number in range(4)]
BLENDS = [Blend(0.25, 0.75), Blend(0.5, 2.0)]


class LongTask(Task, frozen=True, kw_only=True):
    """A task with more escalations than a task file can have."""

    further: tuple[Escalate, ...] = ()

    def escalations(self):
        return [*super().escalations(), *self.further]

    def with_escalations(self, escalations):
        return replace(self, escalate=escalations[0] if escalations else None, further=tuple(escalations[1:]))


def task_of(models, thresholds=(1, 1)):
    first = LongTask(**msgspec.structs.asdict(make_task(models[0], questions=QUESTIONS, none_check=False)))
    later = [ModelSpec(path=str(path), precision="float32") for path in models[1:]]
    return first.with_escalations(
        [Escalate(below=below, model=model) for below, model in zip(thresholds, later, strict=True)]
    )


def with_blends(task, path):
    fit = fitted_file.Fitted(escalations=[fitted_file.FittedEscalation(blends={"intent": one}) for one in BLENDS])
    path.write_bytes(fitted_file.encode(fit, open_models(task)))
    return replace(task, fitted=str(path))


def records_of(events):
    return [record_of_value(event, number) for number, event in enumerate(events, start=1)]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def gap_near_median(values):
    """Returns a threshold with about half of the values under it, and none at it."""
    return (statistics.median_low(values) + min(one for one in values if one > statistics.median_low(values))) / 2


@pytest.fixture(scope="module")
def models(encoder, model, tmp_path_factory):
    return [encoder, model, write_llama(tmp_path_factory.mktemp("third") / "model", rope_theta=5)]


@pytest.fixture(scope="module")
def worked_out(models, tmp_path_factory):
    """A task in which each stage has the last word on some texts, with each text's probabilities and last stage."""
    first, second, third = (
        np.log([option_probabilities(one.answers["intent"]) for one in Judge(task).decide(TEXTS)])
        for task in (make_task(path, questions=QUESTIONS) for path in models)
    )
    two = BLENDS[0].first * first + BLENDS[0].second * second
    three = BLENDS[1].first * two + BLENDS[1].second * third
    by_stage = np.array([softmax(first), softmax(two), softmax(three)])
    tops = by_stage.max(axis=2)
    first_below = gap_near_median(tops[0].tolist())
    reaches_second = tops[0] < first_below
    second_below = gap_near_median(tops[1][reaches_second].tolist())
    last_stages = reaches_second.astype(int) + (reaches_second & (tops[1] < second_below))
    assert set(last_stages) == {0, 1, 2}
    task = with_blends(task_of(models, (first_below, second_below)), tmp_path_factory.mktemp("fit") / "fit")
    return task, by_stage[last_stages, np.arange(len(TEXTS))], last_stages


def test_judge_gives_the_blend_of_the_stages_that_an_event_reaches(worked_out):
    task, expected, last_stages = worked_out
    answers = [decision.answers["intent"] for decision in Judge(task).decide(TEXTS)]
    np.testing.assert_allclose([option_probabilities(answer) for answer in answers], expected, rtol=1e-9)
    assert [answer.escalated for answer in answers] == (last_stages > 0).tolist()


def test_eval_measures_the_same_answers(worked_out):
    task, expected, last_stages = worked_out
    options = list(task.questions["intent"].options)
    labels = [options[index] for index in expected.argmax(axis=1)]
    events = [{"state": text, "labels": {"intent": label}} for text, label in zip(TEXTS, labels, strict=True)]
    loaded_task = Judge(task)._loaded_task
    examples = read_examples(
        [stage.prompt for stage in loaded_task.stages], LabelledInputs([NamedInput("in", records_of(events))])
    )

    judgements = judge(loaded_task.cascade, examples.labelled).judgements
    np.testing.assert_allclose([option_probabilities(one.final["intent"]) for one in judgements], expected, rtol=1e-9)
    evaluation = evaluate(loaded_task, examples)
    assert (evaluation.questions["intent"].accuracy, len(evaluation.models)) == (1, 3)
    assert evaluation.escalation.share == (last_stages > 0).mean()


def test_explain_gives_the_same_answers(worked_out):
    task, expected, _ = worked_out
    explanations = explain(Judge(task)._loaded_task, records_of(TEXTS), only_id=None)
    np.testing.assert_allclose([option_probabilities(one.answers["intent"]) for one in explanations], expected)


def test_a_question_that_a_stage_has_settled_skips_the_later_ones(models):
    task = replace(task_of(models), questions=make_task(models[0], questions=DESCRIBED).questions)
    second, third = task.escalations()
    (decision,) = Judge(task.with_escalations([replace(second, below={"intent": 1}), third])).decide(["the card"])
    assert [name for name, answer in decision.answers.items() if answer.escalated] == ["intent"]


def test_a_call_that_adds_a_question_keeps_every_stage_and_blend(worked_out):
    task, *_ = worked_out
    questions = make_task("any", questions=DESCRIBED).questions
    cascade = Judge(task)._loaded_task.asking(questions, none_check=None).cascade
    assert [escalation.blends for escalation in cascade.escalations] == [{"intent": blend} for blend in BLENDS]
    assert len(cascade.stages_for("upset")) == 3


def test_the_fingerprint_covers_the_third_stage_and_not_its_path(models, tmp_path):
    def fingerprint(third, below=1):
        return Judge(task_of([*models[:2], third], (1, below))).fingerprint

    own = fingerprint(models[2])
    assert own == fingerprint(write_llama(tmp_path / "copy", rope_theta=5))
    assert own != fingerprint(write_llama(tmp_path / "other", rope_theta=6))
    assert own != fingerprint(models[2], below=0.5)


def test_a_fitted_file_keeps_what_was_learnt_for_each_stage(models):
    opened = open_models(task_of(models))
    options = len(opened[0].prompt.task.questions["intent"].options)
    first, *later = ({"intent": Readout(scale, np.full(options, scale, np.float32))} for scale in (1.0, 2.0, 3.0))
    escalations = [
        fitted_file.FittedEscalation(readouts, {"intent": blend}) for readouts, blend in zip(later, BLENDS, strict=True)
    ]
    data = fitted_file.encode(fitted_file.Fitted(first, escalations=escalations), opened)

    read = fitted_file.decode(data, opened)
    assert [(one["intent"].scale, one["intent"].bias[0]) for one in read.readouts_by_stage] == [(1, 1), (2, 2), (3, 3)]
    assert [escalation.blends["intent"] for escalation in read.escalations] == BLENDS
    assert fitted_file.encode(read, opened) == data
    with pytest.raises(RiparianError, match="for model 3, was made with another model"):
        fitted_file.decode(data, open_models(task_of([*models[:2], models[0]])))


def test_fit_refuses_a_third_stage(models):
    with pytest.raises(RiparianError, match="has 3 models, and `fit` can weigh only two"):
        Fitter(task_of(models), LabelledInputs([]))
