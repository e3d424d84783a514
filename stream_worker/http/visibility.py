"""The rules for which decisions a caller may see, and how much of each."""

from msgspec.structs import replace

from riparian.schemas.decision import Decision, Failure
from riparian.stream_worker.http.keys import Caller

_ENGINE_FAILURE = Failure("engine_failure", "the engine failed on this event. An admin's key shows the cause.")


def may_watch(caller: Caller, decision: Decision, owner: object) -> bool:
    """Returns whether a caller may see a decision. `owner` is the caller who asked for it, or None for Kafka."""
    if caller.is_revoked or not caller.roles.allows_task(decision.task):
        return False
    return caller.roles.is_admin or owner is caller


def as_shown_to(caller: Caller, decision: Decision) -> Decision:
    """Hides the cause of an engine's failure from all but admins. It quotes an exception, which may name a path."""
    if decision.error is None or decision.error.code != "engine_failure" or caller.roles.is_admin:
        return decision
    return replace(decision, error=_ENGINE_FAILURE)
