"""Finds the questions that an unfitted encoder can't answer, because their options resemble no event."""

import re

from riparian.schemas.task import Noul, Question, Score

_LEAST_WORDS = 3  # of a level that describes events, and doesn't only grade them
_YES_OR_NO = ("yes", "no", "true", "false")
# One of these may be an option like any other, as "sim" is for a phone company. A question of nothing else has none.
_VERDICT = re.compile(
    r"y|n|ja|nein|nee|oui|non|s[ií]|sim|não|maybe|unknown|none"
    r"|(very )?(low|mid|medium|moderate|high|normal|critical)|p?\d\d?( stars?)?"
)
_UNREAD = "an encoder doesn't read the question, and compares each event with"
_OR_FIT = "or run `riparian fit` on labelled events."


def undescribed(question: Question) -> str | None:
    """Returns why comparing an event with this question's options would give answers without meaning, if it would."""
    if isinstance(question, Score):
        short = [level for level in question.criteria if len(level.split()) < _LEAST_WORDS]
        if not short:
            return None
        return (
            f'{_UNREAD} each level\'s words. "{short[0]}" resembles no event. Describe each level in {_LEAST_WORDS} '
            f'words or more, as in "an outage that stops all payments", {_OR_FIT}'
        )

    texts = {option: _plain(description or option) for option, description in question.options.items()}
    bare = [option for option, text in texts.items() if text in _YES_OR_NO]
    if not bare and len(texts) > 1 and all(_VERDICT.fullmatch(text) for text in texts.values()):
        bare = list(texts)
    if not bare:
        return None
    if isinstance(question, Noul):
        return (
            f"{_UNREAD} what yes and no stand for. "
            f'Describe both, as in criteria = {{ true = "an advert", false = "a personal message" }}, {_OR_FIT}'
        )
    return (
        f'{_UNREAD} what each option stands for. "{bare[0]}" resembles no event. '
        f'Describe the options, as in criteria = {{ "{bare[0]}" = "an advert or a prize", ... }}, {_OR_FIT}'
    )


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
