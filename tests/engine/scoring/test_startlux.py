"""Checkpoints with a decision_config.json, judged by transformers over the whole text of the trained prompt."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Judge, RiparianError, Settings
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.scoring.kinds import load_prompt
from riparian.engine.scoring.startlux import rounds
from support import qwen, tiny
from support.commands import json_lines, riparian
from support.invariance import all_settings, check_invariance, streams
from support.pictures import scene
from support.sweeps import sampled
from support.tiny import make_task, save_task

WIDE = {"type": "choice", "instructions": "?", "criteria": [str(n) for n in range(27)]}
CHAT = (
    "<|im_start|>system\nApply the criterion to the evidence. Choose exactly one listed option. Answer with its letter "
    "only.<|im_end|>\n<|im_start|>user\nEvidence:\n{}\n\nQuestion: {}\nOptions:\n{}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


@pytest.fixture(scope="module")
def startlux(hybrid_model, tmp_path_factory):
    return qwen.write_decision_config(shutil.copytree(hybrid_model, tmp_path_factory.mktemp("startlux") / "model"))


@pytest.fixture(scope="module")
def encode(startlux):
    tokenizer = tokenizers.Tokenizer.from_file(str(startlux / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


@pytest.fixture(scope="module")
def read(startlux, encode):
    model = transformers.AutoModelForImageTextToText.from_pretrained(startlux).eval()

    @torch.inference_mode()
    def letters(state, question, lines, temperature):
        options = "\n".join(f"{chr(65 + n)}) {line}" for n, line in enumerate(lines))
        logits = model(torch.tensor([encode(CHAT.format(state, question, options))])).logits[0, -1].double()
        shifted = [logits[encode(chr(65 + n))[0]] + n % 3 / 2 for n in range(len(lines))]
        return (torch.stack(shifted) / temperature).softmax(0).numpy()

    return letters


def whole(folder, question, events, **keys):
    task = make_task(folder, questions={"q": {"instructions": " Why? "} | question}, **keys)
    prompt = load_prompt(task, Checkpoint(task.model))
    return prompt.whole(prompt.branches["q"], [prompt.event(*event)[0] for event in events])


@pytest.mark.parametrize(
    ("question", "options"),
    [
        ({"type": "noul"}, "A) yes\nB) no"),
        ({"type": "noul", "criteria": {"true": "it is", "false": "No"}}, "A) yes: it is\nB) no"),
        ({"type": "score", "criteria": ["minor", "major."]}, "A) 0: minor\nB) 1: major."),
        (
            {"type": "choice", "criteria": {"lost_card": "Lost card", "pin": " a PIN ", "fee": ""}},
            "A) lost_card\nB) pin: a PIN\nC) fee\nD) None of the above",
        ),
        ({"type": "choice", "criteria": {"C": "Rome", "option_2": "Bern"}}, "A) Rome\nB) Bern\nC) None of the above"),
        ({"type": "choice", "criteria": {"C": "Rome", "D": None}}, "A) C: Rome\nB) D\nC) None of the above"),
        ({"type": "choice", "criteria": ["one", "none of the above"]}, "A) one\nB) none of the above"),
    ],
)
def test_options_are_worded_as_in_training(startlux, encode, question, options):
    prompt = whole(startlux, question, [["It is late."]])
    assert prompt.text == CHAT.format("It is late.", "Why?", options)
    assert list(prompt.tokens) == encode(prompt.text)


@pytest.mark.parametrize(
    ("events", "evidence"),
    [
        ([[{}]], "(none)"),
        ([[{"é": [1, {"a": None}]}]], '{"é": [1, {"a": null}]}'),
        (
            [[[{"a": 1}, *range(7)]]],
            '[{"_index": 0, "a": 1}, ' + ", ".join(f'{{"_index": {n + 1}, "value": {n}}}' for n in range(7)) + "]",
        ),
        ([["One."], ["two"], ["Three."]], "One.\ntwo\nThree."),
        (
            [[None, scene(0)], ["Look.", scene(1)]],
            "{0}\n{0}\n\nLook.".format(f"<|vision_start|>{'<|image_pad|>' * 8}<|vision_end|>"),
        ),
    ],
)
def test_evidence_is_worded_as_in_training(startlux, encode, events, evidence):
    prompt = whole(startlux, {"type": "noul"}, events, max_pixels=qwen.MAX_PIXELS)
    assert prompt.text == CHAT.format(evidence, "Why?", "A) yes\nB) no")
    assert list(prompt.tokens) == encode(prompt.text)


def test_any_window_has_the_tokens_of_its_whole_text(startlux, encode):
    task = make_task(startlux)
    prompt = load_prompt(task, Checkpoint(task.model))

    @given(st.lists(st.text(" \n.'\"at7é€", max_size=8).map(str.strip).filter(bool), min_size=1, max_size=4))
    def check(states):
        shown = prompt.whole(prompt.branches["urgency"], [prompt.event(state)[0] for state in states])
        assert list(shown.tokens) == encode(shown.text)

    check()


def test_answers_have_the_temperatures_the_bias_and_the_none_check(startlux, read):
    judge = Judge(make_task(startlux, window={"size": 2}))
    for state, evidence in [("One.", "One."), ("two", "One.\ntwo"), ("3.", "One.\ntwo\n3."), ("4", "3.\n4")]:
        answers = judge.decide([state])[0].answers
        *listed, none = read(
            evidence, "What?", ["card: plastic", "card lost", "card late", "pin", "None of the above"], 2
        )
        np.testing.assert_allclose([*answers["intent"].probabilities.values()], listed / sum(listed), atol=1e-4)
        assert answers["intent"].none_probability == pytest.approx(none, abs=1e-4)
        assert answers["upset"].noul == pytest.approx(read(state, "Upset?", ["yes", "no"], 0.5)[0], abs=1e-4)
        levels = read(evidence, "Urgent?", ["0: low", "1: mid", "2: high"], 1)
        np.testing.assert_allclose([*answers["urgency"].probabilities.values()], levels, atol=1e-4)


@pytest.mark.parametrize(("count", "none_check", "sizes"), [(26, True, [13, 13]), (53, False, [18, 18, 17])])
def test_more_options_than_letters_go_through_rounds(startlux, read, tmp_path, count, none_check, sizes):
    names = [f"n{number}" for number in range(count)]
    question = {"type": "choice", "instructions": "Which?", "criteria": names}
    task = make_task(startlux, questions={"q": question}, none_check=none_check, prior="content-free")
    first, finalists = {}, []
    for group in np.split(np.array(names), np.cumsum(sizes)[:-1]):
        first |= dict(zip(group, read("hi", "Which?", group, 2), strict=True))
        finalists += sorted(group, key=first.get, reverse=True)[:3]
    final = read("hi", "Which?", finalists + ["None of the above"] * none_check, 2)
    rest = {name: first[name] for name in names if name not in finalists}
    expected = {name: 0.001 * share / sum(rest.values()) for name, share in rest.items()}
    expected |= dict(zip(finalists, 0.999 * final / final[: len(finalists)].sum(), strict=False))
    (decision,) = Judge(task).decide(["hi"])
    assert list(decision.answers["q"].probabilities) == names
    assert decision.answers["q"].probabilities == pytest.approx(expected, rel=1e-3)
    assert decision.answers["q"].none_probability == (pytest.approx(final[-1], rel=1e-3) if none_check else None)
    shown = json_lines(riparian("prompt", save_task(tmp_path / "task.toml", task), "-", input="hi\n").stdout)
    assert [len(line["options"]) for line in shown] == sizes
    assert sum(len(line["tokens"]) for line in shown) == decision.usage.input_tokens


def test_too_many_finalists_are_cut_to_the_best_and_the_earlier_of_equals():
    assert rounds.finalists([1, 5, 5, 9, 2, 2], [[0, 1, 2], [3, 4, 5]], 2, 4) == [1, 2, 3, 4]
    assert rounds.finalists([1, 5, 5, 9, 2, 2], [[0, 1, 2], [3, 4, 5]], 2, 2) == [3, 1]


def test_an_event_costs_only_its_own_tokens(startlux):
    judge = Judge(make_task(startlux, window={"size": 9}, questions={"q": tiny.QUESTIONS["urgency"]}))
    costs = [judge.decide([f"{n}{'x' * 30}."])[0].usage.computed_tokens for n in range(6)]
    assert costs[1:] == [33 + judge._loaded_task.stages[0].scorer.question_tokens] * 5


def test_a_final_round_leaves_each_key_its_state(startlux):
    task = make_task(startlux, window={"size": 6}, questions={"wide": WIDE})

    def cost(states):
        judge = Judge(task)
        judge._loaded_task.stages[0].engine.cache.states.budget = states
        events = ({"key": str(n % 4), "state": f"{n}{'x' * 30}."} for n in range(40))
        return sum(judge.decide([event])[0].usage.computed_tokens for event in events)

    assert cost(9) <= cost(1000) + 2 * 40  # the blank line may run twice


@pytest.mark.slow
def test_nothing_but_the_window_changes_an_answer(startlux):
    task = make_task(startlux, window={"size": 2}, questions={"wide": WIDE, "upset": tiny.QUESTIONS["upset"]})
    settings(max_examples=sampled(5, 10))(
        given(streams, all_settings, st.randoms())(lambda a, b, c: check_invariance(task, a, b, c))
    )()


def test_v1_has_no_none_check_and_each_setting_is_in_the_fingerprint(startlux, tmp_path):
    folder, fingerprints = shutil.copytree(startlux, tmp_path / "model"), set()
    for keys in [{}, {"format": "StartLux-Decision-v1"}, {"temperature_by_type": {}}, {"wide_choice": {"keep": 2}}]:
        judge = Judge(make_task(qwen.write_decision_config(folder, **keys)), Settings(cache_mb=0))
        assert (judge.decide(["hi"])[0].answers["intent"].none_probability is None) == ("format" in keys)
        fingerprints.add(judge.fingerprint)
    assert len(fingerprints) == 4


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        ({"prompt_attention": "bidirectional"}, {}, "every token attends to later ones"),
        ({"letter_token_ids": [*range(26)]}, {}, "not letter_token_ids"),
        ({"letter_bias": [0]}, {}, "decision_config.json: .*letter_bias"),
        ({"temperature_by_type": {"noul": 0}}, {}, "decision_config.json: .*temperature_by_type"),
        ({}, {"layout": "questions-first"}, "layout can't be set"),
        ({}, {"system": "Be kind."}, "system can't be set"),
        ({}, {"questions": {"q": tiny.QUESTIONS["upset"] | {"cue": "So:"}}}, "questions.q.cue can't be set"),
    ],
)
def test_what_would_give_other_answers_than_in_training_is_refused(startlux, tmp_path, config, keys, message):
    with pytest.raises(RiparianError, match=message):
        Judge(make_task(qwen.write_decision_config(shutil.copytree(startlux, tmp_path / "model"), **config), **keys))


def test_a_bidirectional_checkpoint_is_known_by_config_json_alone(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"jev_prompt_attention": "bidirectional"}))
    with pytest.raises(RiparianError, match=r"jev_prompt_attention = 'bidirectional'.*Use a causal checkpoint"):
        Judge(make_task(tmp_path))
