"""Computes the fingerprint, a short digest of everything that can change an answer."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from riparian.engine.scoring import nearness
from riparian.engine.scoring.prompt import ModelFiles, Prompt
from riparian.engine.scoring.stage import model_name
from riparian.schemas.defaults import FIRST_DEFAULTS, with_defaults_of
from riparian.schemas.facts import History
from riparian.schemas.input import MAIL_MASK_VERSION, MASK_VERSION, YEARS_VERSION
from riparian.schemas.task import ModelSpec, Task
from riparian.schemas.zones import zone_rules

_ESCALATE = "escalate."
# These parts name rules of reading input that were corrected after the first release, whose fingerprints lack them.
LATER_RULES = ("reading", "escalate.reading", "years", "frames", "none")
# Raise this version when stream_worker/sources/media gives different pixels for the same video or image.
_FRAMES_VERSION = "2"


_PARTS_IN_WORDS = {
    "task": "the task's keys",
    "weights": "{model}'s weights",
    "config": "{model}'s config.json or pooling",
    "tokenizer": "{model}'s tokenizer",
    "prompt": "the words that {model} is asked",
    "arithmetic": "{model}'s precision or device",
    "reading": "the release's rules for how {model} reads a text",
    "mask": "the release's rules for masks",
    "years": "the release's rules for times without a year",
    "frames": "the release's way to decode frames",
    "none": "the none check",
    "timezone": "the time zone's rules",
    "fitted": "the fit",
    "student": "the student",
    "student.arithmetic": "the student's arithmetic",
}


def part_in_words(name: str) -> str:
    """Returns what a part of a fingerprint stands for, for a report."""
    stage = stage_of(name)
    words = _PARTS_IN_WORDS.get(name.removeprefix(stage_prefix(stage)), name)
    return words.replace("{model}", model_name(stage) if stage else "the model")


def stage_prefix(stage: int) -> str:
    """Returns what begins the names of a stage's parts: "escalate." once for each stage before it."""
    return _ESCALATE * stage


def stage_of(name: str) -> int:
    """Returns the stage whose prefix begins this name."""
    stage = 0
    while name.startswith(stage_prefix(stage + 1)):
        stage += 1
    return stage


def fingerprint_parts(
    task: Task, models: Sequence[ModelFiles], arithmetics: Sequence[str], fitted: bytes | None
) -> dict[str, str]:
    """Returns a digest of each part. No part includes a path, so moving the weights changes nothing."""
    if models:  # A student may answer alone.
        task = _with_defaults_of_models(models)
    parts = {"task": task_digest(task)}
    for stage, ((checkpoint, prompt), arithmetic) in enumerate(zip(models, arithmetics, strict=True)):
        prefix = stage_prefix(stage)
        tag, config = without_unset(prompt.config)
        config |= without_unset(dict(prompt.checkpoint_settings))
        parts[f"{prefix}weights"] = checkpoint.digest
        parts[f"{prefix}config"] = json_digest([tag, config])
        parts[f"{prefix}tokenizer"] = prompt.tokenizer.digest
        parts[f"{prefix}prompt"] = json_digest(prompt.wording())
        parts[f"{prefix}arithmetic"] = arithmetic  # The arithmetic's name includes the precision.
        if prompt.reading is not None:
            parts[f"{prefix}reading"] = prompt.reading
    if (version := mask_version(task)) is not None:
        parts["mask"] = version
    if task.looks_back and not task.input.times_have_years:
        parts["years"] = YEARS_VERSION
    if task.input.timezone is not None:
        parts["timezone"] = hashlib.sha256(zone_rules(task.input.timezone)).hexdigest()
    if any(prompt.sees_frames for _, prompt in models):
        parts["frames"] = _FRAMES_VERSION
    if none_checked := [sorted(prompt.none_checked) for _, prompt in models if _has_later_none_rule(prompt)]:
        parts["none"] = json_digest([nearness.METHOD, none_checked])
    if fitted is not None:
        parts["fitted"] = hashlib.sha256(fitted).hexdigest()
    return parts


def mask_version(task: Task) -> str | None:
    mask = task.input.masking
    if mask is None:
        return None
    return MAIL_MASK_VERSION if mask.preset == "mail" else MASK_VERSION


def _has_later_none_rule(prompt: Prompt) -> bool:
    """Returns whether a none check moves an answer as none did in the first release, whose check changed no action."""
    task = prompt.task
    is_acted_on = bool(task.escalate or task.facts) or any(task.questions[name].actions for name in prompt.none_checked)
    return bool(prompt.none_checked) and (prompt.none_lowers_confidence or is_acted_on)


def first_fingerprint(task: Task, parts: dict[str, str]) -> str:
    """Returns the fingerprint that a task with these parts had under the first defaults and the first rules."""
    first_parts = {name: part for name, part in parts.items() if name not in LATER_RULES}
    first_parts["task"] = task_digest(with_defaults_of(1, task))
    if "mask" in parts:
        first_parts["mask"] = "log-1"
    return fingerprint(first_parts)


def _with_defaults_of_models(models: Sequence[ModelFiles]) -> Task:
    """Returns the task with an unset overflow, and each unset prior, replaced by its model's default."""
    first, *later = (model.prompt for model in models)
    escalations = []
    for escalate, prompt in zip(first.task.escalations(), later, strict=True):
        has_own_default = escalate.prior is None and prompt.prior != first.prior
        escalations.append(replace(escalate, prior=prompt.prior) if has_own_default else escalate)
    return replace(first.task, prior=first.prior, overflow=first.overflow).with_escalations(escalations)


def task_digest(task: Task) -> str:
    history = task.history or (History() if task.keeps_history else None)
    if history == History(**FIRST_DEFAULTS[History]):
        history = None  # In the first release, a task without [history] had these values.
    # Where today's default adds a check, the part "none" says so.
    none_check = FIRST_DEFAULTS[Task]["none_check"] if task.none_check is None else task.none_check
    task = replace(task.for_answers(), fitted=None, student=None, history=history, none_check=none_check)
    return json_digest(without_unset(task.with_models(_without_path)))


def _without_path(model: ModelSpec) -> ModelSpec:
    return replace(model, path="", revision=None, digest=None, precision=None)


def fingerprint(parts: dict[str, str]) -> str:
    return json_digest(parts)[:32]


def json_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


def without_unset(value: object) -> Any:
    """Leaves out each field that has its first default.

    So adding a key in a later release changes no fingerprint, while changing a default does.
    """
    if isinstance(value, dict):
        return {key: without_unset(item) for key, item in value.items()}
    if not isinstance(value, msgspec.Struct):
        return value
    first_defaults = FIRST_DEFAULTS.get(type(value), {})
    fields = {}
    for field in msgspec.structs.fields(value):
        item = getattr(value, field.name)
        if item != first_defaults.get(field.name, field.default):
            fields[field.encode_name] = without_unset(item)
    return [value.__struct_config__.tag, fields]
