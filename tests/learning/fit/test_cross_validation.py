"""Which examples count, and which of them test a fit on which others."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from riparian.learning.fit import cross_validation
from riparian.learning.fit.methods.layer_head import best_head
from riparian.learning.labels.examples import Example
from support import tiny

TASK = tiny.make_task("unused")


def example(shows, label, key=None, time_ms=None):
    return Example("", "", {"upset": label}, [], key, 0, digest=shows, time_ms=time_ms)


def planned(examples):
    return cross_validation.plan(TASK, "upset", examples, cross_validation.distinct_examples(TASK, "upset", examples))


@given(st.integers(60, 200), st.integers(0, 100))
def test_events_with_times_are_tested_by_fits_on_earlier_ones_whatever_the_order_of_the_file(count, seed):
    times = random.Random(seed).sample(range(count), count)
    labels = planned([example(time, time % 3 == 0, time_ms=time) for time in times])
    time_of = np.array(times)[labels.rows]
    assert sorted(row for _, test in labels.folds for row in test) == list(range(count))
    reported = [(train, test) for train, test in labels.folds if set(test) & set(labels.tested)]
    assert reported and all(time_of[train].max() < time_of[test].min() for train, test in reported)
    assert len(labels.tested) > count / 2


def test_equal_events_count_once_with_the_first_ones_label():
    copies = [example(0, 1), example(0, 0), example(0, 0)]
    labels = planned(copies + [example(shows, shows % 2) for shows in range(1, 10)] * 2)
    assert (labels.rows, labels.truth[0], labels.copies, labels.disagreeing) == ([0, *range(3, 12)], 1, 11, 2)


def test_an_event_without_a_time_leaves_the_others_in_the_order_of_theirs():
    newest_first = [example(n, n % 2, time_ms=None if n == 3 else 100 - n) for n in range(8)]
    assert planned(newest_first).rows == [7, 6, 5, 4, 2, 3, 1, 0]


@pytest.mark.parametrize(
    ("count", "key_of", "label_of", "method"),
    [
        (80, lambda n: n % 7, lambda n: n % 2, "forward"),
        (80, lambda n: n, lambda n: n % 2, "shuffled"),
        (40, lambda n: n % 7, lambda n: n % 2, "too few for forward"),
        (80, lambda n: n % 7, lambda n: n // 40, "sorted by label"),
    ],
)
def test_only_a_stream_that_can_be_tested_forward_is(count, key_of, label_of, method):
    assert planned([example(n, label_of(n), str(key_of(n))) for n in range(count)]).method == method


def test_a_head_that_learns_from_a_part_of_a_common_option_keeps_the_shares():
    random = np.random.default_rng(0)
    truth = (random.random(20_000) > 0.01).astype(int)
    features = (random.normal(size=(20_000, 4)) + truth[:, None]).astype(np.float32)
    folds, _ = cross_validation.forward_folds(20_000)
    head = best_head({1: features}, truth, 2, folds)
    probabilities = softmax(head.readout.scale * features @ head.readout.head.T + head.readout.bias, axis=1)
    assert probabilities[:, 0].mean() == pytest.approx(0.01, rel=0.15)
