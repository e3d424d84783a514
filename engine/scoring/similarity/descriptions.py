"""Finds the questions that an unfitted encoder can't answer, because their options don't say what events are about."""

import re

from riparian.schemas.task import Noul, Question, Score

# These words affirm, deny or grade. An encoder tells topics apart, but hardly tells these words apart.
_YES_OR_NO = re.compile(r"yes|no|true|false")
_DENIAL = re.compile(r"not|no|non")
_VERDICT = re.compile(
    r"yes|no|not|y|n|true|false|ja|nein|nee|oui|non|s[ií]|sim|não|agree|disagree|maybe|unknown|none|it|is|does"
    r"|low|mid|medium|moderate|high|normal|critical|p?\d\d?|stars?"
    r"|very|strongly|extremely|highly|quite|somewhat|slightly|moderately|little|bit|at|all"
)
_UNREAD = "an encoder doesn't read the question, and compares each event with"
_OR_FIT = "or run `riparian fit` on labelled events."


def undescribed(question: Question) -> str | None:
    """Returns why an unfitted encoder can't answer this question, or None if it can."""
    words = {option: re.findall(r"\w+", (about or option).casefold()) for option, about in question.options.items()}
    if isinstance(question, Score):
        bare = [level for level in words if len(words[level]) < 2] or _alike_without(_VERDICT, words)
    else:
        bare = _bare_verdicts(words) or _alike_without(_DENIAL, words)
    if not bare:
        return None
    if isinstance(question, Noul):
        return (
            f"{_UNREAD} what yes and no stand for. "
            f'Describe both, as in criteria = {{ true = "an advert", false = "a personal message" }}, {_OR_FIT}'
        )
    if isinstance(question, Score):
        return (
            f'{_UNREAD} each level\'s words. "{bare[0]}" describes no event. Say in a few words what the events of '
            f'each level are about, as in "an outage that stops all payments", {_OR_FIT}'
        )
    return (
        f'{_UNREAD} what each option stands for. "{bare[0]}" describes no event. '
        f'Describe the options, as in criteria = {{ "{bare[0]}" = "an advert or a prize", ... }}, {_OR_FIT}'
    )


def _bare_verdicts(words: dict[str, list[str]]) -> list[str]:
    """Returns the options that are only a yes or a no, or all of them if none is more than a verdict.

    A single other verdict word may be an ordinary option. "sim" is Portuguese for yes, and also a phone's card.
    """
    verdicts = [option for option, own in words.items() if own and all(map(_VERDICT.fullmatch, own))]
    if len(verdicts) == len(words) > 1:
        return verdicts
    return [option for option in verdicts if any(map(_YES_OR_NO.fullmatch, words[option]))]


def _alike_without(ignored: re.Pattern[str], words: dict[str, list[str]]) -> list[str]:
    """Returns the options that differ from an earlier one by such words alone, as "not urgent" and "urgent" do."""
    first_words: dict[tuple[str, ...], list[str]] = {}
    alike = []
    for option, own in words.items():
        topic = tuple(word for word in own if not ignored.fullmatch(word) and word != "a")
        if first_words.setdefault(topic, own) != own:
            alike.append(option)
    return alike
