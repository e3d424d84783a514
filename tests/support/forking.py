"""Starts a command without its imports, which take longer than most tests' work.

The command is still a child process of its own, with its own streams, environment, signals and exit status. But it is
forked from `fork_server.py`, which has imported all of Riparian. So all such commands have the same seed for `hash`,
and none shows what importing or unloading does. A test of those things needs a plain `subprocess.Popen`.
"""

import ctypes
import functools
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

PYTHON = [sys.executable, "-P"]
# The prefixes of the variables that Python or a library reads only once, as it starts.
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "HOME", "XDG_CACHE_", "HF_", "SSL_")
PR_SET_CHILD_SUBREAPER = 36

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each fresh process would compile the package again
_SERVER_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_one_request_at_a_time = threading.Lock()


class ForkedPopen(subprocess.Popen):
    """A `Popen` that forks `python -P -m MODULE ...` and `python -P SCRIPT ...`.

    Any other program, a `preexec_fn` or a changed variable of `READ_AT_START` gets a fresh process.
    """

    def _execute_child(self, arguments, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        environment = {name: os.fsdecode(value) for name, value in (os.environ if env is None else env).items()}
        starts_alike = _read_at_start(environment) == _read_at_start(_SERVER_ENVIRONMENT)
        if arguments[:2] != PYTHON or preexec_fn or pass_fds or not starts_alike:
            super()._execute_child(arguments, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest)
            return
        pipe_ends = rest[3:9]
        stdin, _, _, stdout, _, stderr = pipe_ends
        streams = [number if stream == -1 else stream for number, stream in enumerate((stdin, stdout, stderr))]
        request = {
            "arguments": [os.fsdecode(argument) for argument in arguments[2:]],
            "folder": os.path.abspath(cwd or "."),
            "environment": environment,
            "umask": _umask(),
        }
        self.pid = _fork(request, streams)
        self._child_created = True
        self._close_pipe_fds(*pipe_ends)


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


def _umask():
    return int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)


def _fork(request, streams):
    with _one_request_at_a_time:
        _, connection = _server()
        socket.send_fds(connection, [json.dumps(request).encode()], streams)
        pid, state = connection.recv(32), connection.recv(32)
    assert state == b"adopted", "the fork server has ended"
    return int(pid)


@functools.cache
def _server():
    """Starts the server, which ends when this process does."""
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [*PYTHON, Path(__file__).with_name("fork_server.py"), str(theirs.fileno())]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(command, env=_SERVER_ENVIRONMENT, pass_fds=[theirs.fileno()], **quiet), ours
