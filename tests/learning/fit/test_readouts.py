"""Labels, folds, calibration and thresholds, on made-up numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from riparian.engine.scoring.answers import AnswerForm
from riparian.learning import statistics
from riparian.learning.evaluate.metrics import quality
from riparian.learning.fit import cross_validation
from riparian.learning.fit.methods.calibration import calibrated_candidate, plain_candidate
from riparian.learning.fit.methods.candidate import choose
from riparian.learning.fit.methods.layer_head import best_head
from riparian.learning.labels.examples import Example
from riparian.learning.labels.label_reader import option_index
from riparian.schemas.task import Actions, Choice, Noul, Score

NOUL, SCORE = Noul(instructions="?"), Score(instructions="?", criteria=["low", "very high"])
STARS, CHOICE = (
    Score(instructions="?", criteria=["1", "2", "3"]),
    Choice(instructions="?", criteria=["card_lost", "PIN"]),
)


@pytest.mark.parametrize(
    ("question", "labels", "index"),
    [
        (NOUL, ["Yes", " TRUE ", "1", 1, 1.0, "1.0", True, "y"], 0),
        (NOUL, ["no", "False", 0, False, "N"], 1),
        (NOUL, ["", "  ", None], None),
        (SCORE, ["Very High", "very_high ", 1, "1", 1.0], 1),
        (STARS, [1, "1", "1.0"], 0),
        (CHOICE, ["Card lost", "card-lost"], 0),
    ],
)
def test_labels_as_people_write_them(question, labels, index):
    assert [option_index(label, question) for label in labels] == [index] * len(labels)


@pytest.mark.parametrize(
    ("question", "label"), [(NOUL, "maybe"), (NOUL, 2), (SCORE, 2), (CHOICE, 0), (CHOICE, ["PIN"])]
)
def test_an_unknown_label_is_never_guessed(question, label):
    with pytest.raises(ValueError, match="is none of"):
        option_index(label, question)


@given(st.lists(st.integers(0, 1), min_size=12, max_size=60), st.integers(1, 4))
def test_folds_test_each_example_once_and_never_fit_on_an_overlapping_window(labels, size):
    windows = [set(range(n - size + 1, n + 1)) for n in range(len(labels))]
    folds = cross_validation.make_folds(np.array(labels), [n // 5 for n in range(len(labels))], windows)
    assert sorted(row for _, test in folds for row in test) == list(range(len(labels)))
    assert not any(windows[one] & windows[other] for train, test in folds for one in train for other in test)


def test_a_head_is_calibrated_on_new_events_rare_options_included():
    random, shares = np.random.default_rng(0), [0.7, 0.26, 0.04, 0]
    centres = random.normal(size=(4, 30)) * 0.35

    def sample(count):
        truth = random.choice(4, count, p=shares)
        return centres[truth] + random.normal(size=(count, 30)) + 50, truth

    (x, truth), (new, new_truth) = sample(400), sample(5000)
    folds = cross_validation.make_folds(truth, range(400), [set()] * 400)
    readout = best_head({1: random.normal(size=x.shape), 2: x, 3: x}, truth, 4, folds).readout
    probabilities = softmax(readout.scale * new @ readout.head.T + readout.bias, axis=1)
    assert readout.layer == 2
    assert statistics.calibration_error(probabilities, new_truth) < 0.04
    np.testing.assert_allclose(probabilities.mean(0), shares, atol=0.03)


@pytest.mark.parametrize(("distortion", "winner"), [(lambda s: s, "plain"), (lambda s: 4 * s + [3, 0], "bias")])
def test_the_simplest_read_out_that_is_enough_wins(distortion, winner):
    random, rows = np.random.default_rng(1), np.arange(150)
    scores = random.normal(size=(150, 2)) * 2
    truth = (random.random(150) < softmax(scores, axis=1)[:, 1]).astype(int)
    folds = cross_validation.make_folds(truth, rows, [set()] * 150)
    plain = plain_candidate(rows, softmax(distortion(scores), axis=1))
    candidates = [plain, calibrated_candidate(plain, truth, folds)]
    candidates.append(best_head({1: random.normal(size=(150, 8))}, truth, 2, folds))
    assert winner in choose(candidates, truth).name


def test_figures_worked_out_by_hand():
    yes, truth = np.array([0.9, 0.7, 0.4, 0.2]), np.array([0, 1, 0, 1])
    examples = [Example(str(n), "", {}, [], None, 0, 0) for n in range(4)]
    found = quality(
        Noul(instructions="?", actions=Actions(act=0.75, review=0.65)), examples, np.c_[yes, 1 - yes], truth
    )
    figures = (
        found.accuracy,
        found.majority_baseline,
        found.macro_f1,
        found.auroc,
        found.brier,
        found.calibration_error,
    )
    assert figures == pytest.approx((0.5, 0.5, 0.5, 0.75, 0.225, 0.4))
    assert found.accuracy_interval == pytest.approx((0.0676, 0.9324), abs=1e-4)
    assert [mistake.id for mistake in found.mistakes] == ["1", "2"]
    assert {name: (s.events, s.precision) for name, s in found.actions.items()} == {
        "act": (2, 1),
        "review": (1, 0),
        "abstain": (1, 0),
    }


def test_the_action_follows_the_likeliest_option():
    answer = AnswerForm(Noul(instructions="?", actions=Actions(act=0.9, review=0.6))).answer
    assert [answer([p, 1 - p]).action for p in (0.9, 0.05, 0.6, 0.5)] == ["act", "act", "review", "abstain"]
