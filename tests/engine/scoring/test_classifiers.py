"""Ready-made classifiers. transformers is the judge of their probabilities."""

import numpy as np
import pytest

import riparian
from riparian import Judge, RiparianError
from riparian.schemas.decision import own_probabilities
from support.families import LABELS, SHAPES, write_classifier
from support.fitting import INTENT, tickets
from support.text_models import TEXTS, Model, tokens_of_transformers
from support.tiny import make_task

pytestmark = pytest.mark.slow

MOOD = {"type": "choice", "instructions": "Mood?", "criteria": ["Positive", "negative", "NEUTRAL"]}
MOOD_LABELS = [2, 0, 1]
ASCII_TEXTS = [text.strip() for text in TEXTS if text and text.isascii()]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return write_classifier(tmp_path_factory.mktemp("classifier"))


def logits_of_transformers(folder, texts):
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        return torch.cat([model(torch.tensor([tokens])).logits for tokens in texts])


def probabilities(task, texts=ASCII_TEXTS):
    return np.array([list(own_probabilities(one.answers["q"]).values()) for one in Judge(task).decide(texts)])


def test_the_real_sentiment_model_has_transformers_probabilities():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A fine film🙏 and ＷＥＬＬ made", "It was not bad, nor was it good.", "Dull. " * 200]  # noqa: RUF001
    question = MOOD | {"criteria": ["negative", "positive"]}
    found = probabilities(make_task(name, questions={"q": question}), texts)
    folder = Model(name).folder
    expected = logits_of_transformers(folder, tokens_of_transformers(folder, texts)).softmax(1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [*((name, {}) for name in SHAPES), ("modernbert", {"classifier_pooling": "mean", "classifier_bias": True})],
)
def test_each_familys_head_has_transformers_probabilities(tmp_path, model_type, options):
    model = Model(write_classifier(tmp_path, model_type, **options))
    expected = logits_of_transformers(tmp_path, list(map(model.tokens, ASCII_TEXTS))).softmax(1)[:, MOOD_LABELS]
    np.testing.assert_allclose(probabilities(make_task(tmp_path, questions={"q": MOOD})), expected, rtol=0, atol=1e-5)


def test_descriptions_and_levels_may_name_the_labels(classifier):
    expected = probabilities(make_task(classifier, questions={"q": MOOD}))
    described = MOOD | {"criteria": {"up": "positive", "down": "negative", "flat": "neutral"}}
    for question in (described, MOOD | {"type": "score"}):
        assert probabilities(make_task(classifier, questions={"q": question})).tolist() == expected.tolist()


def test_a_multi_label_classifier_answers_a_noul_for_each_label(tmp_path):
    write_classifier(tmp_path, labels=["q", "threat"], problem_type="multi_label_classification")
    expected = logits_of_transformers(tmp_path, list(map(Model(tmp_path).tokens, ASCII_TEXTS))).sigmoid()
    named = {"type": "noul", "instructions": "Is it?"}
    for label, question in enumerate([named, named | {"criteria": {"true": "Threat"}}]):
        found = probabilities(make_task(tmp_path, questions={"q": question}))
        np.testing.assert_allclose(found[:, 0], expected[:, label], rtol=0, atol=1e-5)
    with pytest.raises(RiparianError, match="ask a noul"):
        Judge(make_task(tmp_path, questions={"q": MOOD | {"criteria": ["q", "threat"]}}))


@pytest.mark.parametrize("options", [["card", "pin"], ["positive", "negative"], [*LABELS, "other"]])
def test_other_options_get_the_list_of_labels(classifier, options):
    with pytest.raises(RiparianError, match="with the labels NEGATIVE, Neutral, positive"):
        Judge(make_task(classifier, questions={"q": MOOD | {"criteria": options}}))


def test_a_long_texts_logits_are_the_weighted_mean_of_its_pieces(classifier):
    task = make_task(classifier, questions={"q": MOOD})
    text = "my card " * 63 + "no pin " * 10
    pieces = [Model(classifier).tokens(part) for part in ("my card " * 63, "no pin " * 10)]
    first, second = logits_of_transformers(classifier, pieces)
    expected = ((128 * first + 22 * second) / 150).softmax(0)[MOOD_LABELS]
    np.testing.assert_allclose(probabilities(task, [text])[0], expected, rtol=0, atol=1e-5)


def test_it_can_be_fitted_to_other_options_and_distilled(classifier):
    fitted = riparian.fit(make_task(classifier, questions={"intent": INTENT}), tickets(80))
    fast = riparian.distil(fitted, [event["state"] for event in tickets(1500, seed=2)], agreement=0)
    for task in (fitted, fast):
        assert riparian.evaluate(task, tickets(60, seed=1)).questions["intent"].accuracy > 0.9


def test_it_can_be_escalated_to(encoder, classifier):
    escalate = {"below": 1.0, "overrule": True, "model": {"path": str(classifier)}}
    question = MOOD | {"criteria": {"positive": "my card", "negative": "the pin", "neutral": "late"}}
    found = probabilities(make_task(encoder, questions={"q": question}, escalate=escalate))
    np.testing.assert_allclose(found, probabilities(make_task(classifier, questions={"q": question})), atol=1e-9)
