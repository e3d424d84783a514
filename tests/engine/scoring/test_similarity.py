"""How an encoder's vectors become answers. The vectors themselves are judged in test_text_encoders.py."""

import json

import msgspec
import numpy as np
import pytest

from riparian import Judge, RiparianError, Settings
from riparian.engine.fitted import fitted_file
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.readout import Readout
from riparian.schemas.decision import own_probabilities
from support.encoders import write_bert
from support.pictures import frame_event
from support.tiny import DESCRIBED, QUESTIONS, integer_noise, make_task


def task_of(model, **keys):
    return make_task(model, **{"questions": DESCRIBED} | keys)


def vectors(judge, texts):
    stage = judge._loaded_task.stages[0]
    return stage.engine.encode_texts([stage.prompt.text_tokens(text) for text in texts]).astype(np.float64)


def softmax(logits):
    return np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()


def listed(answer):
    return list(own_probabilities(answer).values())


def test_an_event_is_compared_with_each_description_or_else_each_name(encoder):
    judge = Judge(task_of(encoder))
    (decision,) = judge.decide(["my card is lost"])
    (event,), scale = vectors(judge, ["my card is lost"]), judge._loaded_task.stages[0].scorer.logit_scale
    texts = {
        "intent": ["plastic", "card lost", "card late", "pin"],
        "upset": ["angry", "calm"],
        "urgency": ["it can wait", "in a day", "do it now"],
    }
    for name, options in texts.items():
        expected = softmax(scale * vectors(judge, options) @ event)
        np.testing.assert_allclose(listed(decision.answers[name]), expected, atol=1e-4)


def test_a_window_question_reads_the_newest_vector_beside_the_mean_of_the_earlier(encoder, tmp_path):
    task, texts = task_of(encoder, window={"size": 4}), ["one", "my card", "pin", "late again"]
    models = open_models(task)
    head, bias = 9 * integer_noise(0, 4, models[0].prompt.head_width("intent")), np.float32([0, 1, 2, 0])
    readouts = {"intent": Readout(0.5, bias, head, layer=1)}
    (tmp_path / "f").write_bytes(fitted_file.encode(fitted_file.Fitted(readouts), models))
    judge = Judge(msgspec.structs.replace(task, fitted=str(tmp_path / "f")))
    decisions, known = judge.decide(texts), vectors(judge, texts)
    for newest, decision in enumerate(decisions):
        earlier = known[:newest].mean(0) if newest else known[0]
        expected = softmax(0.5 * head @ np.append(known[newest], earlier) + bias)
        np.testing.assert_allclose(listed(decision.answers["intent"]), expected, atol=1e-4)
    assert decisions[-1].answers["upset"] == Judge(task_of(encoder)).decide(texts[-1:])[0].answers["upset"]


@pytest.mark.parametrize("budget", [1, 512])
def test_each_event_is_encoded_once_whatever_the_window_and_the_questions(encoder, budget):
    judge = Judge(task_of(encoder, window={"size": 3}), Settings(max_batch_tokens=budget, cache_mb=0))
    texts = [f"event {number}" for number in range(9)]
    lengths = [len(judge._loaded_task.stages[0].prompt.text_tokens(text)) for text in texts]
    decisions = judge.decide(texts)
    assert [decision.usage.computed_tokens for decision in decisions] == lengths
    assert decisions[2].usage.input_tokens == sum(lengths[:3])


def test_a_prefix_goes_before_events_and_options(encoder):
    task = task_of(encoder, questions={"q": {"type": "choice", "instructions": "?", "criteria": ["a", "b"]}})
    prefixed = msgspec.structs.replace(task, model=msgspec.structs.replace(task.model, prefix="query: "))
    (shown,) = open_models(prefixed)[0].prompt.shown([open_models(prefixed)[0].prompt.event("x")[0]])
    plain = open_models(task)[0].prompt
    assert shown.tokens == plain.event("query: x")[0].tokens
    assert shown.options["b"] == plain.text_tokens("query: b")
    assert Judge(prefixed).fingerprint != Judge(task).fingerprint


def test_a_long_text_is_refused_or_said_to_be_cut(encoder):
    text = "a b " * 300
    assert Judge(task_of(encoder, overflow="error")).decide([text])[0].error.code == "overflow"
    judge = Judge(task_of(encoder, overflow="truncate"))
    (cut,) = judge.decide([text])
    assert (cut.truncated, cut.usage.input_tokens) == (True, judge._loaded_task.stages[0].prompt.config.longest_input)


def test_the_wrong_kind_of_event_fails_alone(encoder, frame_encoder):
    def codes(model, events):
        return [decision.error and decision.error.code for decision in Judge(task_of(model)).decide(events)]

    assert codes(encoder, [frame_event(0), "text"]) == ["image_unsupported", None]
    events = ["text", frame_event(0), frame_event(0, state="beside")]
    assert codes(frame_encoder, events) == ["text_unsupported", None, "text_unsupported"]


def test_a_still_frame_is_not_encoded_again(frame_encoder):
    judge = Judge(task_of(frame_encoder, window={"size": 4, "still": 6}))
    first, still, other = judge.decide([frame_event(0), frame_event(0, brighter=2), frame_event(1)])
    assert [decision.usage.encoded_frames for decision in (first, still, other)] == [1, 0, 1]
    assert first.answers["upset"] == still.answers["upset"] != other.answers["upset"]
    assert still.frame.repeat_of == 0


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        (QUESTIONS, r"questions\.upset: an encoder doesn't read the question.*criteria = .*riparian fit"),
        ({"urgency": QUESTIONS["urgency"]}, r'questions\.urgency: .*"low" describes no event.*riparian fit'),
        ({"q": {"type": "score", "instructions": "?", "criteria": ["a bit urgent", "very urgent"]}}, '"very urgent"'),
        ({"q": {"type": "score", "instructions": "?", "criteria": ["calm", "furious"]}}, '"calm"'),
        ({"q": {"type": "choice", "instructions": "?", "criteria": ["urgent", "not urgent"]}}, '"not urgent"'),
        ({"q": {"type": "choice", "instructions": "?", "criteria": ["Agree", "Disagree"]}}, '"Agree"'),
        ({"q": {"type": "choice", "instructions": "?", "criteria": ["Yes", "No"]}}, '"Yes" describes no event'),
        ({"q": {"type": "choice", "instructions": "?", "criteria": {"yes": "a card", "no": None}}}, '"no" describes'),
        ({"q": {"type": "choice", "instructions": "?", "criteria": ["Ja", "Nein"]}}, '"Ja" describes'),
        ({"q": {"type": "choice", "instructions": "?", "criteria": ["low", "medium", "high"]}}, '"low" describes'),
        (
            {"q": {"type": "noul", "instructions": "?", "criteria": {"true": "Yes, it is", "false": "No."}}},
            "Describe both",
        ),
        ({"q": {"type": "choice", "instructions": "?", "criteria": {"a": "x", "b": "x"}}}, "the same text"),
        ({"q": {"type": "choice", "instructions": "?", "criteria": {"a": "x " * 900, "b": ""}}}, '"a" has 902 tokens'),
    ],
)
def test_a_question_that_an_encoder_cannot_answer_is_refused(encoder, questions, message):
    with pytest.raises(RiparianError, match=message):
        Judge(make_task(encoder, questions=questions))


@pytest.mark.parametrize("criteria", [["sim", "card", "none"], {"yes": "a lost card", "no": "a new pin"}])
def test_options_that_describe_events_are_asked(encoder, criteria):
    judge = Judge(make_task(encoder, questions={"q": {"type": "choice", "instructions": "?", "criteria": criteria}}))
    assert list(judge.decide(["the card"])[0].answers["q"].probabilities) == list(criteria)


def test_keys_of_the_other_kind_of_model_are_named(encoder, model, caplog):
    Judge(task_of(encoder, system="You sort.", layout="questions-first"))
    assert "an encoder has no use for system or layout" in caplog.text
    task = make_task(model)
    with pytest.raises(RiparianError, match="prefix can't be set"):
        Judge(msgspec.structs.replace(task, model=msgspec.structs.replace(task.model, prefix="query: ")))


@pytest.mark.parametrize(
    ("instructions", "files"),
    [
        ("Is this legitimate?", {}),
        ("Is this spam?", {"1_Pooling/config.json": {"pooling_mode_cls_token": True}}),
        ("Is this spam?", {"sentence_bert_config.json": {"do_lower_case": True}}),
    ],
    ids=["instructions", "pooling", "lowercasing"],
)
def test_a_head_is_refused_once_its_labels_or_its_vectors_mean_something_else(tmp_path, instructions, files):
    folder = write_bert(tmp_path / "bert")

    def models(instructions):
        return open_models(make_task(folder, questions={"spam": {"type": "noul", "instructions": instructions}}))

    before = models("Is this spam?")
    head = integer_noise(0, 2, before[0].prompt.head_width("spam"))
    data = fitted_file.encode(fitted_file.Fitted({"spam": Readout(1, np.float32([0, 0]), head, layer=1)}), before)
    assert list(fitted_file.decode(data, models("Is this spam?")).readouts) == ["spam"]
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    with pytest.raises(RiparianError, match='another wording of "spam"'):
        fitted_file.decode(data, models(instructions))
