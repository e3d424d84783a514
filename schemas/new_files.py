"""Writes files atomically, so that a failure or a crash never destroys the previous file."""

import contextlib
import errno
import logging
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO, Literal

from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)

STANDARD_INPUT = "/dev/stdin"
STANDARD_OUTPUT = "/dev/stdout"

_OWNER_ONLY = 0o600
_USUAL_MODE = 0o666  # less the umask
_DESCRIPTORS = (STANDARD_OUTPUT, "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_LONGEST_STEM = 200  # bytes, which leaves room for a draft's ending in a name of 255


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Turns an error of the operating system into one that names the file."""
    try:
        yield
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None


class NewFile:
    """A file that is written as a draft beside its path, and takes that path at `commit`.

    Without a commit the draft is removed, unless it `is_worth_keeping`. A pipe, a device or a file that the shell has
    opened can't be replaced, so it is written directly.
    """

    def __init__(self, path: str, *, is_private: bool = False, grows: bool = False, like: str | None = None) -> None:
        """Opens the file. If it `is_private`, only its owner can open it at any moment.

        Any other file gets the permissions of the file that it replaces, or of the file `like`. A file that `grows` and
        replaces nothing is written without a draft, so that other programs can follow it.
        """
        self.path = path
        self.is_worth_keeping = False
        self._target = os.path.realpath(path)
        self._draft: str | None = None
        mode = _OWNER_ONLY if is_private else _USUAL_MODE
        with naming(path):
            if cannot_be_replaced(path):
                self.file = _open(path, "wb", mode)
                if is_private and os.path.isfile(path):
                    os.fchmod(self.file.fileno(), _OWNER_ONLY)
            elif grows and not os.path.exists(path):
                self.file = _open(self._target, "xb", mode)
            elif grows and not is_private and os.path.getsize(path) == 0:
                self.file = _open(path, "wb", mode)
            else:
                self._open_draft(mode, None if is_private else like or path)
                if grows and is_private and os.path.getsize(path) == 0:
                    self.commit()  # A chmod wouldn't stop a process that already has the empty file open from reading.

    def _open_draft(self, mode: int, like: str | None) -> None:
        folder, name = os.path.split(self._target)
        stem = os.fsencode(name)[:_LONGEST_STEM].decode(errors="ignore")
        draft = os.path.join(folder, f"{stem}.{secrets.token_hex(4)}.partial")
        old = os.stat(like) if like is not None and os.path.exists(like) else None
        self.file = _open(draft, "xb", mode if old is None else _OWNER_ONLY)
        self._draft = draft
        if old is not None:
            _copy_permissions(old, self.file.fileno())

    @property
    def written_path(self) -> str:
        """The path under which its content is to be found now."""
        return self._draft or self.path

    def sync(self) -> None:
        with naming(self.path):
            self.file.flush()
            if stat.S_ISREG(os.fstat(self.file.fileno()).st_mode):
                os.fsync(self.file.fileno())

    def commit(self) -> None:
        self.sync()
        if self._draft is None:
            return
        with naming(self.path):
            try:
                os.replace(self._draft, self._target)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                self._copy_over(self._draft)
        self._draft = None
        _sync_folder(os.path.dirname(self._target))

    def _copy_over(self, draft: str) -> None:
        """Overwrites a file that is a mount point, as in a container. If that fails, the draft stays."""
        self._draft = None
        with naming(f"{self.path}, whose new content is in {draft}"):
            shutil.copymode(draft, self._target)
            shutil.copyfile(draft, self._target)
        os.unlink(draft)

    def close(self) -> None:
        # `commit` has already flushed the file. Without a commit, another error is being raised.
        with contextlib.suppress(OSError):
            self.file.close()
        if self._draft is None:
            return
        if self.is_worth_keeping:
            log.warning("%s is as it was, and what was written so far is in %s", self.path, self._draft)
        else:
            with contextlib.suppress(OSError):
                os.unlink(self._draft)


def write_private_file(path: str, content: bytes) -> None:
    """Writes a whole file that holds raw events."""
    with contextlib.closing(NewFile(path, is_private=True)) as new, naming(path):
        new.file.write(content)
        new.commit()


def cannot_be_replaced(path: str) -> bool:
    """Returns whether a path names a pipe, a device or a file that the shell has opened."""
    return os.path.abspath(path).startswith(_DESCRIPTORS) or (os.path.exists(path) and not os.path.isfile(path))


def _open(path: str, how: Literal["wb", "xb"], mode: int) -> BinaryIO:
    return open(path, how, opener=lambda name, flags: os.open(name, flags, mode))


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    # Only root may give a file away, only a member may choose a group, and some file systems have no permissions.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync_folder(folder: str) -> None:
    """Makes a rename outlast a loss of power, on the file systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
