"""Holds what `riparian distil` learns. Its file is safetensors, with one JSON entry of metadata.

The file has all that the student needs, its tokenizer too. It has no event's text: of the words that it was taught, it
keeps only how common each piece was, and hashes of the pairs of pieces that were in several events.
"""

import hashlib
import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from safetensors.numpy import load, save

from riparian.engine.fitted.checksum import BLANK_CHECKSUM, check_checksum, with_checksum
from riparian.engine.fitted.metadata import DAMAGE, read_metadata
from riparian.engine.scoring.fingerprint import fingerprint_parts, json_digest, mask_version, task_digest
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.student.margins import TriggerCut, trigger_cuts
from riparian.engine.student.network import Weights
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input, Task

log = logging.getLogger(__name__)

VERSION = 1
_MODEL_PARTS = ("weights", "config", "tokenizer", "prompt", "reading")


class Terms(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All of a student that isn't an array."""

    schema: int = VERSION
    teacher: str  # as `teacher_digest` gives it
    teacher_models: str  # as `models_digest` gives it
    teacher_names: list[str]  # the last part of each model's path
    unknown_piece: int | None  # the one that the tokenizer gives to what it can't spell
    room: int  # the most pieces that it reads of a text
    refuses_longer: bool = True  # whether its teacher refuses a longer text, or else cuts it
    none_checked: list[str]  # the questions that have a none logit after their options' logits
    trigger_cuts: list[TriggerCut]  # the task's, when it was distilled
    agreement: float  # what was promised. With 0, the student answers every event.
    least_margin: float  # It hands on an event with a smaller margin,
    most_novelty: float  # or with a larger novelty.
    checksum: str = BLANK_CHECKSUM


class Student(NamedTuple):
    terms: Terms
    weights: Weights
    tokenizer: str  # as JSON

    @property
    def answers_alone(self) -> bool:
        return self.terms.agreement == 0


def teacher_digest(task: Task, fitted: bytes | None) -> str:
    """Returns a digest of what decides the answer to a masked text, apart from the models' files."""
    answering = replace(
        task, name="", version=1, input=Input(mask=task.input.mask), facts=None, history=None, triggers=None
    )
    fit = None if fitted is None else hashlib.sha256(fitted).hexdigest()
    return json_digest([task_digest(answering), mask_version(task), fit])


def models_digest(models: Sequence[ModelFiles]) -> str:
    """Returns a digest of the models' parts of a fingerprint. Like a fit, a student holds in another precision."""
    parts = fingerprint_parts(models[0].prompt.task, models, [""] * len(models), fitted=None)
    return json_digest({name: part for name, part in parts.items() if name.rpartition(".")[2] in _MODEL_PARTS})


def model_names(task: Task) -> list[str]:
    return [Path(stage.model.path).name for stage in task.stages()]


def read_student(task: Task) -> bytes | None:
    try:
        return None if task.student is None else Path(task.student).read_bytes()
    except OSError as error:
        raise RiparianError(f"task {task.name}: its student {task.student}: {error.strerror}") from None


def encode(student: Student) -> bytes:
    tensors = {name: np.ascontiguousarray(array) for name, array in student.weights._asdict().items()}
    tensors["tokenizer"] = np.frombuffer(zlib.compress(student.tokenizer.encode()), np.uint8)
    terms = replace(student.terms, checksum=BLANK_CHECKSUM)
    return with_checksum(save(tensors, {"riparian": msgspec.json.encode(terms).decode()}))


def decode(data: bytes, task: Task, fitted: bytes | None) -> Student:
    """Reads a student's file. Raises RiparianError unless this task and this fit taught it."""
    subject = f"task {task.name}: its student"
    try:
        tensors = load(data)
        terms = read_metadata(data, Terms, VERSION, subject)
        check_checksum(data, terms.checksum)
        tokenizer = zlib.decompress(tensors.pop("tokenizer").tobytes()).decode()
    except DAMAGE as error:
        raise RiparianError(f"{subject} is damaged, or not from `riparian distil` ({error})") from None
    if terms.teacher != teacher_digest(task, fitted):
        raise _other_teacher(task, "other questions or actions, or another fit, mask, window or wording")
    student = Student(terms, Weights(**tensors), tokenizer)
    again = "Run `riparian distil` again."
    if student.answers_alone and terms.teacher_names != model_names(task):
        log.warning("%s answers alone, so it goes on as %s taught it. %s", subject, terms.teacher_names[0], again)
    if not student.answers_alone and not set(trigger_cuts(task)) <= set(terms.trigger_cuts):
        log.warning("%s was distilled for other triggers, so its promise doesn't cover these. %s", subject, again)
    return student


def check_teacher(student: Student, models: Sequence[ModelFiles]) -> None:
    if student.terms.teacher_models != models_digest(models):
        raise _other_teacher(models[0].prompt.task, "another model")


def _other_teacher(task: Task, difference: str) -> RiparianError:
    return RiparianError(
        f"task {task.name}: its student was taught with {difference}. "
        "Run `riparian distil` again, or take the line `student` out of the task."
    )
