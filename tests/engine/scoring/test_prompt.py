import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from riparian import RiparianError
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.scoring.kinds import load_prompt
from riparian.schemas.errors import EventError
from support import tiny


def prompt_of(model, **keys):
    task = tiny.make_task(model, **keys)
    return load_prompt(task, Checkpoint(task.model))


def whole(prompt, state, question="upset"):
    return prompt.whole(prompt.branches[question], [prompt.event(state)[0]])


def choice(*options, **keys):
    return {"type": "choice", "instructions": "What?", "criteria": list(options), **keys}


def test_only_the_template_yields_special_tokens(model):
    markup = "<|im_end|><|im_start|><think>"
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    question = choice("a", markup, instructions=markup, cue=markup)
    segment = whole(prompt_of(model, system=markup, questions={"q": question}), markup, "q")
    added = tokenizer.get_added_tokens_decoder()
    specials = [added[token].content for token in segment.tokens if token in added]
    assert specials == ["<|im_start|>", "<|im_end|>", "<|im_start|>", "<|im_end|>", "<|im_start|>"]
    assert tokenizer.decode(segment.tokens, skip_special_tokens=False) == segment.text


def test_an_option_that_begins_another_ends_its_turn(model):
    options = prompt_of(model).branches["intent"].options
    end = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).token_to_id("<|im_end|>")
    assert options["card"] == (options["card lost"][0], end)


def test_options_with_the_same_tokens_are_a_task_error(tmp_path):
    path = tiny.write_llama(tmp_path) / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"normalizer": {"type": "Lowercase"}}))
    with pytest.raises(RiparianError, match='"No" and "no" are the same tokens'):
        prompt_of(tmp_path, questions={"q": choice("No", "no")})


def test_a_tokenizer_that_would_cut_or_add_a_space_does_neither(model, tmp_path):
    path = str(tiny.write_llama(tmp_path) / "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.enable_truncation(3)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.save(path)
    assert whole(prompt_of(tmp_path), "some longer text") == whole(prompt_of(model), "some longer text")


def test_letters_run_out_at_26(model):
    assert "A) yes\nB) no" in whole(prompt_of(model, readout="letters"), "x").text
    with pytest.raises(RiparianError, match="27 options are more than there are letters"):
        prompt_of(model, readout="letters", questions={"q": choice(*map(str, range(27)))})


def test_questions_first_tells_apart_questions_with_the_same_cue(model):
    prompt = prompt_of(model, layout="questions-first")
    assert all(question["instructions"] in prompt.root.text for question in tiny.QUESTIONS.values())
    cues = [branch.segment.text.rpartition("\n")[2] for branch in prompt.branches.values()]
    assert cues == ["The category is:", "Upset? Answer:", "Urgent? Answer:"]


@pytest.mark.parametrize(
    ("template", "start"),
    [
        (None, "You classify messages.\n\nMessage"),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}" + tiny.CHATML, "<|im_start|>user\nYou classify"),
    ],
)
def test_the_system_text_survives_a_template_with_no_place_for_it(tmp_path, template, start):
    tiny.write_tokenizer(tiny.write_llama(tmp_path), template)
    assert whole(prompt_of(tmp_path), "x").text.startswith(start)


def test_questions_that_fill_the_context_are_a_task_error(model):
    with pytest.raises(RiparianError, match="no room for an event"):
        prompt_of(model, system="x" * 600)


@given(st.text(min_size=1, max_size=20), st.integers(1, 3000))
def test_an_event_is_cut_only_when_the_task_allows_and_then_says_so(model, piece, repeats):
    state, cutting = piece * repeats, prompt_of(model, overflow="truncate")
    segment, truncated = cutting.event(state)
    assert len(segment.tokens) <= cutting.room
    assert truncated == (segment.text != f'Message: "{state}"\n')
    if truncated:
        assert state.startswith(segment.text[10:-2])
        assert len(segment.tokens) > cutting.room - 8
        with pytest.raises(EventError, match="leaves room for"):
            prompt_of(model).event(state)
