"""Notices when the content of a set of files is no longer what was loaded."""

import asyncio
import contextlib
import hashlib
import logging
import os
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from watchfiles import awatch

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.5  # A file that changed more recently than this may still be being written.
_BUSY_FOLDER_MS = 500  # A folder that is never quiet, such as one with a log file, wakes the watcher this often.
_RECHECK_MS = 2000  # Network file systems report no changes, so the files' stamps are also compared this often.


class _Stamp(NamedTuple):
    """The part of a file's metadata that changes when the file is written or replaced."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


_Stamps: TypeAlias = dict[str, _Stamp | None]


class WatchedFiles:
    """Remembers a digest of each file that a load has read. A file that can't be read has the digest None."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes | None] = {}

    def remember(self, files: Iterable[str]) -> None:
        """Notes what the files hold now. Call it before reading them, so that a change in between is noticed."""
        self._digests |= {file: _digest(file) for file in files}

    def remember_all_again(self) -> None:
        self.remember(self._digests)

    async def wait_for_change(self) -> None:
        """Returns once a file's content differs from what was noted, and none of the files is being written."""
        while True:
            stamps = await self._settled_stamps()
            if await asyncio.to_thread(self.has_new_content):
                return
            await self._wait_for_new_stamps(stamps)

    def has_new_content(self) -> bool:
        return any(_digest(file) != digest for file, digest in self._digests.items())

    async def _stamps(self) -> _Stamps:
        return await asyncio.to_thread(lambda: {file: _stamp(file) for file in self._digests})

    async def _settled_stamps(self) -> _Stamps:
        stamps = await self._stamps()
        while True:
            await asyncio.sleep(_SETTLE_SECONDS)
            later_stamps = await self._stamps()
            if later_stamps == stamps:
                return stamps
            stamps = later_stamps

    async def _wait_for_new_stamps(self, stamps: _Stamps) -> None:
        # The watcher waits in a thread, which a cancel doesn't wake. So it is shielded, and stopped by its event.
        stop = asyncio.Event()
        watching = asyncio.create_task(self._watch(stamps, stop))
        try:
            await asyncio.shield(watching)
        finally:
            stop.set()
            await watching

    async def _watch(self, stamps: _Stamps, stop: asyncio.Event) -> None:
        """Returns once the files have other stamps, or `stop` is set."""
        while not stop.is_set() and await self._stamps() == stamps:
            # No event is filtered out by name: a ConfigMap changes by the swap of a link named `..data`.
            wake_ups = awatch(
                *await asyncio.to_thread(self._folders),
                watch_filter=None,
                recursive=False,
                debounce=_BUSY_FOLDER_MS,
                stop_event=stop,
                rust_timeout=_RECHECK_MS,
                yield_on_timeout=True,
            )
            try:
                async with contextlib.aclosing(wake_ups):
                    async for _ in wake_ups:
                        if await self._stamps() != stamps:
                            return
            except Exception as error:
                # A folder is missing, no watches are left, or a name in the folder is not UTF-8. Some of these come
                # as an ExceptionGroup. None stops reloading, because this loop compares the stamps by itself.
                log.debug("can't watch the tasks' folders for now: %r", error)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), _RECHECK_MS / 1000)

    def _folders(self) -> set[str]:
        """Returns the folders of the files and of their links' targets. A watch on a file would end with a rename."""
        folders = set()
        for file in self._digests:
            folders.add(os.path.dirname(file) or ".")
            folders.add(os.path.dirname(os.path.realpath(file)))
        return folders


def _digest(file: str) -> bytes | None:
    try:
        with open(file, "rb") as content:
            return hashlib.file_digest(content, "sha256").digest()
    except OSError:
        return None


def _stamp(file: str) -> _Stamp | None:
    try:
        stat = os.stat(file)
    except OSError:
        return None
    return _Stamp(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
