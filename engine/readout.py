"""From logits to answers.

A question's options form a trie of their tokens. Each fork takes a softmax over its own tokens alone, and an option's
probability is the product along its path. That sums to 1 without the rest of the vocabulary.
"""

from collections.abc import Sequence
from math import fsum

from riparian.engine.tokenizer import Tokens
from riparian.schemas.decision import Answer, ChoiceAnswer, NoulAnswer, ScoreAnswer
from riparian.schemas.task import Choice, Noul, Question


def forks(options: Sequence[Tokens]) -> dict[Tokens, dict[int, list[int]]]:
    """For each prefix after which options part ways: the next tokens, each with the options that take it."""
    trie: dict[Tokens, dict[int, list[int]]] = {}
    for option, tokens in enumerate(options):
        for length, token in enumerate(tokens):
            trie.setdefault(tokens[:length], {}).setdefault(token, []).append(option)
    return {prefix: ways for prefix, ways in trie.items() if len(ways) > 1}


def answer(question: Question, probabilities: list[float]) -> Answer:
    if isinstance(question, Noul):
        return NoulAnswer(probabilities[0])
    count, top = len(probabilities), max(probabilities)
    mode = probabilities.index(top)
    names = list(question.criteria)
    if isinstance(question, Choice):
        confidence = 1.0 if count == 1 else min(1.0, max(0.0, (count * top - 1) / (count - 1)))
        return ChoiceAnswer(names[mode], confidence, dict(zip(names, probabilities, strict=True)))
    levels = [str(level) for level in range(count)]
    spread = fsum([p * abs(level - mode) for level, p in enumerate(probabilities)])
    even_spread = fsum([abs(level - (count - 1) / 2) for level in range(count)]) / count
    return ScoreAnswer(
        score=fsum([level * p for level, p in enumerate(probabilities)]),
        confidence=max(0.0, 1 - spread / even_spread),
        legend=dict(zip(levels, names, strict=True)),
        probabilities=dict(zip(levels, probabilities, strict=True)),
    )
