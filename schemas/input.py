"""The [input] table of a task, which says how a user's records become events."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from riparian.schemas.patterns import check_pattern, compiled
from riparian.schemas.table import Name, TomlTable
from riparian.schemas.zones import zone_of

# This names the mask's rules, and is part of the fingerprint. Raise it with any change to what a mask returns.
MASK_VERSION = "log-2"
# This names the rules for the gaps between times without a year, in the same way.
YEARS_VERSION = "gaps-2"
MAIL_MASK_VERSION = "mail-1"

_NUMBER_FORMATS = ("spreadsheet", "seconds")

Names: TypeAlias = Annotated[list[Name], Meta(min_length=1)]
Crop: TypeAlias = tuple[float, float, float, float]


class Mask(TomlTable, frozen=True, kw_only=True):
    """What to hide from the model, so that lines of one kind become equal.

    `preset` and `patterns` say what is replaced. What matches a pattern of `except` stays as it is.
    """

    preset: Literal["log", "mail"] | None = None
    patterns: list[Name] | None = None
    exceptions: list[Name] | None = msgspec.field(default=None, name="except")

    def __post_init__(self) -> None:
        if self.preset is None and not self.patterns:
            raise ValueError("a mask needs a preset or patterns")
        for key, patterns in (("patterns", self.patterns), ("except", self.exceptions)):
            for index, pattern in enumerate(patterns or ()):
                check_pattern(pattern, f"{key}[{index}]")


class Input(TomlTable, frozen=True, kw_only=True):
    """How to read your records as events.

    `state`, `id`, `key`, `time`, `image` and `labels` say where each part of an event is, as a dotted path or a column.
    A path may name fallbacks, as in "message | log".
    `decoder` names a plugin that reads each record's bytes first. `starts` matches the first line of each event in a
    text file, and the named groups of `pattern` become a text's fields. `each` is a list whose items are the events.
    `crop` is the part of a frame that is judged: its left, top, width and height, as shares of the frame's.
    """

    format: Literal["auto", "json", "text", "csv", "tsv", "container"] = "auto"
    encoding: Name | None = None
    state: Name | Names | None = None
    id: Name | None = None
    key: Name | Names | None = None
    time: Name | None = None
    image: Name | None = None
    labels: dict[str, Name] = {}  # noqa: RUF012 (msgspec copies an empty default)
    decoder: Name | None = None
    decoder_options: dict[str, Any] | None = None
    each: Name | None = None
    optional: list[Name] | None = None
    starts: Name | None = None
    pattern: Name | None = None
    time_format: Name | None = None
    timezone: Name | None = None
    decimal: Literal[".", ","] | None = None
    mask: Literal["log", "mail"] | Mask | None = None
    skip_empty: bool = False
    crop: Crop | None = None

    def __post_init__(self) -> None:
        if self.format == "container" and self.encoding is not None:
            raise ValueError('encoding can\'t go with format = "container", whose lines are UTF-8')
        if self.format == "container" and self.state is None and self.pattern is None:
            msgspec.structs.force_setattr(self, "state", "log")
        if self.decoder_options is not None and self.decoder is None:
            raise ValueError("decoder_options need a decoder")
        try:
            # A trial also refuses codecs that Python knows but that can't read a file, such as idna.
            b"\xff".decode(self.encoding or "utf-8", "backslashreplace")
        except (LookupError, ValueError):
            raise ValueError(f'unknown encoding "{self.encoding}"') from None
        for path in self.optional or ():
            if path not in self.state_paths and path not in with_fallbacks(*self.state_paths):
                raise ValueError(f'optional: "{path}" is not among the paths of state')
        self._check_each()
        self._check_text_keys()
        self._check_time_format()
        self._check_timezone()
        self._check_crop()

    def _check_crop(self) -> None:
        left, top, width, height = self.crop or (0, 0, 1, 1)
        spans = ((left, width), (top, height))
        if not all(start >= 0 and size > 0 and round(start + size, 9) <= 1 for start, size in spans):
            raise ValueError("crop is a left, top, width and height as shares of the frame, such as [0.5, 0, 0.5, 1]")

    def _check_each(self) -> None:
        """Refuses a path that reads other items, which a dead letter or a recording of one item would lack."""
        lists = [part.strip(".") for part in (self.each or "").split("*")]
        for path in self.named_paths:
            if any(re.match(rf"{re.escape(name)}\.\d+(\.|$)", path) for name in lists if name):
                raise ValueError(f'"{path}" names one item of a list that each splits. Paths begin at the item')

    def _check_text_keys(self) -> None:
        for key, pattern in (("starts", self.starts), ("pattern", self.pattern)):
            if pattern is None:
                continue
            check_pattern(pattern, key)
            if self.format == "container" and key == "pattern":
                continue
            if self.format not in ("auto", "text") or self.each is not None:
                raise ValueError(
                    f"{key} is for lines of text, so it can't go with each, or with a table or JSON format"
                )
        if self.each is not None and self.format not in ("auto", "json"):
            raise ValueError(f'each is for JSON, and the format is "{self.format}"')
        if self.pattern is None:
            return
        groups = [name.decode() for name in compiled(self.pattern).groupindex]
        if not groups:
            raise ValueError("pattern needs named groups, such as (?P<message>.*), which become the event's fields")
        for path in self.named_paths:
            if path != self.image and path.partition(".")[0] not in groups:
                raise ValueError(f'pattern has no group "{path}". Its groups are {", ".join(groups)}')

    def _check_time_format(self) -> None:
        if self.time_format is None or self.time_format in _NUMBER_FORMATS:
            return
        if "%Z" in self.time_format and self.timezone is None:
            raise ValueError("time_format can't have %Z without timezone, since a name such as CST has many meanings")
        try:
            self.read_time(datetime(2024, 3, 4, tzinfo=UTC).strftime(self.time_format), "UTC")
        except Exception as error:  # strptime lets the errors of its regular expression through too
            raise ValueError(f"time_format can't be used: {error}") from None
        if "%" not in self.time_format:
            raise ValueError('time_format needs directives, as in "%d/%m/%Y %H:%M", or is "spreadsheet" or "seconds"')

    def _check_timezone(self) -> None:
        if self.timezone is None:
            return
        zone_of(self.timezone)
        if not self.times_have_years:
            raise ValueError("timezone needs a time_format with a year, on which the days of summer time depend")

    def read_time(self, text: str, zone_name: str | None = None) -> datetime:
        """Reads a time by `time_format`, whose %Z stands for `zone_name`. Without a year, it is in 2000."""
        assert self.time_format is not None
        directives = self.time_format.replace("%Z", zone_name or "")
        if self.times_have_years:
            return datetime.strptime(text, directives)
        return datetime.strptime(f"2000 {text}", f"%Y {directives}")

    @property
    def times_have_years(self) -> bool:
        return self._has_directive("YyGcx")

    @property
    def times_have_dates(self) -> bool:
        return self._has_directive("YyGcxdjmbBaAwuUWV")

    def _has_directive(self, letters: str) -> bool:
        if self.time_format is None or self.time_format in _NUMBER_FORMATS:
            return True
        return re.search(f"%[{letters}]", self.time_format) is not None

    @property
    def reads_text(self) -> bool:
        """Returns whether a record is taken as text even if it looks like JSON."""
        return self.format == "text" or self.pattern is not None

    @property
    def state_paths(self) -> list[str]:
        return _as_list(self.state)

    @property
    def key_paths(self) -> list[str]:
        return _as_list(self.key)

    @property
    def named_paths(self) -> tuple[str, ...]:
        """Returns every path that says where a part of an event is, with each fallback by itself."""
        return with_fallbacks(*self.state_paths, *self.key_paths, self.id, self.time, self.image, *self.labels.values())

    @property
    def reads_envelope(self) -> bool:
        """Returns whether its paths begin at Kafka Connect's envelope, and not at the payload inside."""
        paths = (*self.named_paths, self.each or "")
        return any(path.partition(".")[0] in ("payload", "schema") for path in paths)

    @property
    def masking(self) -> Mask | None:
        """Returns the mask as a table, however the task wrote it."""
        return Mask(preset=self.mask) if isinstance(self.mask, str) else self.mask


@lru_cache(maxsize=1024)
def fallbacks(path: str) -> tuple[str, ...]:
    """Returns the paths of "message | log", in order. Most paths have no bar, and give only themselves."""
    if "|" not in path:
        return (path,)
    return tuple(part.strip() for part in path.split("|"))


def with_fallbacks(*paths: str | None) -> tuple[str, ...]:
    return tuple(one for path in paths if path is not None for one in fallbacks(path))


def _as_list(paths: str | list[str] | None) -> list[str]:
    if isinstance(paths, str):
        return [paths]
    return paths or []
