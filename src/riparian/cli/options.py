"""Arguments and flags that several commands share."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any

import typer

from riparian.engine.settings import DEVICES, Settings


class Format(StrEnum):
    auto = "auto"
    json = "json"
    table = "table"


TaskFile = Annotated[str, typer.Argument(metavar="TASK", help="A task file.", show_default=False)]
InputFile = Annotated[
    str,
    typer.Argument(
        metavar="INPUT",
        help="JSON Lines, a JSON array, CSV, TSV, text or a log, gzipped or not; a video, a folder of images, a "
        "stream's URL or a camera; - for standard input.",
        show_default=False,
    ),
]


def _rate(text: str) -> Fraction:
    with contextlib.suppress(ValueError, ZeroDivisionError):
        if re.fullmatch(r"[\d./]{1,20}", text) and (rate := Fraction(text)) > 0:
            return rate
    raise typer.BadParameter("give a positive number, such as 2, 0.5 or 1/10")


Fps = Annotated[
    Fraction | None,
    typer.Option(metavar="N", parser=_rate, help="Frames to take from each second of a video. Default: all."),
]
Key = Annotated[str | None, typer.Option("--key", metavar="KEY", help="Of events that name none, such as a camera's.")]
Brokers = Annotated[str, typer.Option(metavar="HOST:PORT", envvar="RIPARIAN_BROKERS", help="Separated by commas.")]

_ENGINE_FLAGS: dict[str, tuple[Any, str, str]] = {
    "device": (str, "|".join(DEVICES), "Where the model runs. auto: on a GPU, if there is one."),
    "isa": (str, "auto|portable|avx2|avx512|neon", "The instruction set. All give the same bits."),
    "threads": (int | None, "N", "Threads for the model. Default: every usable core."),
    "max_batch_tokens": (int, "N", "Tokens in one pass through the model."),
    "cache_mb": (float | None, "N", "Kept between batches; 0 keeps nothing. Default: 1024, or what a GPU has free."),
}


def with_engine_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `settings` parameter with a flag, and an environment variable, for each of its fields."""
    signature = inspect.signature(command)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "settings"]
    for name, (kind, metavar, text) in _ENGINE_FLAGS.items():
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, metavar=metavar, envvar=f"RIPARIAN_{name.upper()}", help=text)
        default, annotation = getattr(Settings, name), Annotated[kind, option]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )

    @functools.wraps(command)
    def with_settings(**arguments: Any) -> None:
        settings = Settings(**{name: arguments.pop(name) for name in _ENGINE_FLAGS})
        command(**arguments, settings=settings)

    with_settings.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_settings.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_settings
