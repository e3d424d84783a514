"""The two kinds of failure: one stops a command, the other costs one event."""

from typing import Literal

ErrorCode = Literal[
    "empty",
    "too_large",
    "too_deep",
    "invalid_text",
    "invalid_json",
    "invalid_image",
    "invalid_row",
    "invalid_record",
    "invalid_field",
    "missing_field",
    "unread_fields",
    "no_match",
    "overflow",
    "unreadable",
    "image_unsupported",
    "text_unsupported",
    "no_route",
    "unkeyed_message",
    "not_finite",
    "invalid_answer",
    "engine_failure",
]


class RiparianError(Exception):
    """A task, model, file or broker can't be used. The message says where, what, and what to do."""


class EngineBroken(RiparianError):
    """An engine that had started now fails on every input, so no event is to blame."""


class Unanswerable(RiparianError):
    """The model can't be asked a task's questions. `question` names the one at fault, if it is one alone."""

    def __init__(self, task: str, cause: str, question: str | None = None) -> None:
        location = f"task {task}" if question is None else f"task {task}: questions.{question}"
        super().__init__(f"{location}: {cause}")
        self.cause = cause
        self.question = question

    def __reduce__(self) -> tuple[type[RiparianError], tuple[str]]:
        return RiparianError, (str(self),)  # so that it can cross from one process to another


class EventError(Exception):
    """One event can't be judged. It gets an `error` decision, and the stream goes on."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message


class Unreachable(RiparianError):
    """Kafka, or a service that it needs, can't be used now, but a later try may succeed."""
