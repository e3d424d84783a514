"""The [facts] and [history] tables of a task: exact values over each key's last events."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from riparian.schemas.durations import duration_ms
from riparian.schemas.limits import MAX_HISTORY
from riparian.schemas.table import Count, Name, TomlTable

Op = Literal["value", "count", "sum", "mean", "min", "max", "distinct", "since_last", "is_new", "ratio_to_median"]
FactValues: TypeAlias = dict[str, bool | int | float | None]

_WITHOUT_FIELD = ("count", "since_last")
_WITH_WITHIN = ("count", "sum", "mean", "min", "max", "distinct")


class History(TomlTable, frozen=True, kw_only=True):
    """What is remembered of each key's events.

    With `size`, facts look only at that many of the last events. Otherwise they look at as many as they need. An event
    is a duplicate if a remembered event has the same id and content. With `dedupe = true` the same id is enough, and
    `dedupe = false` turns deduplication off. `one_key` says that the records without a key all belong together.
    `max_keys` also limits triggers' states.
    """

    size: Annotated[int, Meta(ge=1, le=MAX_HISTORY)] | None = None
    dedupe: bool | None = None
    one_key: bool | None = None
    max_keys: Count | None = None


class Fact(TomlTable, frozen=True, kw_only=True):
    """One number about an event and the earlier ones of its key.

    `count`, `sum`, `mean`, `min`, `max` and `distinct` include this event, and those at most `within` before it.
    `since_last` (in seconds), `is_new` and `ratio_to_median` compare it with the earlier ones. `value` is its field.
    Without a field, `is_new` compares the event's state, after the mask.
    """

    op: Op
    field: Name | None = None
    within: str | None = None

    def __post_init__(self) -> None:
        if self.op in _WITHOUT_FIELD and self.field is not None:
            raise ValueError(f"{self.op} takes no field")
        if self.op not in (*_WITHOUT_FIELD, "is_new") and self.field is None:
            raise ValueError(f"{self.op} needs a field")
        if self.within is not None:
            if self.op not in _WITH_WITHIN:
                raise ValueError(f"within is for {', '.join(_WITH_WITHIN)}, and not for {self.op}")
            duration_ms(self.within, "within")

    @property
    def within_ms(self) -> float | None:
        return None if self.within is None else duration_ms(self.within, "within")

    @property
    def covers_all_events(self) -> bool:
        """Whether it sums up a key's events however old they are."""
        return self.op in _WITH_WITHIN and self.within is None

    @property
    def reads_kind(self) -> bool:
        return self.op == "is_new" and self.field is None

    @property
    def needs_time(self) -> bool:
        return self.within is not None or self.op == "since_last"

    @property
    def reads_number(self) -> bool:
        """Whether its field is a number, and not a name that is only compared with others."""
        return self.op not in (*_WITHOUT_FIELD, "distinct", "is_new")
