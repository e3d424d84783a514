"""A worker's config file: which task judges which records, and where its decisions go."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from riparian.schemas.durations import duration_ms
from riparian.schemas.task import Name, Share, Table
from riparian.schemas.toml_file import convert, reading

Lane = Literal["live", "bulk"]


class When(Table, frozen=True, kw_only=True):
    """A record's `field`, a dotted path, or its `header` has one of these values."""

    field: Name | None = None
    header: Name | None = None
    equals: str | int | bool | list[str | int | bool]

    def __post_init__(self) -> None:
        if (self.field is None) == (self.header is None):
            raise ValueError("give either a field or a header")


class Canary(Table, frozen=True, kw_only=True):
    """This share of the keys is judged by another task instead."""

    task: Name
    share: Share


class Shadow(Table, frozen=True, kw_only=True):
    """This share of the keys is judged by another task as well, into a topic of its own."""

    task: Name
    output: Name
    share: Share = 1.0


class Route(Table, frozen=True, kw_only=True):
    input: Name
    output: Name
    task: Name
    when: When | None = None
    lane: Lane = "live"
    deadline: str | None = None
    dead_letters: Name | None = None
    canary: Canary | None = None
    shadow: Shadow | None = None

    def __post_init__(self) -> None:
        if self.deadline is not None:
            duration_ms(self.deadline, "deadline")

    @property
    def dead_letter_topic(self) -> str:
        return self.dead_letters or f"{self.output}.dead-letters"

    @property
    def written_topics(self) -> list[str]:
        return [self.output, self.dead_letter_topic, *([self.shadow.output] if self.shadow else [])]

    @property
    def task_files(self) -> list[str]:
        return [part.task for part in (self, self.canary, self.shadow) if part is not None]


class Routes(Table, frozen=True, kw_only=True):
    """The routes of one input are tried in order, and the first that matches takes the record."""

    schema: Literal[1] = 1
    group: Name | None = None
    routes: Annotated[list[Route], Meta(min_length=1)]

    def __post_init__(self) -> None:
        inputs = {route.input for route in self.routes}
        outputs = {route.output for route in self.routes}
        for index, route in enumerate(self.routes):
            earlier = [other for other in self.routes[:index] if other.input == route.input]
            if looped := inputs.intersection(route.written_topics):
                raise ValueError(f"an input and an output are the same topic, {min(looped)}")
            if route.dead_letter_topic in outputs or (route.shadow and route.shadow.output in outputs):
                raise ValueError(f"routes[{index}]: dead letters and a shadow each need a topic of their own")
            if any(other.when is None for other in earlier):
                raise ValueError(f"routes[{index}] is never reached: an earlier route takes all of {route.input}")
            if any(other.lane != route.lane for other in earlier):
                raise ValueError(f"routes[{index}]: all routes of {route.input} must be in one lane")


def read_routes(path: str) -> Routes:
    with reading(path, "config") as table:
        config: Routes = convert(table, Routes)

    def located(part: msgspec.Struct | None) -> object:
        return part and replace(part, task=str(Path(path).parent / os.path.expanduser(part.task)))  # type: ignore[attr-defined]

    routes = [replace(route, canary=located(route.canary), shadow=located(route.shadow)) for route in config.routes]
    return replace(config, routes=list(map(located, routes)))
