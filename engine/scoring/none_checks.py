"""Says which choices get a none check, which gives the probability that no option fits an event."""

import re

from riparian.schemas.questions import NONE
from riparian.schemas.task import Choice, NoneCheckSetting, Task

_ANY_SUBJECT = r"( (topic|subject|matter|thing|issue|question|request|message|event|line|enquir|inquir|categor)\w*)"
_CATCH_ALL = re.compile(
    r"(an?|any|all|the)? ?(others?|another|misc|miscellaneous|general|unknown|unrelated|irrelevant|off topic)"
    rf"{_ANY_SUBJECT}?|none|neither|neutral|(the )?rest|else|fallback|n a|oos|out of scope|uncategori[sz]ed"
    r"|unclassified|not (relevant|applicable|listed)|sonstiges?|anderes?|autres?|divers|otr[oa]s?|outr[oa]s?"
    r"|altro|overige?"
)
_CATCH_ALL_PHRASE = re.compile(
    rf"\b((any|some|every)thing else|(none|neither) of (the above|these|those)|(any|all) other{_ANY_SUBJECT})\b"
)


def none_check_setting(task: Task, name: str) -> NoneCheckSetting | None:
    """Returns what the task says about one question's check. None leaves it to the model."""
    question = task.questions[name]
    if not isinstance(question, Choice) or NONE in question.options:
        return False
    return task.none_check if question.none_check is None else question.none_check


def is_check_on(task: Task, name: str, by_default: bool) -> bool:
    """Returns whether a question uses a check that a fit or a checkpoint has learnt."""
    setting = none_check_setting(task, name)
    return setting if isinstance(setting, bool) else by_default


def is_none_watched(task: Task, name: str) -> bool:
    """Returns whether a trigger needs the question's check."""
    triggers = (task.triggers or {}).values()
    is_watched = any(trigger.question == name and trigger.option == NONE for trigger in triggers)
    return is_watched and NONE not in task.questions[name].options


def covers_everything(question: Choice) -> bool:
    """Returns whether the options' words suggest that every event has one, so that a check could only do harm.

    Two options are usually a thing and its opposite, as spam and not spam are.
    """
    return len(question.options) == 2 or names_catch_all(question)


def names_catch_all(question: Choice) -> bool:
    texts = [text for pair in question.options.items() for text in pair if text]
    words = [" ".join(re.findall(r"[^\W_]+", text.casefold())) for text in texts]
    return any(_CATCH_ALL.fullmatch(own) or _CATCH_ALL_PHRASE.search(own) for own in words)
