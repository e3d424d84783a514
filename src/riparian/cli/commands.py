"""The list of commands, and how each kind of failure ends the process."""

import gc
import logging
import os
import sqlite3
import sys
from typing import Annotated

import typer

from riparian.cli import distil, doctor, files, kafka, logs, picking, quality, recordings, serve, worker
from riparian.schemas.errors import EngineBroken, RiparianError

log = logging.getLogger(__name__)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(files.run, files.prompt, serve.serve, worker.worker, kafka.send, kafka.resend, kafka.watch),
    *(recordings.record, recordings.replay, recordings.compare, picking.pick, picking.label),
    *(quality.fit, distil.distil, quality.explain),
    *(doctor.doctor, doctor.schema),
):
    app.command()(command)
app.command("eval")(quality.evaluate)


def _print_version(asked: bool) -> None:
    if asked:
        # This import is deferred, so that the program starts faster.
        from importlib.metadata import version

        print(f"riparian {version('riparian')}")
        raise typer.Exit


@app.callback()
def _riparian(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Ask a language model fixed questions about each event, and get a probability for every allowed answer."""


def run_command() -> None:
    logs.start()
    # The kernels have the cores, so numpy's BLAS and the tokenizer are kept from starting threads of their own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Events make many short-lived objects and no cycles. By default the collector would take a fifth of their time.
    gc.set_threshold(50_000)
    try:
        app(prog_name="riparian")
    except RiparianError as error:
        log.error("%s", error)
        sys.exit(1 if isinstance(error, EngineBroken) else 2)
    except sqlite3.OperationalError as error:  # `compare`, `replay` and `record` sort in a scratch database.
        folder = os.environ.get("SQLITE_TMPDIR") or os.environ.get("TMPDIR") or "/var/tmp"
        log.error(
            "the scratch file in %s failed (%s). Make room there, or set TMPDIR to another folder.", folder, error
        )
        sys.exit(2)
    except OSError as error:  # Python would exit with 1, which is a verdict.
        log.error("%s", error if error.filename is None else f"{error.filename}: {error.strerror}")
        sys.exit(2)
