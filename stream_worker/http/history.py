"""A call has no earlier events. These rules refuse what would need them, because the answer would be wrong."""

from riparian.schemas.task import Task
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

_ADVICE = "and a call has none. Post the events to /v1/events, or send them in order to the WebSocket /v1/stream"


def fitted_to_windows(loaded_task: LoadedTask) -> list[str]:
    """Returns the names of the questions whose fit was learnt from windows of several events."""
    task = loaded_task.task
    if task.window is None or task.window.size == task.window.stride == 1:
        return []
    fitted = loaded_task.fitted.questions
    return [name for name, question in task.questions.items() if name in fitted and question.scope == "window"]


def check_facts_need_no_history(task: Task) -> None:
    if task.facts_look_back:
        names = [name for name, fact in (task.facts or {}).items() if fact.op != "value"]
        cause = f"the facts of task {task.name} ({', '.join(names)}) need the history of a key's earlier events"
        raise Refusal(422, "needs_history", f"{cause}, {_ADVICE}", "model")


def check_fits_need_no_window(served: LoadedTask, asked: LoadedTask) -> None:
    """Refuses a call that would use a fit to windows. `asked` is `served` with the call's questions."""
    for name in fitted_to_windows(served):
        if asked.task.questions.get(name) == served.task.questions[name]:
            message = f'"{name}" was fitted to a window of earlier events, {_ADVICE}, or ask only the other questions'
            raise Refusal(422, "needs_history", message, "questions", name)
