"""Riparian judges event streams with a language model. These names are its public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riparian.engine.devices.settings import Settings
    from riparian.learning.api import distil, evaluate, fit
    from riparian.schemas.decision import Answer, ChoiceAnswer, Decision, NoulAnswer, ScoreAnswer
    from riparian.schemas.errors import RiparianError
    from riparian.schemas.event import Event
    from riparian.schemas.task import Task
    from riparian.stream_worker.apps.judge import Judge

__all__ = [
    "Answer",
    "ChoiceAnswer",
    "Decision",
    "Event",
    "Judge",
    "NoulAnswer",
    "RiparianError",
    "ScoreAnswer",
    "Settings",
    "Task",
    "distil",
    "evaluate",
    "fit",
]

# Each name is imported on first use. So code that only reads decisions loads no engine, and the command can take
# charge of Ctrl-C before anything slow is imported.
_MODULES = {
    "Answer": "schemas.decision",
    "ChoiceAnswer": "schemas.decision",
    "Decision": "schemas.decision",
    "Event": "schemas.event",
    "Judge": "stream_worker.apps.judge",
    "NoulAnswer": "schemas.decision",
    "RiparianError": "schemas.errors",
    "ScoreAnswer": "schemas.decision",
    "Settings": "engine.devices.settings",
    "Task": "schemas.task",
    "distil": "learning.api",
    "evaluate": "learning.api",
    "fit": "learning.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'riparian' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"riparian.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
