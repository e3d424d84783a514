"""`explain` on an event with more fields than the model reads."""

import pytest

from riparian import Judge
from riparian.engine.checkpoint.tokenizer import Tokenizer
from riparian.schemas.decision import likeliest, probabilities_of
from support.commands import json_lines
from support.fitting import INTENT, command, write_events, write_task
from support.tiny import make_task


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def state_of(count):
    return {f"f{number}": ("the card", "my pin", number)[number % 3] for number in range(count)}


def explained(model, state):
    task = write_task(model, overflow="truncate")
    (explanation,) = json_lines(command("explain", task, write_events("in.jsonl", [{"state": state}])))
    return {omission["name"]: omission["changes"]["intent"] for omission in explanation["without"]}


@pytest.mark.parametrize("kind", ["encoder", "model"])
@pytest.mark.parametrize("first", [{}, {"long": "my pin " * 400}], ids=["short fields", "one hides the others"])
def test_each_change_is_that_of_the_event_without_the_field(request, kind, first):
    model = request.getfixturevalue(kind)
    state = first | state_of(150)
    judge = Judge(make_task(model, questions={"intent": INTENT}, overflow="truncate"))
    variants = [{name: value for name, value in state.items() if name != left_out} for left_out in (None, *state)]
    whole, *others = (decision.answers["intent"] for decision in judge.decide({"state": one} for one in variants))
    option, probability = likeliest(whole)
    changes = [probabilities_of(answer)[option] - probability for answer in others]
    assert any(changes) and explained(model, state) == dict(zip(state, changes, strict=True))


def test_fields_that_the_model_never_reads_add_little_work(encoder, monkeypatch):
    lengths = []

    def text(tokenizer, text, real=Tokenizer.text):
        lengths.append(len(text))
        return real(tokenizer, text)

    monkeypatch.setattr(Tokenizer, "text", text)
    assert len(explained(encoder, state_of(100))) == 100
    for_few = sum(lengths)
    lengths.clear()
    assert len(explained(encoder, state_of(1000))) == 1000
    assert 0 < sum(lengths) < 5 * for_few
