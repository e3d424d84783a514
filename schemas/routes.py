"""A worker's config file: which task judges which records, and where its decisions go."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from riparian.schemas.durations import duration_ms
from riparian.schemas.errors import RiparianError
from riparian.schemas.table import Name, Share, TomlTable
from riparian.schemas.task import Task
from riparian.schemas.toml_file import convert, path_beside, reading
from riparian.schemas.triggers import Trigger

Lane = Literal["live", "bulk"]


class When(TomlTable, frozen=True, kw_only=True):
    """A condition that holds if a record's `field` (a dotted path) or its `header` has a value in `equals`."""

    field: Name | None = None
    header: Name | None = None
    equals: str | int | bool | list[str | int | bool]

    def __post_init__(self) -> None:
        if (self.field is None) == (self.header is None):
            raise ValueError("give either a field or a header")


class Canary(TomlTable, frozen=True, kw_only=True):
    """Another task that judges a `share` of the keys in place of the route's task."""

    task: Name
    share: Share


class Shadow(TomlTable, frozen=True, kw_only=True):
    """Another task that also judges a `share` of the keys, and writes its decisions to a separate `output` topic."""

    task: Name
    output: Name
    share: Share = 1.0


class Route(TomlTable, frozen=True, kw_only=True):
    """A route has `task` judge the records of the `input` topic, and writes the decisions to the `output` topic."""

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
        topics = [self.output, self.dead_letter_topic]
        if self.shadow is not None:
            topics.append(self.shadow.output)
        return topics

    @property
    def task_files(self) -> list[str]:
        return [part.task for part in (self, self.canary, self.shadow) if part is not None]

    @property
    def deciding_task_files(self) -> list[str]:
        """The files of the route's task and its canary. A shadow's decisions don't count, so it is left out."""
        return [part.task for part in (self, self.canary) if part is not None]

    def trigger_topic(self, trigger: Trigger) -> str:
        return trigger.topic or f"{self.output}.triggers"

    def trigger_topics(self, tasks: Iterable[Task]) -> set[str]:
        return {self.trigger_topic(trigger) for task in tasks for trigger in (task.triggers or {}).values()}


class Routes(TomlTable, frozen=True, kw_only=True):
    """A worker's config. The routes of one input are tried in order, and the first that matches takes the record."""

    schema: Literal[1] = 1
    group: Name | None = None
    routes: Annotated[list[Route], Meta(min_length=1)]

    def __post_init__(self) -> None:
        inputs = {route.input for route in self.routes}
        outputs = {route.output for route in self.routes}
        for index, route in enumerate(self.routes):
            earlier_routes = [earlier for earlier in self.routes[:index] if earlier.input == route.input]
            if looped := inputs.intersection(route.written_topics):
                raise ValueError(f"an input and an output are the same topic, {min(looped)}")
            if route.dead_letter_topic in outputs or (route.shadow and route.shadow.output in outputs):
                raise ValueError(f"routes[{index}]: dead letters and a shadow each need a topic of their own")
            if any(earlier.when is None for earlier in earlier_routes):
                raise ValueError(f"routes[{index}] is never reached: an earlier route takes all of {route.input}")
            if any(earlier.lane != route.lane for earlier in earlier_routes):
                raise ValueError(f"routes[{index}]: all routes of {route.input} must be in one lane")

    def check_trigger_topics(self, tasks: Mapping[str, Task]) -> None:
        """Raises RiparianError if a trigger of these tasks, keyed by file, writes a topic with another use."""
        taken = {topic for route in self.routes for topic in (route.input, *route.written_topics)}
        for route in self.routes:
            for file in route.deciding_task_files:
                if shared := taken & route.trigger_topics([tasks[file]]):
                    raise RiparianError(
                        f"{file}: a trigger needs a topic of its own, and {min(shared)} has another use"
                    )


def read_routes(path: str) -> Routes:
    """Reads a config file. Raises RiparianError if it is wrong."""
    with reading(path, "config") as table:
        config: Routes = convert(table, Routes)
    return replace(config, routes=[_with_task_paths(route, path) for route in config.routes])


def _with_task_paths(route: Route, config_file: str) -> Route:
    """Returns the route with the paths of its task files resolved against the config file."""

    def resolved(task_file: str) -> str:
        return str(path_beside(config_file, task_file))

    if route.canary is not None:
        route = replace(route, canary=replace(route.canary, task=resolved(route.canary.task)))
    if route.shadow is not None:
        route = replace(route, shadow=replace(route.shadow, task=resolved(route.shadow.task)))
    return replace(route, task=resolved(route.task))
