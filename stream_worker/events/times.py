"""Reads an event's time, as people write it."""

import re
from datetime import datetime, timedelta
from functools import lru_cache, partial

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.task import Input
from riparian.schemas.zones import zone_of
from riparian.stream_worker.events.elapsed import (
    DAY_MS,
    EPOCH,
    Elapsed,
    elapsed_in_zone,
    elapsed_without_date,
    elapsed_without_year,
    exact_elapsed,
    readings,
)
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.numbers import read_number

PLAUSIBLE_MS = range(631_152_000_000, 4_102_444_800_000)  # the years 1990 to 2099
DAY_NUMBERS_ADVICE = 'Under [input], set time_format = "spreadsheet" for days, or "seconds" for seconds.'

_LONGEST_TIME = 200
_NAIVE_EPOCH = datetime(1970, 1, 1)
_DAY_ZERO = datetime(1899, 12, 30)  # of spreadsheets
_RECENT_DAYS = (36_526, 54_789)  # the years 2000 to 2049
_NUMBER = re.compile(r"(?!\d{8}$)\d+(\.\d+)?")  # Eight digits are a date, 20260105.
# A date with its minute, second or millisecond. As a number since 1970, it would be in 1976 or after 2600.
_DIGITS_OF_A_DATE = re.compile(r"((?:199|20\d)\d{5})(?:(\d{4}|\d{6})|(\d{6})\.?(\d{3}))(?:\.0+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
_ISO_AND_ZONE = re.compile(r"(.*?\d) ?(UTC|GMT|(?<= )[A-Z]{3,5})")
_SPACE_BEFORE_OFFSET = re.compile(r" (?=[+-]\d\d:?\d\d$)")
_WORD = re.compile(r"\b[A-Z]{3,5}\b")
_UNMAPPED = Input()
_MINUTES_OF_DAY = [f"T{minute // 60:02}:{minute % 60:02}" for minute in range(24 * 60)]
_SECONDS = [f":{second:02}" for second in range(60)]
_FRACTIONS = ["Z", *(f".{ms:03}Z" for ms in range(1, 1000))]


class EventTime(msgspec.Struct, frozen=True, gc=False):
    ms: int  # since 1970
    elapsed: Elapsed = exact_elapsed  # from an earlier event's time to this one
    is_exact: bool = True  # Otherwise it lacks a year, or its hour came twice.


def read_time(time: object, mapping: Input) -> EventTime:
    """Reads the time that an event names. Raises EventError if it can't be read."""
    try:
        if mapping.time_format is not None:
            return _formatted(scalar_text(time).strip()[:_LONGEST_TIME], mapping)
        if isinstance(time, str):
            text = time.strip().upper()[:_LONGEST_TIME]
            if "-" in text or not _NUMBER.fullmatch(text):
                return _iso(text, mapping)
            return _since_1970(float(text), time, mapping)
        if isinstance(time, (int, float)) and not isinstance(time, bool):
            return _since_1970(time, time, mapping)
        raise ValueError
    except (ValueError, OverflowError):
        if mapping.time_format is not None:
            raise EventError("invalid_field", f'the time {time!r:.60} doesn\'t fit "{mapping.time_format}"') from None
        raise EventError(
            "invalid_field",
            f"the time {time!r:.60} is neither ISO 8601, such as 2026-01-05T09:00:00Z, nor epoch seconds or "
            "milliseconds. For another form, set [input] time_format.",
        ) from None


def read_ms(time: object, mapping: Input) -> int:
    return read_time(time, mapping).ms


def epoch_ms(time: object) -> int:
    """Reads ISO 8601 text, in UTC unless it says otherwise, or a number since 1970 whose size tells its unit."""
    return read_ms(time, _UNMAPPED)


def iso_time(time_ms: int) -> str:
    """Returns a time as ISO 8601 in UTC, with milliseconds only if there are some."""
    day, ms = time_ms // DAY_MS, time_ms % DAY_MS
    return f"{_iso_date(day)}{_MINUTES_OF_DAY[ms // 60_000]}{_SECONDS[ms // 1000 % 60]}{_FRACTIONS[ms % 1000]}"


@lru_cache(maxsize=1024)
def _iso_date(day: int) -> str:
    return (EPOCH + timedelta(days=day)).date().isoformat()


def may_be_day_number(time: object) -> bool:
    """Returns whether a time is a number that a spreadsheet would show as a recent date."""
    number = read_number(time, decimal=",")
    return number is not None and _RECENT_DAYS[0] <= number < _RECENT_DAYS[1]


def _since_1970(number: float, written: object, mapping: Input) -> EventTime:
    """Reads a number whose size tells its unit. 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973."""
    if not 0 <= number < 1e20:
        raise ValueError
    if number < 1e14:
        time_ms = round(number * (1e3 if number < 1e11 else 1.0))
    else:
        time_ms = round(number * (1e-3 if number < 1e17 else 1e-6))
    is_plausible = PLAUSIBLE_MS.start <= time_ms < PLAUSIBLE_MS.stop
    if not is_plausible and (digits := _DIGITS_OF_A_DATE.fullmatch(scalar_text(written).strip())):
        date, short, seconds, fraction = digits.groups()
        return _iso(f"{date}T{short}" if short else f"{date}T{seconds}.{fraction}", mapping)
    return EventTime(time_ms)


def _iso(text: str, mapping: Input) -> EventTime:
    zone_name = None
    if text[-2:].isalpha() and (named := _ISO_AND_ZONE.fullmatch(text)):
        text, zone_name = named.groups()
    if " " in text:
        text = _SPACE_BEFORE_OFFSET.sub("", text)
    return _in_zone(datetime.fromisoformat(text), zone_name, mapping)


def _formatted(text: str, mapping: Input) -> EventTime:
    """Reads a time by the task's `time_format`. ISO 8601 is read too, as a syslog may have both."""
    if mapping.time_format in ("seconds", "spreadsheet"):
        number = read_number(text.replace(",", "."))
        if number is None or not 0 <= number < 1e11:
            raise ValueError
        if mapping.time_format == "seconds":
            return EventTime(round(1000 * number))
        # A spreadsheet saves ten digits, which tell a time to about a second.
        return _in_zone(_DAY_ZERO + timedelta(seconds=round(number * 86_400)), None, mapping)

    names_zone = "%Z" in (mapping.time_format or "")
    for zone_name in _WORD.findall(text) if names_zone else [None]:
        try:
            moment = mapping.read_time(text, zone_name)
        except ValueError:
            continue
        time = _in_zone(moment, zone_name, mapping)
        if mapping.times_have_years:
            return time
        return EventTime(
            time.ms, elapsed_without_year if mapping.times_have_dates else elapsed_without_date, is_exact=False
        )
    if not _ISO_DATE.match(text):
        raise ValueError
    return _iso(text.upper(), mapping)


def _in_zone(moment: datetime, zone_name: str | None, mapping: Input) -> EventTime:
    """Returns a time by its own offset, or else by the name after it, or else in the task's `timezone` or UTC."""
    if moment.tzinfo is not None or (mapping.timezone is None if zone_name is None else zone_name in ("UTC", "GMT")):
        return EventTime(_milliseconds(moment))
    if mapping.timezone is not None:
        zone = zone_of(mapping.timezone)
        if zone_name is None:
            time_ms = _milliseconds(moment.replace(tzinfo=zone))
            return EventTime(time_ms, partial(elapsed_in_zone, zone), is_exact=len(readings(time_ms, zone)) == 1)
        for fold in (0, 1):
            if (local := moment.replace(tzinfo=zone, fold=fold)).tzname() == zone_name:
                return EventTime(_milliseconds(local))
    raise EventError(
        "invalid_field",
        f'the time is in "{zone_name}", and such a name can mean several zones. Set [input] timezone to the one that '
        'uses it on that day, such as "Europe/Berlin".',
    )


def _milliseconds(moment: datetime) -> int:
    """Returns the milliseconds since 1970. A moment without a zone is in UTC."""
    gap = moment - (_NAIVE_EPOCH if moment.tzinfo is None else EPOCH)
    return gap.days * DAY_MS + (gap.seconds * 1000 + gap.microseconds // 1000)
