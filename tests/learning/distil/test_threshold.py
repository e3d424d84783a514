"""The margin that `distil` chooses keeps its promise."""

import numpy as np
import pytest

from riparian.learning.distil.threshold import ANSWERS_NOTHING, fewest_tested, least_margin


@pytest.mark.parametrize(("agreement", "events"), [(0.98, 500), (0.98, 2000), (0.9, 100)])
def test_the_promise_is_broken_in_at_most_one_draw_of_twenty_and_is_not_needlessly_strict(agreement, events):
    """An event with the margin m disagrees with the probability (1 - m) / 2, so a threshold t loses (1 - t)² / 4."""
    losses = []
    for seed in range(200):
        pick = np.random.default_rng(seed)
        margins = pick.random(events)
        losses.append((1 - min(1, least_margin(margins, pick.random(events) < (1 - margins) / 2, agreement))) ** 2 / 4)
    assert np.mean(np.array(losses) > 1 - agreement) <= 0.05
    assert np.median(losses) > (1 - agreement) / 3


def test_a_student_that_is_surely_wrong_answers_nothing_and_one_that_is_never_wrong_everything():
    count = fewest_tested(0.98)
    assert least_margin(np.ones(count), np.ones(count, bool), 0.98) == ANSWERS_NOTHING
    assert least_margin(np.ones(count), np.zeros(count, bool), 0.98) == 0
    assert least_margin(np.ones(count - 1), np.zeros(count - 1, bool), 0.98) == ANSWERS_NOTHING
