"""Fires and clears triggers. They depend on answers, facts and event time, and never on the wall clock."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from riparian.schemas.decision import Answer, Decision, trigger_probability
from riparian.schemas.durations import duration_ms
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Task
from riparian.schemas.triggers import Change, Trigger, TriggerState, TriggerStates
from riparian.stream_worker.events.elapsed import DAY_MS, Elapsed, exact_elapsed, shift_ms
from riparian.stream_worker.state.losses import Loss

# A calm event is one under `clear_below`. If this many in a row are older than the last alarm, then the alarm's time is
# taken to be wrong.
_TO_DOUBT_A_DISTANT_ALARM = 2  # The alarm is more than a day after the calm events.
_TO_DOUBT_ONE_ALARM = 5
_TO_DOUBT_TWO_ALARMS = 1000


def level_of(trigger: Trigger, answers: Mapping[str, Answer], facts: FactValues | None) -> float | None:
    """Returns what a trigger compares with its thresholds: a probability, or a fact, which may be null."""
    if trigger.fact is not None:
        return (facts or {}).get(trigger.fact)
    return trigger_probability(answers[trigger.watched], trigger.watched_option)


def step(
    trigger: Trigger, state: TriggerState, level: float | None, time_ms: int | None
) -> tuple[TriggerState, Change | None]:
    """Returns a trigger's state after one more event of a key, and the change to report."""
    if not state.is_warm or trigger.warm_up is None:
        state = _warmed(trigger, state, time_ms)
    if level is None:
        return state, None
    off = TriggerState(state.question, state.option, first_ms=state.first_ms, is_warm=state.is_warm)
    if state.is_on and trigger.clear_below is not None:
        if level >= trigger.clear_below:
            return replace(off, is_on=True, alarm_ms=_alarm_times(state, time_ms)), None
        calming, is_calm = _after_calm_event(trigger, state, time_ms)
        if is_calm:
            return off, "cleared"
        return calming, None

    if trigger.within is not None:
        counted, count = _in_burst(trigger, off, state.burst_ms, level > trigger.threshold, time_ms)
    elif level > trigger.threshold:
        count = 1 if state.is_on else state.streak + 1  # It is on only if an edit has just removed `clear_below`.
        counted = replace(off, streak=min(count, trigger.after - 1))
    else:
        counted, count = off, 0
    fires = count >= trigger.after and (trigger.warm_up is None or state.is_warm)
    if trigger.clear_below is None or count == 0:
        return counted, "fired" if fires else None
    alarm_ms = _alarm_times(state, time_ms)
    if fires:
        return replace(off, is_on=True, alarm_ms=alarm_ms), "fired"
    return replace(counted, alarm_ms=alarm_ms), None


def _warmed(trigger: Trigger, state: TriggerState, time_ms: int | None) -> TriggerState:
    """A warm-up counts from the earliest time, so that a first event from the future doesn't make it endless."""
    if trigger.warm_up is None:
        return replace(state, first_ms=None, is_warm=False) if state.is_warm or state.first_ms is not None else state
    if time_ms is None:
        return state
    first_ms = time_ms if state.first_ms is None else min(state.first_ms, time_ms)
    if time_ms - first_ms > duration_ms(trigger.warm_up, "warm_up"):
        return replace(state, first_ms=None, is_warm=True)
    return replace(state, first_ms=first_ms)


def _in_burst(
    trigger: Trigger, off: TriggerState, earlier_ms: tuple[int, ...], is_above: bool, time_ms: int | None
) -> tuple[TriggerState, int]:
    """Returns the state, and how many events were above the threshold within the duration that this one ends.

    It keeps the latest times, which the next event needs, and the last that came, which it needs if the clock was set
    back or those times are wrong. In a stream that is in order, they are the same.
    """
    if time_ms is None:
        return replace(off, burst_ms=earlier_ms), 0
    start_ms = time_ms - duration_ms(trigger.within or "", "within")
    times = [one for one in earlier_ms if one >= start_ms - DAY_MS]  # The day is for senders whose clocks differ.
    if not is_above:
        return replace(off, burst_ms=tuple(times)), 0
    times.append(time_ms)
    needed, rows = trigger.after - 1, range(len(times))
    kept = {*rows[-needed:], *sorted(rows, key=times.__getitem__)[-needed:]}
    count = sum(start_ms <= one <= time_ms for one in times)
    return replace(off, burst_ms=tuple(times[row] for row in sorted(kept))), count


def _step_by_elapsed_times(
    trigger: Trigger, state: TriggerState, level: float | None, time_ms: int | None, elapsed: Elapsed
) -> tuple[TriggerState, Change | None]:
    """Calls `step` with the stored times shifted to their true gaps from the event, and then shifts them back."""
    if elapsed is exact_elapsed:
        return step(trigger, state, level, time_ms)
    stored = (*state.alarm_ms, *state.burst_ms, state.since_ms, state.late_since_ms, state.first_ms)
    moved = {one: one + shift_ms(elapsed, one, time_ms) for one in stored if one is not None}
    state, change = step(trigger, _with_times(state, moved), level, time_ms)
    return _with_times(state, {new: old for old, new in moved.items()}), change


def _with_times(state: TriggerState, new_times: dict[int, int]) -> TriggerState:
    def moved(time_ms: int | None) -> int | None:
        return None if time_ms is None else new_times.get(time_ms, time_ms)

    return replace(
        state,
        alarm_ms=tuple(new_times.get(one, one) for one in state.alarm_ms),
        burst_ms=tuple(new_times.get(one, one) for one in state.burst_ms),
        since_ms=moved(state.since_ms),
        late_since_ms=moved(state.late_since_ms),
        first_ms=moved(state.first_ms),
    )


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


def _counts(task: Task, decision: Decision) -> bool:
    """A hard rule needs no answers, so it holds when a deadline has passed or the model has failed."""
    if decision.answers is not None:
        return True
    has_rules = any(trigger.fact is not None for trigger in (task.triggers or {}).values())
    return has_rules and decision.facts is not None and decision.reason != "context"


class Move(NamedTuple):
    """What one decision did to the triggers of its stream."""

    changes: dict[str, Change]
    before: TriggerStates  # the states of the decision's key
    after: TriggerStates
    forgotten_keys: tuple[str | None, ...] = ()  # the keys that were evicted to make room
    losses: tuple[Loss, ...] = ()


class Triggers:
    """The states of one stream's triggers, by key. A key whose triggers remember nothing takes no room."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[str | None, TriggerStates] = OrderedDict()  # the key seen longest ago comes first
        self._restored_at: dict[str | None, tuple[int, int]] = {}

    def advance(
        self, task: Task, decision: Decision, time_ms: int | None, elapsed: Elapsed = exact_elapsed
    ) -> Move | None:
        """Advances the triggers by a key's next decision. Returns None if the decision doesn't affect them."""
        key = decision.key
        if not task.triggers or not _counts(task, decision) or self._has_counted(decision):
            return None
        before = self._by_key.get(key, {})
        changes: dict[str, Change] = {}
        # A trigger that an edit has removed stays on, so that it doesn't fire again if the edit is undone.
        after = {name: state for name, state in before.items() if state.is_on and name not in task.triggers}
        losses = []
        for name, trigger in task.triggers.items():
            at_rest = TriggerState(trigger.watched, trigger.watched_option)
            state = before.get(name, at_rest)
            if (state.question, state.option) != (at_rest.question, at_rest.option):
                if state.is_on:
                    losses.append(Loss("triggers", "edit"))
                state = at_rest
            if decision.answers is not None or trigger.fact is not None:
                level = level_of(trigger, decision.answers or {}, decision.facts)
                state, change = _step_by_elapsed_times(trigger, state, level, time_ms, elapsed)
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
