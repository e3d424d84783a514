"""Each way of fitting an encoder wins on events that need it. A run of the fitted task on new events is the judge."""

import random
from pathlib import Path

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

FIELDS = {"state": ["body", "title"], "optional": ["title"]}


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
        events.append({"body": body, "title": titles[label], "labels": {"intent": label}})
    return events


@pytest.mark.parametrize(("events", "way"), [(with_telling_pair, "words"), (with_telling_title, "title")])
def test_the_way_that_sees_the_answer_wins_and_keeps_its_bits(encoder, events, way):
    task = write_task(encoder, input=FIELDS if way == "title" else {})
    report = command("fit", task, write_events("train.jsonl", events(200, 0)), "-o", "new.toml")
    assert f"a head + {way} won, with an accuracy of" in report
    test = events(60, 1)
    assert evaluation("new.toml", write_events("test.jsonl", test))["questions"]["intent"]["accuracy"] > 0.9

    test.append({"state": "A short text."} if way == "words" else {"body": "It has no title."})
    together = Judge(Task.load("new.toml")).decide(test)
    assert all(one.usage.computed_tokens <= one.usage.input_tokens for one in together)
    alone = Judge(Task.load("new.toml"), Settings(isa="portable", threads=2, max_batch_tokens=16))
    assert [alone.decide([event])[0].answers for event in test[-5:]] == [one.answers for one in together[-5:]]


def test_events_that_differ_only_in_a_field_beyond_the_cut_get_their_own_answers(encoder):
    task = write_task(encoder, input=FIELDS, overflow="truncate", window={"size": 2})
    events = [event | {"key": str(number)} for number, event in enumerate(with_telling_title(100, 0))]
    assert "a head + title" in command("fit", task, write_events("train.jsonl", events), "-o", "new.toml")
    assert b'"schema\\":2' in Path("new.safetensors").read_bytes()
    titles = {"a": "the card lost", "b": "my pin late !"}
    test = [{"key": key, "body": "x " * 2000, "title": title} for key, title in titles.items()]
    assert [one.answers["intent"].choice for one in Judge(Task.load("new.toml")).decide(test)] == ["card", "pin"]


def test_an_addition_that_gains_nothing_is_shown_and_not_kept(encoder):
    events = tickets(60) + [{"state": event["state"]} for event in [*tickets(300, seed=1), *tickets(60)]]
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


def test_spreading_finds_the_clusters_that_a_few_noisy_labels_only_hint_at():
    generator = np.random.default_rng(0)
    truth = np.arange(820) % 10
    vectors = 0.6 * generator.normal(size=(10, 64))[truth] + generator.normal(size=(820, 64))
    rows = np.arange(20)
    labels = QuestionLabels(rows.tolist(), truth[:20], make_folds(truth[:20], rows, [set()] * 20), rows)
    search, features = HeadSearch(labels, np.zeros((10, 64)), 1), Features(vectors)
    first = search.best(features, [Setting(0, 0.1)], search.labels_alone)
    spread = search.best(features, [first.setting], Spreading(search, first, truth[:20], np.zeros(800)))
    before, after = (
        ((vectors @ one.head.T * one.scale + one.bias).argmax(1) == truth).mean()
        for one in map(search.readout, (first, spread))
    )
    assert after > before + 0.05

    in_a_stream = Spreading(search, first, truth[:20], positions=np.repeat(np.arange(1, 21), 40))
    assert in_a_stream(rows[:5]).rows.tolist() == [*range(5), *range(20, 220)]
    assert len(in_a_stream(rows).rows) == 820
