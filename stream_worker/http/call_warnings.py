"""The warnings of a reply. They say where a call's questions were not answered as its caller may expect."""

from collections.abc import Iterator, Mapping

from riparian.schemas.decision import Answer
from riparian.schemas.systemone import AskedQuestion
from riparian.schemas.task import Noul, Question, doubts_about
from riparian.stream_worker.http.questions import has_same_options, rewords
from riparian.stream_worker.pipeline.loaded_task import LoadedTask


def warnings_about(
    asked: Mapping[str, AskedQuestion], served: LoadedTask, used: LoadedTask, answers: Mapping[str, Answer]
) -> list[str]:
    """Finds a reply's warnings.

    `used` is `served` with the call's questions. `asked` is empty if the call has no questions of its own.
    """
    warnings = list(doubts_about(used.task.questions)) if asked else []
    warnings += _lost_fits(served, used)
    for name, question in asked.items():
        has_escalated = answers[name].escalated and used.cascade.escalates_to_language_model(name)
        if (
            has_escalated
            and served.cascade.keeps_fit(name, used.cascade)
            and rewords(question, served.task.questions[name])
        ):
            warnings.append(
                f"questions.{name}: the second model read the task's instructions and not the call's, to keep the fit. "
                "To ask something else, give the question another name."
            )
    return warnings


def _lost_fits(served: LoadedTask, used: LoadedTask) -> Iterator[str]:
    fitted_names = served.fitted.questions
    fitted = {name: question for name, question in served.task.questions.items() if name in fitted_names}
    for name, question in used.task.questions.items():
        if name in fitted:
            cause = None if served.cascade.keeps_fit(name, used.cascade) else _cause(question, fitted[name])
        else:
            twins = [own_name for own_name, own in fitted.items() if _is_renamed(question, own, served)]
            cause = f'the fit belongs to the name "{twins[0]}"' if twins else None
        if cause is not None:
            yield f"questions.{name}: it was answered without the task's fit, because {cause}. Expect a worse answer."


def _cause(question: Question, own: Question) -> str:
    if not has_same_options(question, own):
        return "its type or its criteria are not the task's"
    if question.instructions != own.instructions:
        return "its instructions are not the task's, and a language model reads them"
    return "the call's none_check, or the other questions that it asks, change the prompt that was fitted"


def _is_renamed(question: Question, own: Question, served: LoadedTask) -> bool:
    """Returns whether a question seems to be the fitted question `own` under another name."""
    if not has_same_options(question, own):
        return False
    is_bare = isinstance(question, Noul) and not any(question.options.values())
    return question.instructions == own.instructions or not (is_bare or served.reads_instructions)
