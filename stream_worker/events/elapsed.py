"""Computes the gap between two ambiguous times: they lack a year or a date, or daylight saving repeated their hour.

Such a time is always read in one fixed way, for example as in the year 2000, and a key's state stores that value. Only
the gap between two times takes New Year, midnight or a change of the clocks into account. So no stream has to remember
which year it is in, and a restore or a replay may begin at any event.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

# Such a function returns the milliseconds from one time to another, which came after it in the log.
Elapsed: TypeAlias = Callable[[int, int], int]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
DAY_MS = 86_400_000
_YEAR_MS = 366 * DAY_MS
_START_MS = 946_684_800_000  # of the year 2000
_LEAP_DAY = range(_START_MS + 59 * DAY_MS, _START_MS + 60 * DAY_MS)
_LATE_MS = 60_000  # In a repeated hour, a time that goes back by more than this belongs to the second pass.


def exact_elapsed(first_ms: int, second_ms: int) -> int:
    return second_ms - first_ms


def elapsed_without_year(first_ms: int, second_ms: int) -> int:
    """Returns the gap between two times without a year. It counts 29 February only if one time is on that day."""
    if not _lack_years(first_ms, second_ms):
        return second_ms - first_ms
    if first_ms in _LEAP_DAY or second_ms in _LEAP_DAY:
        return _wrapped(second_ms - first_ms, _YEAR_MS)
    return _wrapped(_in_common_year(second_ms) - _in_common_year(first_ms), _YEAR_MS - DAY_MS)


def elapsed_without_date(first_ms: int, second_ms: int) -> int:
    elapsed_ms = second_ms - first_ms
    return _wrapped(elapsed_ms, DAY_MS) if _lack_years(first_ms, second_ms) else elapsed_ms


def elapsed_in_zone(zone: ZoneInfo, first_ms: int, second_ms: int) -> int:
    """Returns the gap between two local times. In a repeated hour, it takes the shortest step forwards."""
    gaps = [second - first for first in readings(first_ms, zone) for second in readings(second_ms, zone)]
    return min((gap for gap in gaps if gap >= -_LATE_MS), default=max(gaps))


def readings(time_ms: int, zone: ZoneInfo) -> tuple[int, ...]:
    """Returns a time, and the later one at which the zone's clocks show the same again, if there is one."""
    try:
        moment = (EPOCH + time_ms * MILLISECOND).astimezone(zone)
        again_ms = (moment.replace(fold=1) - EPOCH) // MILLISECOND
    except OverflowError:
        return (time_ms,)
    return (time_ms,) if again_ms == time_ms else (time_ms, again_ms)


def shift_ms(elapsed: Elapsed, stored_ms: int | None, time_ms: int | None) -> int:
    """Returns the shift of a stored time after which plain subtraction from a new time gives the true gap."""
    if stored_ms is None or time_ms is None:
        return 0
    return time_ms - stored_ms - elapsed(stored_ms, time_ms)


def _lack_years(*times_ms: int) -> bool:
    """Returns whether the times are in 2000, give or take a zone's offset. A stream may also have times with years."""
    return all(-DAY_MS <= time_ms - _START_MS < _YEAR_MS + DAY_MS for time_ms in times_ms)


def _in_common_year(time_ms: int) -> int:
    return time_ms - DAY_MS if time_ms >= _LEAP_DAY.stop else time_ms


def _wrapped(elapsed_ms: int, period_ms: int) -> int:
    """Returns a gap between two times that are known only modulo a year or a day.

    Logs run forwards, so a step back by over half the period has crossed into the next one. A step forwards by over
    five sixths of it is a late event from the period before.
    """
    if elapsed_ms < -period_ms // 2:
        return elapsed_ms + period_ms
    if elapsed_ms > period_ms * 5 // 6:
        return elapsed_ms - period_ms
    return elapsed_ms
