"""Holds what `riparian fit` learns. Its file is safetensors, with one JSON entry of metadata."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from riparian.engine.fitted import migrations
from riparian.engine.fitted.blends import Blend
from riparian.engine.fitted.checksum import BLANK_CHECKSUM, check_checksum, with_checksum
from riparian.engine.fitted.metadata import DAMAGE, read_metadata
from riparian.engine.fitted.summaries import Summary
from riparian.engine.fitted.trees import TREE_DEPTH, Trees
from riparian.engine.scoring.nearness import FittedCheck
from riparian.engine.scoring.prompt import ModelFiles, Prompt
from riparian.engine.scoring.readout import FieldHead, Readout
from riparian.engine.scoring.stage import model_name
from riparian.engine.scoring.words import WordHead
from riparian.schemas.defaults import DEFAULTS_VERSION
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task

# Version 2 adds heads on fields and words, which a reader of version 1 would leave out without a word. A file that has
# neither is written as version 1.
VERSION = 2

_Tensors: TypeAlias = dict[str, NDArray[Any]]
# One row for each label that a question was fitted on, oldest first. Its columns are the event's two `EventDigests`,
# and a digest of the event with its label.
ExampleDigests: TypeAlias = NDArray[np.uint32]
_ESCALATE = "escalate/"  # begins the names of a stage's tensors, once for each stage before it
_EXAMPLES = "examples/"

_TREE_ARRAYS = ("start", "options", "features", "thresholds", "missing_left", "leaves")


@dataclass
class FittedEscalation:
    """What was learnt for a stage after the first. Each dictionary is by question."""

    readouts: dict[str, Readout] = field(default_factory=dict)
    blends: dict[str, Blend] = field(default_factory=dict)  # of the logits so far with this stage's


@dataclass
class Fitted:
    """The contents of a fitted file. Each dictionary is by question."""

    readouts: dict[str, Readout] = field(default_factory=dict)  # of the first stage
    seen: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))  # digests of the fitted events
    escalations: list[FittedEscalation] = field(default_factory=list)  # one for each later stage
    trees: dict[str, Trees] = field(default_factory=dict)
    defaults: int = DEFAULTS_VERSION  # the version of the defaults with which it was learnt
    examples: dict[str, ExampleDigests] = field(default_factory=dict)  # by question
    summaries: dict[str, Summary] = field(default_factory=dict)  # of its answers to the events that it was given

    @classmethod
    def blank(cls, models: Sequence[ModelFiles]) -> "Fitted":
        """Returns a fit for these models in which nothing is learnt yet."""
        return cls(escalations=[FittedEscalation() for _ in models[1:]])

    @property
    def questions(self) -> set[str]:
        """The names of the questions for which anything was learnt."""
        later = {name for escalation in self.escalations for name in (*escalation.readouts, *escalation.blends)}
        return {*self.readouts, *later, *self.trees}

    @property
    def readouts_by_stage(self) -> list[dict[str, Readout]]:
        return [self.readouts, *(escalation.readouts for escalation in self.escalations)]


class Provenance(NamedTuple):
    """What a fit was made from. It can be read even if the task's models or prompts have changed since."""

    questions: set[str]  # the task's questions that were fitted
    examples: dict[str, ExampleDigests]
    seen: NDArray[np.uint64]
    defaults: int
    summaries: dict[str, Summary]

    def is_unlisted(self, question: str) -> bool:
        """Returns whether a question was fitted by a release that kept only `seen`, and no list of its examples."""
        return question in self.questions and question not in self.examples


class _StoredCheck(msgspec.Struct):
    cut: float
    steepness: float
    is_default: bool


class _Question(msgspec.Struct, omit_defaults=True):
    prompt_digest: str = msgspec.field(name="wording")
    scale: float
    layer: Annotated[int, msgspec.Meta(ge=1)] | None
    none_check: _StoredCheck | None = None
    fields: tuple[str, ...] = ()
    has_words: bool = False


class _StoredBlend(msgspec.Struct):
    # One for each stage up to its own. A stage whose plain read-out won has no `_Question` to hold its digest.
    prompt_digests: list[str] = msgspec.field(name="wordings")
    blend: Blend


class _LaterStage(msgspec.Struct, omit_defaults=True):
    weights: str
    questions: dict[str, _Question]
    blends: dict[str, _StoredBlend]
    escalate: "_LaterStage | None" = None  # the stage after it


class _StoredTrees(msgspec.Struct):
    prompt_digests: list[str] = msgspec.field(name="wordings")  # one for each stage, and then the facts' digest
    reads_model: bool


# Unknown fields are refused. Otherwise a file whose key "checksum" is damaged would pass for one without a checksum.
class _Metadata(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    schema: int
    weights: str  # the digest of the model's weights
    questions: dict[str, _Question]
    escalate: _LaterStage | None = None
    trees: dict[str, _StoredTrees] = {}
    summaries: dict[str, Summary] = {}
    defaults: int = 1
    checksum: str | None = None  # The first releases wrote none.

    def later_stages(self) -> list[_LaterStage]:
        stages = []
        stage = self.escalate
        while stage is not None:
            stages.append(stage)
            stage = stage.escalate
        return stages


def read_fitted(task: Task) -> bytes | None:
    try:
        return None if task.fitted is None else Path(task.fitted).read_bytes()
    except OSError as error:
        raise RiparianError(f"task {task.name}: its fitted file {task.fitted}: {error.strerror}") from None


def with_its_defaults(task: Task, data: bytes | None) -> Task:
    """Returns the task with the defaults that its fit was made with written out."""
    if data is None:
        return task
    try:
        _, metadata = _read(data, f"task {task.name}: its fitted file")
    except DAMAGE:
        return task  # `decode` says what is wrong with it.
    stage_count = 1 + len(metadata.later_stages())
    return migrations.with_fitted_defaults(task, metadata.defaults, stage_count, has_trees=bool(metadata.trees))


def provenance(data: bytes | None, task: Task) -> Provenance:
    """Reads what a fitted file was made from. Raises RiparianError if it is damaged."""
    if data is None:
        return Provenance(set(), {}, Fitted().seen, DEFAULTS_VERSION, {})
    subject = f"task {task.name}: its fitted file"
    try:
        tensors, metadata = _read(data, subject)
        examples = _load_examples(tensors, task.questions)
        seen = tensors["seen"]
    except DAMAGE as error:
        raise _damaged(subject, error) from None
    questions = {*examples, *metadata.questions, *metadata.trees}
    for stage in metadata.later_stages():
        questions |= {*stage.questions, *stage.blends}
    return Provenance(questions & task.questions.keys(), examples, seen, metadata.defaults, metadata.summaries)


def encode(fitted: Fitted, models: Sequence[ModelFiles]) -> bytes:
    """Returns the fitted file of a task whose stages have these models."""
    tensors: _Tensors = {"seen": fitted.seen}
    tensors |= {f"{_EXAMPLES}{name}": digests for name, digests in fitted.examples.items()}
    first = models[0]
    readouts = [readout for stage in fitted.readouts_by_stage for readout in stage.values()]
    version = VERSION if any(one.fields is not None or one.words is not None for one in readouts) else 1
    metadata = _Metadata(version, first.checkpoint.digest, _store(fitted.readouts, first.prompt, tensors, ""))
    metadata.defaults = fitted.defaults
    metadata.summaries = fitted.summaries
    metadata.checksum = BLANK_CHECKSUM
    previous: _Metadata | _LaterStage = metadata
    for stage, (model, escalation) in enumerate(zip(models[1:], fitted.escalations, strict=True), start=1):
        questions = _store(escalation.readouts, model.prompt, tensors, _ESCALATE * stage)
        so_far = models[: stage + 1]
        blends = {name: _StoredBlend(_prompt_digests(so_far, name), blend) for name, blend in escalation.blends.items()}
        previous.escalate = _LaterStage(model.checkpoint.digest, questions, blends)
        previous = previous.escalate
    for name, trees in fitted.trees.items():
        metadata.trees[name] = _StoredTrees(_tree_digests(models, name), trees.reads_model)
        tensors |= {f"trees/{part}/{name}": np.ascontiguousarray(getattr(trees, part)) for part in _TREE_ARRAYS}
    return with_checksum(save(tensors, {"riparian": msgspec.json.encode(metadata).decode()}))


def decode(data: bytes | None, models: Sequence[ModelFiles], ignoring: Collection[str] = ()) -> Fitted:
    """Reads a fitted file. Raises RiparianError unless it was fitted to these weights and these prompts."""
    fitted = Fitted.blank(models)
    if data is None:
        return fitted
    task = models[0].prompt.task
    subject = f"task {task.name}: its fitted file"
    wanted = [name for name in task.questions if name not in ignoring]
    try:
        tensors, metadata = _read(data, subject)
        fitted.readouts = _load(metadata, models[0], wanted, tensors, "", subject)
        fitted.seen = tensors["seen"]
        fitted.defaults = metadata.defaults
        fitted.examples = _load_examples(tensors, wanted)
        fitted.summaries = {name: metadata.summaries[name] for name in wanted if name in metadata.summaries}
        # The task may have gained or lost its last stages since the fit.
        for stage, stored in enumerate(metadata.later_stages()[: len(fitted.escalations)], start=1):
            stage_subject = f"{subject}, for {model_name(stage)},"
            readouts = _load(stored, models[stage], wanted, tensors, _ESCALATE * stage, stage_subject)
            blends = _load_blends(stored, models[: stage + 1], wanted, subject)
            fitted.escalations[stage - 1] = FittedEscalation(readouts, blends)
        for name in wanted:
            if name in metadata.trees:
                fitted.trees[name] = _load_trees(metadata.trees[name], models, name, tensors, subject)
    except DAMAGE as error:
        raise RiparianError(f"{_damaged(subject, error)}. Restore it, or run `riparian fit` again.") from None
    return fitted


def _damaged(subject: str, error: Exception) -> RiparianError:
    return RiparianError(f"{subject} is damaged, or not from `riparian fit` ({error})")


def _load_examples(tensors: _Tensors, questions: Collection[str]) -> dict[str, ExampleDigests]:
    return {name: tensors[_EXAMPLES + name].reshape(-1, 3) for name in questions if _EXAMPLES + name in tensors}


def _prompt_digest(prompt: Prompt, question: str) -> str:
    """Returns a digest of all that decides how the model sees a question and an event."""
    parts = prompt.question_wording(question)
    mask = prompt.task.input.masking
    if mask is not None:  # A head that has learnt from masked texts can't read those of another mask.
        parts = [parts, mask]
    if prompt.task.input.crop is not None:
        parts = [parts, prompt.task.input.crop]
    if prompt.reads_facts and prompt.task.facts:
        parts = [parts, _facts_digest(prompt.task)]
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


def _prompt_digests(models: Sequence[ModelFiles], question: str) -> list[str]:
    return [_prompt_digest(model.prompt, question) for model in models if question in model.prompt.task.questions]


def _facts_digest(task: Task) -> str:
    """Returns a digest of what a task's facts mean."""
    facts = [(name, fact.op, fact.field, fact.within) for name, fact in (task.facts or {}).items()]
    size = migrations.stored_history_size(task)
    return hashlib.sha256(msgspec.json.encode([facts, size, task.input.key_paths, task.input.time])).hexdigest()


def _tree_digests(models: Sequence[ModelFiles], question: str) -> list[str]:
    return [*_prompt_digests(models, question), _facts_digest(models[0].prompt.task)]


def _changed_prompt(subject: str, question: str) -> RiparianError:
    return RiparianError(
        f'{subject} was made for another wording of "{question}", or another mask, [facts] or [history]. '
        "Run `riparian fit` again."
    )


def _store(readouts: Mapping[str, Readout], prompt: Prompt, tensors: _Tensors, prefix: str) -> dict[str, _Question]:
    """Adds one stage's arrays to `tensors`, and returns the rest of its read-outs."""
    questions = {}
    for name, readout in readouts.items():
        tensors[f"{prefix}bias/{name}"] = readout.bias
        if readout.head is not None:
            tensors[f"{prefix}head/{name}"] = np.ascontiguousarray(readout.head)
        questions[name] = _Question(_prompt_digest(prompt, name), readout.scale, readout.layer)
        if (check := readout.none_check) is not None:
            tensors[f"{prefix}none/rows/{name}"] = check.rows.astype(np.float16)
            tensors[f"{prefix}none/offsets/{name}"] = check.offsets
            questions[name].none_check = _StoredCheck(check.cut, check.steepness, check.is_default)
        if readout.fields is not None:
            tensors[f"{prefix}fields/{name}"] = np.ascontiguousarray(readout.fields.rows)
            questions[name].fields = readout.fields.names
        if (words := readout.words) is not None:
            tensors[f"{prefix}words/terms/{name}"] = words.terms
            tensors[f"{prefix}words/rarities/{name}"] = words.rarities
            tensors[f"{prefix}words/rows/{name}"] = np.ascontiguousarray(words.rows, np.float16)
            questions[name].has_words = True
    return questions


def _read(data: bytes, subject: str) -> tuple[_Tensors, _Metadata]:
    """Returns what a file holds. Raises one of `DAMAGE` if it is damaged."""
    tensors = load(data)
    metadata = read_metadata(data, _Metadata, VERSION, subject)
    if metadata.checksum is None:
        migrations.check_values(tensors)
    else:
        check_checksum(data, metadata.checksum)
    return tensors, metadata


def _load(
    stored: _Metadata | _LaterStage, model: ModelFiles, wanted: list[str], tensors: _Tensors, prefix: str, subject: str
) -> dict[str, Readout]:
    """Returns one stage's read-outs."""
    checkpoint, prompt = model
    if stored.weights != checkpoint.digest:
        raise RiparianError(f"{subject} was made with another model. Run `riparian fit` again.")
    readouts = {}
    for name in wanted:
        question = stored.questions.get(name)
        if question is None or name not in prompt.task.questions:
            continue
        if question.prompt_digest != _prompt_digest(prompt, name):
            raise _changed_prompt(subject, name)
        options = len(prompt.task.questions[name].options)
        head = None
        if question.layer is not None:
            if question.layer > prompt.config.num_hidden_layers:
                raise ValueError("no such layer")
            head = tensors[f"{prefix}head/{name}"].reshape(options, prompt.head_width(name))
        bias = tensors[f"{prefix}bias/{name}"].reshape(options)
        check = None
        if question.none_check is not None:
            rows = tensors[f"{prefix}none/rows/{name}"].astype(np.float32).reshape(-1, prompt.head_width(name))
            offsets = tensors[f"{prefix}none/offsets/{name}"].reshape(options)
            check = FittedCheck(rows, offsets, *msgspec.structs.astuple(question.none_check))
        fields = FieldHead(question.fields, tensors[f"{prefix}fields/{name}"]) if question.fields else None
        words = None
        if question.has_words:
            terms, rarities, rows = (tensors[f"{prefix}words/{part}/{name}"] for part in ("terms", "rarities", "rows"))
            words = WordHead(terms, rarities, rows.astype(np.float32).reshape(len(terms), options))
        readouts[name] = Readout(question.scale, bias, head, question.layer, check, fields, words)
    return readouts


def _load_blends(
    stored: _LaterStage, models: Sequence[ModelFiles], wanted: list[str], subject: str
) -> dict[str, Blend]:
    blends = {}
    for name in wanted:
        stored_blend = stored.blends.get(name)
        if stored_blend is None or name not in models[-1].prompt.task.questions:
            continue
        if stored_blend.prompt_digests != _prompt_digests(models, name):
            raise _changed_prompt(subject, name)
        options = range(len(models[0].prompt.task.questions[name].options))
        if not set(stored_blend.blend.unlabelled) < set(options):
            raise ValueError("a blend doesn't suit its question's options")
        blends[name] = stored_blend.blend
    return blends


def _load_trees(
    stored: _StoredTrees, models: Sequence[ModelFiles], name: str, tensors: _Tensors, subject: str
) -> Trees:
    if stored.prompt_digests != _tree_digests(models, name):
        raise _changed_prompt(subject, name)
    task = models[0].prompt.task
    trees = Trees(stored.reads_model, *(tensors[f"trees/{part}/{name}"] for part in _TREE_ARRAYS))
    options = len(task.questions[name].options)
    width = len(task.facts or ()) + (options if trees.reads_model else 0)
    count, leaves = len(trees.options), 2**TREE_DEPTH
    shapes = [getattr(trees, part).shape for part in _TREE_ARRAYS]
    if shapes != [(options,), (count,), *[(count, leaves - 1)] * 3, (count, leaves)]:
        raise ValueError("the trees' arrays don't suit each other")
    is_finite = np.isfinite(trees.leaves).all() and np.isfinite(trees.start).all()
    if not (is_finite and np.isin(trees.options, range(options)).all() and np.isin(trees.features, range(width)).all()):
        raise ValueError("the trees don't suit their question")
    return trees
