"""Arguments and flags that several commands share."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any, TextIO

import typer

from riparian.engine.devices.settings import DEVICES, Settings
from riparian.stream_worker.http.settings import KEYS_VARIABLE, HttpSettings
from riparian.stream_worker.kafka.cluster import MECHANISMS, PASSWORD_VARIABLE, Cluster


class Format(StrEnum):
    auto = "auto"
    json = "json"
    table = "table"

    def is_table(self, file: TextIO) -> bool:
        return self is Format.table or (self is Format.auto and file.isatty())


FormatFlag = Annotated[Format, typer.Option("--format", help="auto: a table on a terminal, else JSON Lines.")]
POSITION_METAVAR = "OFFSET|PARTITION:OFFSET,...|TIME"

TaskFile = Annotated[str, typer.Argument(metavar="TASK", help="A task file.", show_default=False)]
InputFile = Annotated[
    str,
    typer.Argument(
        metavar="INPUT",
        help="JSON Lines, a JSON array, CSV, TSV, text or a log, gzipped or not; a video, a folder of images, a "
        "stream's URL or a camera; a recording; PLUGIN:ADDRESS; - for standard input.",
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
Key = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="The key for events that have none, such as a camera's.")
]
LabelFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--labels",
        metavar="FILE",
        help="Labels by id: a table, JSON Lines, or another task's decisions. A later one corrects an earlier one.",
    ),
]
Topic = Annotated[str, typer.Option("--topic", metavar="TOPIC")]
Html = Annotated[str | None, typer.Option("--html", metavar="FILE", help="Write a self-contained page too.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite files that exist.")]
Command = Callable[..., None]


def with_flags(
    name: str, kind: Any, prefix: str = "", shows_prefix: bool = True, /, **flags: tuple[str, str]
) -> Callable[[Command], Command]:
    """Replaces a command's parameter `name` with a flag, and an environment variable, for each field of a dataclass.

    `flags` has each field's metavar and help. The variables always have the prefix.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [parameter for parameter in signature.parameters.values() if parameter.name != name]
        for field in dataclasses.fields(kind):
            metavar, help_text = flags[field.name]
            prefixed_name = prefix + field.name
            flag_name = prefixed_name if shows_prefix else field.name
            option = typer.Option(
                "--" + flag_name.replace("_", "-"),
                metavar=metavar or None,
                envvar=f"RIPARIAN_{prefixed_name.upper()}",
                help=help_text,
            )
            default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
            annotation: Any = Annotated[field.type, option]
            parameters.append(
                inspect.Parameter(prefixed_name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )

        @functools.wraps(command)
        def command_with_flags(**arguments: Any) -> None:
            value = kind(**{field: arguments.pop(prefix + field) for field in flags})
            command(**arguments, **{name: value})

        command_with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command_with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command_with_flags

    return decorate


with_engine_flags = with_flags(
    "settings",
    Settings,
    device=("|".join(DEVICES), "Where the model runs. auto: on a GPU, if there is one."),
    isa=("auto|portable|avx2|avx512|neon", "The instruction set. All give the same bits."),
    threads=("N", "Threads for the model. Default: every usable core."),
    max_batch_tokens=("N", "Tokens in one pass through the model."),
    cache_mb=("N", "The MB of KV cache kept between batches; 0 keeps none. Default: 1024, or what a GPU has free."),
    result_seconds=("N", "How long a window's answers are remembered, for when it comes again."),
    tensor_parallel=("N", "Split the model among N processes, on a GPU each. Every N gives the same bits."),
)
with_cluster_flags = with_flags(
    "cluster",
    Cluster,
    brokers=("HOST:PORT", "The Kafka brokers, separated by commas."),
    tls=("", "Connect over TLS. With --sasl this is the default, unless every broker is on loopback."),
    no_tls=("", "Send the login of --sasl in clear, even beyond loopback."),
    tls_ca=("FILE", "Certificate authorities to trust, in place of the system's."),
    tls_cert=("FILE", "A client certificate."),
    tls_key=("FILE", "The certificate's private key, if it is in a separate file."),
    sasl=("|".join(MECHANISMS), "Log in with this SASL mechanism."),
    sasl_user=("NAME", "The user to log in as. With --sasl-token-url, the client's id."),
    sasl_password_file=("FILE", f"A file with the password. Or set {PASSWORD_VARIABLE}."),
    sasl_token_file=("FILE", "A token for OAUTHBEARER, read again for each connection."),
    sasl_token_url=("URL", "An OAuth endpoint that gives tokens for the user and the password."),
    sasl_scope=("SCOPE", "The OAuth scope to ask --sasl-token-url for."),
    sasl_extensions=(
        "NAME=VALUE,...",
        "SASL extensions to send with a token, such as Confluent Cloud's logicalCluster.",
    ),
)


def with_http_flags(shows_prefix: bool, about_port: str) -> Callable[[Command], Command]:
    return with_flags(
        "http_settings",
        HttpSettings,
        "http_",
        shows_prefix,
        port=("N", about_port),
        host=("HOST", "Where HTTP listens. Beyond loopback it needs API keys."),
        keys_file=("FILE", f"API keys, one on each line, reloaded when the file changes. Or set {KEYS_VARIABLE}."),
        allow_no_keys=("", "Let anyone who can reach the host call it."),
        tls_cert=("FILE", "Serve HTTPS with this certificate."),
        tls_key=("FILE", "The certificate's private key, if it is in a separate file."),
        rate=("N", "The most calls or stream events a second for each API key. Default: no limit."),
        max_requests=("N", "The most calls at a time, and as many streams. More get 529."),
        max_connections=("N", "The most open connections. More get 529."),
        max_body_mb=("N", "The size limit of a body, compressed or not, and of a stream's message."),
        timeout=("SECONDS", "The time limit for a call from start to end, and for an idle connection."),
    )
