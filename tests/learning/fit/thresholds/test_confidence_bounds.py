"""Lower confidence bounds on precision and recall, on made-up scores whose true figures are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from riparian.learning import statistics
from riparian.learning.fit.thresholds import confidence_bounds


@pytest.mark.slow
@pytest.mark.parametrize("count", [60, 300, 3000])
def test_just_under_the_target_a_threshold_is_found_no_more_often_than_is_allowed(count):
    random = np.random.default_rng(0)
    made = [
        confidence_bounds.for_precision(random.random(count), random.random(count) < 0.89, 0.9) for _ in range(1000)
    ]
    assert sum(bounded is not None for bounded in made) <= 120


def test_a_bound_on_precision_holds_about_as_often_as_is_said_and_covers_most_of_what_it_could():
    random = np.random.default_rng(0)
    thresholds = []
    for _ in range(200):
        top = random.uniform(0.5, 1, 1500)
        bounded = confidence_bounds.for_precision(top, random.random(1500) < top, 0.9)
        thresholds.append(1 if bounded is None else bounded.threshold)
    assert np.mean(np.array(thresholds) >= 0.8) >= 0.88  # above 0.8 the true precision is 0.9
    assert np.median(thresholds) < 0.87


def test_events_that_come_in_bursts_count_for_less():
    random = np.random.default_rng(0)
    streams = np.repeat(range(30), 15)
    made = 0
    for _ in range(300):
        scores, is_right = random.random(30)[streams], (random.random(30) < 0.8)[streams]
        made += (
            confidence_bounds.for_precision(scores, is_right, 0.9, confidence_bounds.burst_size(is_right, streams))
            is not None
        )
    assert made <= 30
    assert confidence_bounds.burst_size(random.random(450) < 0.8, streams) < 1.3


def test_it_takes_45_right_answers_to_show_95_percent():
    assert confidence_bounds.for_precision(np.ones(44), np.ones(44, bool), 0.95) is None
    assert confidence_bounds.for_precision(np.ones(45), np.ones(45, bool), 0.95).coverage == 1


def test_a_bound_on_recall_holds_about_as_often_as_is_said():
    random = np.random.default_rng(0)
    is_option = np.arange(1000) < 100
    thresholds = [confidence_bounds.for_recall(random.random(1000), is_option, 0.8).threshold for _ in range(500)]
    assert 0.88 <= np.mean(np.array(thresholds) <= 0.2) < 0.99  # above 0.2 the true recall is 0.8


@given(st.lists(st.tuples(st.floats(1e-12, 1), st.booleans()), min_size=10, max_size=40))
def test_a_threshold_as_it_is_written_parts_the_events_that_its_figures_count(events):
    scores, is_option = map(np.array, zip(*events, strict=True))
    if (bounded := confidence_bounds.for_recall(scores, is_option, 0.3)) is not None:
        assert bounded.coverage == (scores > bounded.threshold).mean()
        assert bounded.precision == is_option[scores > bounded.threshold].mean()


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1).filter(lambda some: any(y for _, y in some)))
def test_average_precision_is_scikit_learns_with_ties_too(events):
    scores, is_option = map(np.array, zip(*events, strict=True))
    assert statistics.average_precision(scores, is_option) == pytest.approx(average_precision_score(is_option, scores))


@pytest.mark.parametrize(("caught", "is_better"), [(0, False), (1, False), (20, True)])
def test_a_lucky_catch_does_not_beat_the_majority(caught, is_better):
    truth = (np.arange(2000) >= 35).astype(int)
    assert statistics.beats_majority(np.eye(2)[(np.arange(2000) >= caught).astype(int)], truth) == is_better
