"""Riparian judges event streams with a language model. These names are its public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from riparian.schemas.decision import Answer, ChoiceAnswer, Decision, NoulAnswer, ScoreAnswer
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import Event
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.engine.settings import Settings
    from riparian.stream_worker.judge import Judge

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
]

# Imported on first use, so that code which only reads decisions loads no engine.
_LAZY = {"Judge": "riparian.stream_worker.judge", "Settings": "riparian.engine.settings"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'riparian' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
