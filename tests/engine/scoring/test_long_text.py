"""A text far longer than the model's context costs no more than the context does."""

import resource
import threading

import pytest

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.scoring.kinds import load_prompt
from riparian.schemas.errors import EventError
from support.commands import json_lines, riparian
from support.encoders import TOKENIZERS, write_bert
from support.tiny import make_task, write_llama, write_task

CONTEXT = 131_072
TEXTS = {
    "words": lambda size: "".join(f"the card {n * 7919}. " for n in range(size // 20)),
    "one long word": lambda size: "Message" * (size // 7),
    "four bytes each": lambda size: "😀" * (size // 4),
}


@pytest.fixture(scope="module")
def roomy_model(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("roomy"), max_position_embeddings=CONTEXT)


def prompt_of(model, **keys):
    task = make_task(model, **keys)
    return load_prompt(task, Checkpoint(task.model))


@pytest.mark.parametrize("kind", TEXTS)
def test_a_refusal_tokenises_in_small_pieces_and_stops_past_the_room(roomy_model, monkeypatch, kind):
    prompt, lengths = prompt_of(roomy_model), []
    tokenise = prompt.tokenizer.text
    monkeypatch.setattr(prompt.tokenizer, "text", lambda text: lengths.append(len(text)) or tokenise(text))
    with pytest.raises(EventError, match="leaves room for"):
        prompt.event(TEXTS[kind](10_000_000))
    assert max(lengths) < 30_000
    assert sum(lengths) < 3 * CONTEXT


@pytest.mark.parametrize("model_type", TOKENIZERS)
@pytest.mark.parametrize(
    "unit", ["x" * 150 + " ", "x", " ", "\u200b"], ids=["long words", "one word", "spaces", "marks"]
)
def test_an_encoder_tokenises_little_of_a_huge_text_with_few_tokens(tmp_path, monkeypatch, model_type, unit):
    prompt, lengths = prompt_of(write_bert(tmp_path, model_type), overflow="error"), []
    tokenise = prompt.tokenizer.text
    monkeypatch.setattr(prompt.tokenizer, "text", lambda text: lengths.append(len(text)) or tokenise(text))
    with pytest.raises(EventError, match="leaves room for 126"):
        prompt.event("my " + unit * (2_000_000 // len(unit)) + " card")
    assert sum(lengths) < 300_000


def test_a_huge_text_with_few_tokens_can_be_truncated(encoder):
    prompt = prompt_of(encoder, overflow="truncate")
    segment, truncated = prompt.event("my card" + " " * 1_000_000 + "pin")
    assert (segment.tokens, truncated) == (prompt.text_tokens("my card"), True)


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.slow
def test_a_truncated_text_is_the_longest_beginning_that_fits(roomy_model, kind):
    prompt, text = prompt_of(roomy_model, overflow="truncate"), TEXTS[kind](2_000_000)
    segment, truncated = prompt.event(text)
    kept = segment.text.removeprefix('Message: "').removesuffix('"\n')
    assert (truncated, text.startswith(kept)) == (True, True)
    assert prompt.room - 4 < len(segment.tokens) <= prompt.room
    assert prompt.event(kept) == (segment, False)


def test_other_threads_run_while_a_long_text_is_tokenised(roomy_model):
    tokenizer, text = prompt_of(roomy_model).tokenizer, TEXTS["words"](400_000)
    turns, is_done = [0], threading.Event()

    def heartbeat():
        while not is_done.wait(0.001):
            turns[0] += 1

    threading.Thread(target=heartbeat).start()
    before = turns[0]
    tokenizer.text(text)
    during = turns[0] - before
    is_done.set()
    assert during > 5  # if the GIL were held, it could have a turn only before and after


@pytest.mark.slow
def test_a_long_context_starts_and_refuses_a_long_line_under_a_limit_on_memory(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))

    model = write_llama(tmp_path / "model", max_position_embeddings=2_000_000)  # whose cache would reserve 9 GB
    lines = f"the card\n{TEXTS['words'](4_000_000)}\n"
    task = write_task(tmp_path / "task.toml", model)
    done = riparian("run", task, "-", "--threads", 2, input=lines, status=1, preexec_fn=limit_memory)
    assert [one.get("error", {}).get("code") for one in json_lines(done.stdout)] == [None, "overflow"]
