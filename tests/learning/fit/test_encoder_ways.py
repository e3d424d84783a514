"""Each way of fitting an encoder wins on events that need it. A run of the fitted task on new events is the judge."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Judge, Settings, Task
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.words import WordHead
from riparian.learning.fit.cross_validation import QuestionLabels, make_folds
from riparian.learning.fit.methods.encoder_features import Features, Vocabulary, term_matrix
from riparian.learning.fit.methods.encoder_head import HeadSearch, Setting
from riparian.learning.fit.methods.spreading import Spreading
from support.fitting import command, evaluation, tickets, write_events, write_task

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(pick, words):
    return " ".join(pick.choice("abcdefghijklmnopqrstuvw") for _ in range(words))


def with_telling_pair(count, seed):
    """The same two words tell the option by their order alone, somewhere in a long text."""
    pick = random.Random(seed)
    pairs = {"card": "yes no", "pin": "no yes"}
    return [
        {"state": f"{noise(pick, 20)} {pairs[label]} {noise(pick, 130)}", "labels": {"intent": label}}
        for label in list(pairs) * (count // 2)
    ]


def with_telling_title(count, seed):
    """The body has the words of both titles, and drowns the title."""
    pick = random.Random(seed)
    titles = {"card": "the card lost", "pin": "my pin late !"}
    events = []
    for label in list(titles) * (count // 2):
        body = " ".join(pick.choice([*titles.values(), noise(pick, 3)]) for _ in range(30))
        events.append({"state": {"body": body, "title": titles[label]}, "labels": {"intent": label}})
    return events


@pytest.mark.parametrize(("events", "way"), [(with_telling_pair, "words"), (with_telling_title, "title")])
def test_the_way_that_sees_the_answer_wins_and_keeps_its_bits(encoder, events, way):
    report = command("fit", write_task(encoder), write_events("train.jsonl", events(200, 0)), "-o", "new.toml")
    assert f"a head + {way} won, with an accuracy of" in report
    test = events(60, 1)
    assert evaluation("new.toml", write_events("test.jsonl", test))["questions"]["intent"]["accuracy"] > 0.9

    test.append({"state": "A plain text has no fields."})
    together = Judge(Task.load("new.toml")).decide(test)
    alone = Judge(Task.load("new.toml"), Settings(isa="portable", threads=2, max_batch_tokens=16))
    assert [alone.decide([event])[0].answers for event in test[-5:]] == [one.answers for one in together[-5:]]


def test_an_addition_that_gains_nothing_is_shown_and_not_kept(encoder):
    events = tickets(60) + [{"state": event["state"]} for event in tickets(300, seed=1)]
    report = command("fit", write_task(encoder), write_events("train.jsonl", events), "-o", "new.toml")
    assert "a head + words" in report
    assert "+ 300 unlabelled events" in report
    assert Judge(Task.load("new.toml"))._loaded_task.fitted.readouts["intent"].words is None


@given(st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=80).map(tuple), min_size=4, max_size=8))
def test_a_word_head_computes_what_it_was_fitted_with(texts):
    matrix = term_matrix([Segment("", tokens) for tokens in [*texts, texts[1]]])
    vocabulary = Vocabulary.of(matrix[1:], options=3)
    rows = np.random.default_rng(0).normal(size=(len(vocabulary.terms), 3)).astype(np.float32)
    found = [WordHead(*vocabulary, rows).scores(tokens) for tokens in texts]
    np.testing.assert_allclose(found, (vocabulary.weighed(matrix) @ rows)[:-1], atol=1e-5)


def test_spreading_follows_a_cluster_to_where_it_has_no_label():
    """Two long clusters lie side by side. Each has labels at only one end, and those are opposite ends."""
    generator = np.random.default_rng(0)
    truth = np.arange(820) % 2
    along = np.where(
        np.arange(820) < 20, (2 * truth - 1) * generator.uniform(0.1, 1, 820), generator.uniform(-1, 1, 820)
    )
    vectors = np.column_stack([along, 0.6 * truth, generator.normal(0, 0.1, (820, 6))])
    rows = np.arange(20)
    labels = QuestionLabels(rows.tolist(), truth[:20], make_folds(truth[:20], rows, [set()] * 20), rows)
    search, features = HeadSearch(labels, np.zeros((2, 8)), 1), Features(vectors)
    first = search.best(features, [Setting(0, 0.1)], search.labels_alone)
    spread = search.best(features, [first.setting], Spreading(search, first, truth[:20]))
    before, after = (
        ((vectors @ one.head.T * one.scale + one.bias).argmax(1) == truth).mean()
        for one in map(search.readout, (first, spread))
    )
    assert after > before + 0.05
