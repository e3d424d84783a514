"""Fires and clears triggers. They depend on probabilities, counts and event time, and never on the wall clock."""

from collections import OrderedDict
from typing import NamedTuple

from msgspec.structs import replace

from riparian.schemas.decision import Decision, trigger_probability
from riparian.schemas.durations import duration_ms
from riparian.schemas.task import Task
from riparian.schemas.triggers import Change, Trigger, TriggerState, TriggerStates
from riparian.stream_worker.events.elapsed import DAY_MS, Elapsed, exact_elapsed, shift_ms
from riparian.stream_worker.state.losses import Loss

# A calm event is one under `clear_below`. If this many in a row are older than the last alarm, then the alarm's time is
# taken to be wrong.
_TO_DOUBT_A_DISTANT_ALARM = 2  # The alarm is more than a day after the calm events.
_TO_DOUBT_ONE_ALARM = 5
_TO_DOUBT_TWO_ALARMS = 1000


def step(
    trigger: Trigger, state: TriggerState, probability: float, time_ms: int | None
) -> tuple[TriggerState, Change | None]:
    """Returns a trigger's state after one more event of a key, and the change to report."""
    off = TriggerState(state.question, state.option)
    if state.is_on and trigger.clear_below is not None:
        if probability >= trigger.clear_below:
            return replace(off, is_on=True, alarm_ms=_alarm_times(state, time_ms)), None
        calming, is_calm = _after_calm_event(trigger, state, time_ms)
        if is_calm:
            return off, "cleared"
        return calming, None

    if probability <= trigger.above:
        return off, None
    streak = 1 if state.is_on else state.streak + 1  # It is on only if an edit has just removed `clear_below`.
    if trigger.clear_below is None:
        if streak < trigger.after:
            return replace(off, streak=streak), None
        return replace(off, streak=trigger.after - 1), "fired"  # The next event above the threshold fires it again.
    alarmed = replace(off, alarm_ms=_alarm_times(state, time_ms))
    if streak < trigger.after:
        return replace(alarmed, streak=streak), None
    return replace(alarmed, is_on=True), "fired"


def _step_by_elapsed_times(
    trigger: Trigger, state: TriggerState, probability: float, time_ms: int | None, elapsed: Elapsed
) -> tuple[TriggerState, Change | None]:
    """Calls `step` with the stored times shifted to their true gaps from the event, and then shifts them back."""
    if elapsed is exact_elapsed:
        return step(trigger, state, probability, time_ms)
    stored = [one for one in (*state.alarm_ms, state.since_ms, state.late_since_ms) if one is not None]
    moved = {one: one + shift_ms(elapsed, one, time_ms) for one in stored}
    state, change = step(trigger, _with_times(state, moved), probability, time_ms)
    return _with_times(state, {new: old for old, new in moved.items()}), change


def _with_times(state: TriggerState, new_times: dict[int, int]) -> TriggerState:
    since_ms, late_since_ms = (
        None if one is None else new_times.get(one, one) for one in (state.since_ms, state.late_since_ms)
    )
    alarm_ms = tuple(new_times.get(one, one) for one in state.alarm_ms)
    return replace(state, alarm_ms=alarm_ms, since_ms=since_ms, late_since_ms=late_since_ms)


def _alarm_times(state: TriggerState, time_ms: int | None) -> tuple[int, ...]:
    return state.alarm_ms if time_ms is None else tuple(sorted((*state.alarm_ms, time_ms))[-2:])


def _after_calm_event(trigger: Trigger, state: TriggerState, time_ms: int | None) -> tuple[TriggerState, bool]:
    """Returns the state of a trigger that is on after an event under `clear_below`, and whether that clears it.

    An event from before the last alarm is late, and says nothing about the time after the alarm. But the alarm's own
    time may be wrong. So a long streak of late events can clear the trigger too.
    """
    # A state of the first release has no alarm times, and its streak began after the last alarm.
    alarm_ms = state.alarm_ms or (() if state.since_ms is None else (state.since_ms,))
    if time_ms is None or all(alarm <= time_ms for alarm in alarm_ms):
        since_ms = _earliest(state.since_ms, time_ms)
        state = replace(state, streak=state.streak + 1, since_ms=since_ms, late_streak=0, late_since_ms=None)
        return state, _has_lasted(trigger, state.streak, since_ms, time_ms)

    if sum(alarm > time_ms for alarm in alarm_ms) > 1:
        needed = _TO_DOUBT_TWO_ALARMS
    else:
        needed = _TO_DOUBT_A_DISTANT_ALARM if alarm_ms[-1] - time_ms > DAY_MS else _TO_DOUBT_ONE_ALARM
    streak = state.late_streak + 1
    # A very late event in the streak mustn't make the calm period seem longer than it is.
    is_very_late = needed == _TO_DOUBT_TWO_ALARMS and streak < needed
    since_ms = state.late_since_ms if is_very_late else _earliest(state.late_since_ms, time_ms)
    state = replace(state, late_streak=streak, late_since_ms=since_ms)
    return state, streak >= needed and _has_lasted(trigger, streak, since_ms, time_ms)


def _earliest(*times_ms: int | None) -> int | None:
    return min((time_ms for time_ms in times_ms if time_ms is not None), default=None)


def _has_lasted(trigger: Trigger, streak: int, since_ms: int | None, time_ms: int | None) -> bool:
    """Returns whether a streak of calm events is as long as `clear_after`."""
    if isinstance(trigger.clear_after, int):
        return streak >= trigger.clear_after
    if time_ms is None or since_ms is None:
        return False
    return time_ms - since_ms >= duration_ms(trigger.clear_after, "clear_after")


class Move(NamedTuple):
    """What one decision did to the triggers of its stream."""

    changes: dict[str, Change]
    before: TriggerStates  # the states of the decision's key
    after: TriggerStates
    forgotten_keys: tuple[str | None, ...] = ()  # the keys that were evicted to make room
    losses: tuple[Loss, ...] = ()


class Triggers:
    """The states of one stream's triggers, by key. A key whose triggers are all off, with no streak, takes no room."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[str | None, TriggerStates] = OrderedDict()  # the key seen longest ago comes first
        self._restored_at: dict[str | None, tuple[int, int]] = {}

    def advance(
        self, task: Task, decision: Decision, time_ms: int | None, elapsed: Elapsed = exact_elapsed
    ) -> Move | None:
        """Advances the triggers by a key's next decision. Returns None if the decision doesn't affect them."""
        key = decision.key
        if decision.answers is None or not task.triggers or self._has_counted(decision):
            return None
        before = self._by_key.get(key, {})
        changes: dict[str, Change] = {}
        # A trigger that an edit has removed stays on, so that it doesn't fire again if the edit is undone.
        after = {name: state for name, state in before.items() if state.is_on and name not in task.triggers}
        losses = []
        for name, trigger in task.triggers.items():
            at_rest = TriggerState(trigger.question, trigger.watched_option)
            state = before.get(name, at_rest)
            if (state.question, state.option) != (at_rest.question, at_rest.option):
                if state.is_on:
                    losses.append(Loss("triggers", "edit"))
                state = at_rest
            probability = trigger_probability(decision.answers[state.question], state.option)
            state, change = _step_by_elapsed_times(trigger, state, probability, time_ms, elapsed)
            if change is not None:
                changes[name] = change
            if state != at_rest:
                after[name] = state

        self.restore(key, after)
        forgotten_keys = []
        while len(self._by_key) > task.max_keys:
            forgotten_keys.append(self._by_key.popitem(last=False)[0])
            losses.append(Loss("triggers", "max_keys"))
        return Move(changes, before, after, tuple(forgotten_keys), tuple(losses))

    def _has_counted(self, decision: Decision) -> bool:
        """Returns whether the restored state already includes this event. At-least-once delivery may repeat one."""
        position = self._restored_at.get(decision.key)
        if position is None:
            return False
        if (decision.source.offset or 0, decision.source.item or 0) <= position:
            return True
        del self._restored_at[decision.key]
        return False

    def restore(self, key: str | None, states: TriggerStates, position: tuple[int, int] | None = None) -> None:
        """Sets a key's states as of the event at this offset and item. Restore the least recently seen key first."""
        self._by_key.pop(key, None)
        if states:
            self._by_key[key] = states
        if position is not None:
            self._restored_at[key] = position

    def clear(self) -> list[str | None]:
        """Forgets every key, and returns them."""
        keys = list(self._by_key)
        self._by_key.clear()
        self._restored_at.clear()
        return keys
