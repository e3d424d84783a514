"""The alert rule on drift agrees with `eval` and `doctor`, and the figures for recent events forget old ones."""

from collections import Counter
from types import SimpleNamespace

import pytest

from riparian.engine.fitted.summaries import AnswerTally, Summary
from riparian.stream_worker.service.drift import DriftMetrics
from support import tiny
from support.alerts import assert_alerts

FITTED = Summary(100, {"a": 0.7, "b": 0.25, "(none)": 0.05}, 0.9)
TASK = tiny.make_task("x", questions={"q": {"type": "choice", "instructions": "?", "criteria": ["a", "b"]}})
LOADED = SimpleNamespace(task=TASK, fingerprint="1", fitted=SimpleNamespace(summaries={"q": FITTED}))


def exported(*tallies):
    metrics = DriftMetrics()
    metrics.watch([LOADED])
    for tally in tallies:
        metrics.add(LOADED, {"q": tally})
    series = {}
    for name, labels, value, *_ in (sample for family in metrics.collect() for sample in family.samples):
        series[name + "{" + ",".join(f'{key}="{own}"' for key, own in labels.items()) + "}"] = value
    return series


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "sureness", "has_drifted"),
    [
        ({"a": 500, "b": 260, "(none)": 240}, 0.71, False),
        ({"a": 500, "b": 240, "(none)": 260}, 0.9, True),
        ({"a": 700, "b": 300}, 0.69, True),
        ({"a": 260, "b": 740}, 0.9, False),
        ({"a": 240, "b": 760}, 0.9, True),
    ],
)
def test_the_rule_and_the_commands_have_the_same_limits(counts, sureness, has_drifted, tmp_path):
    tally = AnswerTally(Counter(counts), 1000 * sureness)
    assert bool(list(tally.summary().drift_from(FITTED))) == has_drifted
    labels = [{"task": "tiny", "version": "1", "question": "q"}] if has_drifted else []
    assert_alerts(exported(tally), "RiparianDrift", labels, tmp_path)


def test_few_events_give_no_figures_and_old_ones_are_forgotten():
    name = 'riparian_recent_share{task="tiny",version="1",question="q",option="a"}'
    assert name not in exported(AnswerTally(Counter(a=199)))
    tallies = [AnswerTally(Counter({option: 100})) for option in "a" * 50 + "b" * 8]
    assert exported(*tallies)[name] == 0.2
