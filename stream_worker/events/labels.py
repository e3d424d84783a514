"""Takes a record's labels out of its fields."""

from collections.abc import Sequence
from typing import Any

from riparian.schemas.event import PICKED
from riparian.schemas.input import with_fallbacks
from riparian.schemas.task import Input
from riparian.stream_worker.events.fields import lookup, without


def split_labels(
    content: dict[str, Any], mapping: Input, names: Sequence[str] | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a record's labels, and the rest. The state is taken from the rest, so the model never sees a label.

    `names` are the record's `label_fields`, if the caller knows them.
    """
    mapped = {}
    for question, path in mapping.labels.items():
        mapped[question] = lookup(content, path)
        content = without(content, path)
    if names is None:
        names = label_fields(content, mapping)
    if not names:
        return mapped, content
    labels = {}
    rest = content.copy()
    for name in names:
        if name not in rest:  # The task has mapped it to a question.
            continue
        value = rest.pop(name)
        if name != "labels":
            labels[name.removeprefix("labels.")] = value
        elif isinstance(value, dict):
            labels |= value
    return labels | mapped, rest


def label_fields(content: dict[str, Any], mapping: Input) -> list[str]:
    """Returns the names of a record's fields of labels, unless the task reads them as its state."""
    names = [name for name in content if name in ("labels", PICKED) or name.startswith("labels.")]
    return [
        name
        for name in names
        if not any(f"{path}.".startswith(f"{name}.") for path in with_fallbacks(*mapping.state_paths))
    ]
