"""What a text encoder reads of fields, emoji and styled letters, and what it refuses as unreadable."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.structs import replace

from riparian import Judge, Task
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.scoring.kinds import load_prompt
from support import release
from support.commands import json_lines, riparian
from support.encoders import TOKENIZERS, write_bert
from support.tiny import DESCRIBED, make_task, save_task

THAI = "บัตรของฉันถูกขโมย"


def prompt_of(model, **keys):
    task = make_task(model, **{"questions": DESCRIBED} | keys)
    return load_prompt(task, Checkpoint(task.model))


def styled(text, small_a):
    return "".join(chr(ord(small_a) + ord(one) - ord("a")) if one.islower() else one for one in text)


def full_width(text):
    return styled(text, "\N{FULLWIDTH LATIN SMALL LETTER A}")


@pytest.fixture(scope="module")
def prompt(encoder):
    return prompt_of(encoder)


@pytest.fixture(scope="module")
def judge(encoder):
    return Judge(make_task(encoder, questions=DESCRIBED))


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\t"])
def test_a_line_break_in_a_field_is_a_space(prompt, gap):
    def tokens(gap):
        return prompt.event({"body": f"my{gap}card", "thread": [{"text": f"is{gap}lost"}]})[0].tokens

    assert tokens(gap) == tokens(" ")


def test_each_field_is_a_line_with_its_name(prompt):
    state = {"body": 'my "card"\\', "amount": 12.5, "paid": True, "shop": {"name": "Café", "tags": ["a", None]}}
    text = 'body: my "card"\\\namount: 12.5\npaid: true\nshop: name: Café\ntags: a\nnull'
    assert prompt.event(state)[0].text == text


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("my card🙏", "my card 🙏"),
        ("😭😭lost card", "😭😭 lost card"),
        ("lost💳card!", "lost 💳 card!"),
        ("cafe\u0301❤️❤️", "cafe ❤️❤️"),
        ("my pin👨‍👩‍👧", "my pin 👨‍👩‍👧"),
        ("my cardบัตร", "my card บัตร"),
        ("the card→late, " * 3 + "x" * 40, "the card → late, " * 3 + "x" * 40),
        (full_width("my card🙏"), "my card 🙏"),
        (full_width("c") + "ard\N{FULLWIDTH DIGIT ONE}", "card1"),
        (styled("lost card", "\N{MATHEMATICAL BOLD SMALL A}"), "lost card"),
    ],
)
def test_the_known_part_of_an_unknown_word_is_read(prompt, written, meant):
    assert list(prompt.event(written)[0].tokens) == TOKENIZERS["bert"]().encode(meant).ids


@pytest.mark.parametrize("model_type", TOKENIZERS)
def test_full_width_letters_are_plain_ones_to_each_family(tmp_path, model_type):
    prompt = prompt_of(write_bert(tmp_path, model_type))
    assert prompt.event(full_width("my card"))[0].tokens == prompt.event("my card")[0].tokens


@pytest.mark.parametrize("model_type", TOKENIZERS)
@pytest.mark.slow
def test_known_text_keeps_its_tokens(tmp_path, model_type):
    prompt, library = prompt_of(write_bert(tmp_path, model_type)), TOKENIZERS[model_type]()

    @given(st.lists(st.sampled_from([" ", "\n", "card", "My", "7", "!", "é", "\u200b", "🙏"]), max_size=6).map("".join))
    def check(text):
        encoding = library.encode(text)
        assume(not {"[UNK]", "<unk>"} & set(map(library.id_to_token, encoding.ids)))
        assert list(prompt.text_tokens(text)) == encoding.ids

    check()


def test_a_respelled_text_is_truncated_to_the_room(encoder):
    prompt = prompt_of(encoder, overflow="truncate")
    segment, truncated = prompt.event("card🙏lost " * 5000)
    assert (segment.tokens, truncated) == (prompt.event("card 🙏 lost " * 42)[0].tokens, True)


@pytest.mark.parametrize(
    "state",
    [
        "😀👍🎉",
        "😡 😡!!!",
        THAI,
        f"pin {THAI}",
        "\u200b\u200b",
        "\ufffd\ufffd",
        {"description": "บัตร"},
        {"a": "\u200b"},
    ],
)
def test_a_text_that_is_mostly_unknown_is_unreadable(judge, state):
    (decision,) = judge.decide([{"state": state}])
    assert (decision.answers, decision.error.code) == (None, "unreadable")


@pytest.mark.parametrize(
    "state", ["no " + "😡" * 20, "my card is lost บัตร", "lost " + "f0" * 64, "...", {"note": ""}, {"n": 5, "a": "😀"}]
)
def test_a_text_with_some_unknown_words_is_judged(judge, state):
    assert judge.decide([{"state": state}])[0].status == "ok"


def test_a_prefix_makes_no_text_readable(encoder):
    task = make_task(encoder, questions=DESCRIBED)
    task = replace(task, model=replace(task.model, prefix="query: "))
    assert Judge(task).decide(["😀"])[0].error.code == "unreadable"


def test_a_fit_that_reads_only_facts_judges_any_text(tmp_path):
    folder = release.users_folder(tmp_path / "user", release.SECOND)
    plain, thai = Judge(Task.load(folder / "value-trees.toml")).decide(
        [{"state": state, "amount": 80} for state in ("the card", THAI)]
    )
    assert thai.answers == plain.answers is not None


def test_an_event_is_explained_though_one_field_alone_is_unreadable(encoder, tmp_path):
    task = save_task(tmp_path / "task.toml", make_task(encoder, questions=DESCRIBED))
    done = riparian("explain", task, "-", input='{"body": "my card", "mood": "\\ud83d\\ude21"}\n')
    (explanation,) = json_lines(done.stdout)
    assert {omission["name"] for omission in explanation["without"]} == {"body", "mood"}
