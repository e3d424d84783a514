"""The entry point of the `riparian` command. It imports almost nothing until Ctrl-C can end it quietly."""

import signal
import sys

_INTERRUPTED_STATUS = 130


def _interrupt(number: int, frame: object) -> None:
    # An extension that is interrupted while it loads may raise any error, so every traceback is suppressed.
    sys.excepthook = lambda *_: sys.exit(_INTERRUPTED_STATUS)
    raise KeyboardInterrupt


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores the signal
        signal.signal(signal.SIGINT, _interrupt)

    # This import is slow, so it comes after the handler for Ctrl-C is set.
    from riparian.cli.commands import run_command

    run_command()
