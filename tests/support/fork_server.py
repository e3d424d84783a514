"""Imports Riparian once, and forks a process for each command that `support.forking` asks for."""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import sys
import threading

import riparian

# These parts run a program when they are imported, or they need torch, which most commands never load.
NOT_PRELOADED = ("riparian.__main__", "riparian.kernels.", "riparian.engine.parallel.")
MAX_REQUEST_BYTES = 1 << 20


def preload():
    for module in pkgutil.walk_packages(riparian.__path__, "riparian."):
        if not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    with contextlib.suppress(SystemExit):  # Typer imports more when it first parses flags.
        importlib.import_module("riparian.cli.commands").app(["schema", "task"])
    assert len(os.listdir("/proc/self/task")) == 1, "an import started a thread, which a fork would lose"
    gc.freeze()  # Otherwise each command's collections would copy all of this memory.


def serve(connection):
    """Returns only in a forked process, with the request that it is to run and its three standard streams."""
    while True:
        request, streams, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
        if not request:
            os._exit(0)
        # The middle process ends at once, so that the tests' process adopts the command and can wait for it.
        middle = os.fork()
        if middle == 0:
            command = os.fork()
            if command == 0:
                return json.loads(request), streams
            connection.send(str(command).encode())
            os._exit(0)
        os.waitpid(middle, 0)
        connection.send(b"adopted")
        for stream in streams:
            os.close(stream)


def run(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # Python's own streams remember what kind of file they were opened on.
    sys.stdin = open(0, errors=sys.stdin.errors, newline="\n", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors=sys.stderr.errors, closefd=False)  # noqa: SIM115
    os.chdir(request["folder"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv = request["arguments"]
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


def exit_without_unloading(status):
    """Ends as Python would, but leaves out the unloading of modules, which takes as long as a short command."""
    threading._shutdown()
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError, ValueError):  # Python's own exit deals with a stream that is broken or closed.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    preload()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        request, streams = serve(connection)
    try:
        run(request, streams)
    except SystemExit as end:
        if isinstance(end.code, int):
            exit_without_unloading(end.code)
        raise
