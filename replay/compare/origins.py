"""Says what made each side's decisions, and in what the two sides differ."""

from msgspec.structs import replace

from riparian.engine.scoring.fingerprint import stage_prefix
from riparian.replay.compare.report import Origin
from riparian.replay.recording.entries import RanTask
from riparian.stream_worker.state.digests import trigger_digest

# The other parts of a fingerprint have names that a reader knows.
_PART_NAMES = {"task": "task file", "fitted": "fit"}


def described(origin: Origin, ran_tasks: list[RanTask]) -> Origin:
    """Returns the origin with the models of the first of these tasks that has its fingerprint, if one has."""
    for ran in ran_tasks:
        if ran.fingerprint == origin.fingerprint:
            models = [stage.model for stage in ran.task.stages()]
            paths = ", then ".join(model.path for model in models)
            precisions = ", then ".join(str(model.precision) for model in models)
            return replace(origin, model=paths, precision=precisions)
    return origin


def differences(a: list[Origin], b: list[Origin], ran_in_a: list[RanTask], ran_in_b: list[RanTask]) -> list[str]:
    """Returns the names of what is known to differ between two sides."""
    aspects: dict[str, list[set[object]]] = {
        "task": [{origin.task for origin in side} for side in (a, b)],
        "version": [{origin.version for origin in side} for side in (a, b)],
    }
    if ran_in_a and ran_in_b:
        aspects["model"] = [{_weights(ran) for ran in side} for side in (ran_in_a, ran_in_b)]
        aspects["precision"] = [{origin.precision for origin in side} for side in (a, b)]
        aspects["triggers or output"] = [{trigger_digest(ran.task) for ran in side} for side in (ran_in_a, ran_in_b)]
    found = [name for name, (in_a, in_b) in aspects.items() if in_a != in_b]
    ours, theirs = ({origin.fingerprint for origin in side} for side in (a, b))
    if ours != theirs:
        found.append(_fingerprint_difference(ours - theirs, theirs - ours, ran_in_a + ran_in_b))
    return found


def _weights(ran: RanTask) -> tuple[str | None, ...]:
    """Returns the digests of a task's weights. Its models are the same if those are, wherever they lie."""
    return tuple(ran.parts.get(f"{stage_prefix(stage)}weights") for stage in range(len(ran.task.stages())))


def _fingerprint_difference(only_a: set[str], only_b: set[str], ran_tasks: list[RanTask]) -> str:
    parts = {ran.fingerprint: ran.parts for ran in ran_tasks}
    if len(only_a) != 1 or len(only_b) != 1 or not only_a | only_b <= parts.keys():
        return "fingerprint"
    first, second = (parts[fingerprint] for fingerprint in (*only_a, *only_b))
    changed = [_PART_NAMES.get(part, part) for part in first | second if first.get(part) != second.get(part)]
    return f"fingerprint ({', '.join(changed)})"
