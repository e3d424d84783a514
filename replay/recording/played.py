"""One event of a replay, and which of its recorded decisions the replay must give again."""

from dataclasses import dataclass, field

from riparian.schemas.decision import Decision, Failure
from riparian.schemas.event import Event
from riparian.schemas.recording import EventEntry
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.state.windows import WindowSnapshot


def is_judged(decision: Decision, refusal: Failure | None = None) -> bool:
    """Returns whether a decision follows from the event and the task alone, and not from load, routes or a fault.

    `refusal` is why the replay refuses the same record, if it does.
    """
    if decision.error is None:
        return decision.status == "ok" or decision.reason in ("empty", "duplicate")
    if decision.error.code == "too_large":
        return not _outgrew_its_topic(decision, refusal)
    return decision.error.code not in ("engine_failure", "invalid_answer", "no_route", "unkeyed_message")


def _outgrew_its_topic(decision: Decision, refusal: Failure | None) -> bool:
    """Returns whether a `too_large` error stands in for a decision that its output topic had no room for.

    Such an error keeps the usage, window and reason of the decision that it replaced. A record or an image that is too
    large has none of these, and the replay refuses it as too large again.
    """
    if decision.source.topic is None:
        return False
    was_admitted = decision.usage.input_tokens > 0 or any((decision.window, decision.reason, decision.facts))
    replaced_another_error = refusal is not None and refusal.code != "too_large"
    return was_admitted or replaced_another_error


@dataclass(slots=True, eq=False, kw_only=True)
class Played:
    """Holds an event's row of a job, and what was recorded for it."""

    job: Job
    row: int
    index: int  # of its entry in the recording
    entry: EventEntry
    recorded: list[Decision]
    is_chosen: bool = True
    comparable: list[Decision] = field(init=False)  # the recorded decisions that the replay must give again

    def __post_init__(self) -> None:
        outcome = self.job.batch.unjudged.get(self.row)
        refusal = outcome if isinstance(outcome, Failure) else None
        self.comparable = [decision for decision in self.recorded if is_judged(decision, refusal)]

    @property
    def event(self) -> Event:
        return self.job.batch.events[self.row]

    @property
    def decision(self) -> Decision:
        return self.job.decisions[self.row]

    @property
    def window(self) -> WindowSnapshot | None:
        """What the model saw, unless the event was refused or its answers were known."""
        return self.job.batch.windows.get(self.row)

    @property
    def frame_digest(self) -> str | None:
        return self.job.batch.frame_digest(self.row)

    @property
    def outgrew_its_topic(self) -> bool:
        """Whether its decision was replaced by an error after it had moved the triggers."""
        return any(decision.error and decision.error.code == "too_large" for decision in self.recorded)
