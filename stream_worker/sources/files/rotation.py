"""Finds the files that rotation has made of a log, in the log's own folder."""

import contextlib
import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from riparian.stream_worker.sources.files.marks import SPAN_BYTES, Mark

READ_ERRORS = (OSError, EOFError, zlib.error)  # The last two come from gzip.

_STAMP = r"[._-]\d[\d._:T-]*"  # This is a rotation's number or date.


class _Sibling(NamedTuple):
    """A file in the log's folder."""

    path: Path
    status: os.stat_result

    @property
    def order(self) -> tuple[int, int, str]:
        """Returns a key that puts older files first. Of two with one time, app.log.2 is older than app.log.1."""
        number = re.search(r"\.(\d{1,4})(\.gz)?$", self.path.name)
        return self.status.st_mtime_ns, -int(number[1]) if number else 0, self.path.name


class Rotation:
    """Says which file holds what was read of a log, and which file comes after it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._real = Path(path).resolve()
        self._stamp_last = re.compile(rf"{re.escape(self._real.name)}{_STAMP}(\.gz)?")
        self._stamp_inside = re.compile(rf"{re.escape(self._real.stem)}{_STAMP}{re.escape(self._real.suffix)}(\.gz)?")

    def first_mark(self) -> Mark:
        """Returns the mark of the log as it is now. Files that were rotated before now never come after it."""
        with open(self._path, "rb", buffering=0) as file:
            mark = Mark.of_start(file)
        times = [sibling.status.st_mtime_ns for sibling in self._siblings(mark.inode)]
        return Mark(mark.head, mark.tail, mark.inode, max([mark.modified_ns, *times]))

    def is_current(self, file: BinaryIO) -> bool:
        """Returns whether the log's path names this open file."""
        with contextlib.suppress(OSError):  # The path is missing between the rename and the new file's creation.
            return os.path.samestat(os.stat(self._path), os.fstat(file.fileno()))
        return False

    def open_marked(self, mark: Mark) -> BinaryIO | None:
        """Opens the file with the marked content: the log itself, or what it was renamed, copied or gzipped to."""
        if mark.size == 0:
            return None
        if (rotated := self._rotated_since(mark)) is not None:
            return self._open(rotated)

        def likelihood(sibling: _Sibling) -> tuple[bool, bool, bool, int]:
            status = sibling.status
            is_older = status.st_mtime_ns < mark.modified_ns
            return status.st_ino != mark.inode, sibling.path != self._real, is_older, status.st_mtime_ns

        siblings = sorted(self._siblings(mark.inode), key=likelihood)
        for sibling in siblings:
            if self._holds(sibling, mark):
                return self._open(sibling)
        # With copytruncate, bytes written between the copy and the truncation may have been read but are in no file.
        for sibling in sorted(siblings, key=lambda sibling: sibling.order, reverse=True):
            if sibling.path != self._real and self._holds_less(sibling, mark):
                return self._open(sibling)
        return None

    def has_newer_copy(self, mark: Mark, file: BinaryIO) -> bool:
        """Returns whether an open file only seems to be the marked one, which has been copied and truncated."""
        with contextlib.suppress(FileNotFoundError):
            copy = self._rotated_since(mark)
            return copy is not None and not os.path.samestat(copy.status, os.fstat(file.fileno()))
        return True  # A rotation is under way, so the file has to be looked for.

    def _rotated_since(self, mark: Mark) -> _Sibling | None:
        """Returns the first file that was rotated since a short mark was made, if it has the marked content.

        A few bytes, such as a header or half a date, may also begin the log's next file, so they identify neither file.
        """
        if not 0 < mark.size < SPAN_BYTES:
            return None
        for sibling in sorted(self._siblings(mark.inode), key=lambda sibling: sibling.order):
            status = sibling.status
            if (status.st_ino, status.st_mtime_ns) == (mark.inode, mark.modified_ns):
                return None  # This is the marked file, untouched.
            is_rotated = self._stamp_last.fullmatch(sibling.path.name) and status.st_mtime_ns > mark.modified_ns
            if is_rotated and self._holds(sibling, mark) and not self._begins_log(sibling):
                return sibling
        return None

    def _begins_log(self, sibling: _Sibling) -> bool:
        """Returns whether the log begins with a file's content. It does if it was copied and not truncated."""
        with contextlib.suppress(*READ_ERRORS), self._open(sibling) as file, open(self._path, "rb") as current:
            return Mark.of_start(file).is_in(current)
        return False

    def open_next(self, mark: Mark, finished: BinaryIO | None) -> BinaryIO | None:
        """Opens the file that comes after the marked one, which is `finished` unless it is gone.

        Returns None while that file is empty, since the writer may then still be writing to the old one.
        """
        with contextlib.ExitStack() as stack:
            # The log is opened before the folder is listed, so that a rotation in between skips no file.
            current = None
            with contextlib.suppress(FileNotFoundError):
                current = stack.enter_context(open(self._path, "rb", buffering=0))
            if later := self._rotated_later(mark, finished):
                return self._open(min(later, key=lambda sibling: sibling.order))
            if current is None or os.fstat(current.fileno()).st_size == 0:
                return None
            stack.pop_all()
            return current

    def _rotated_later(self, mark: Mark, finished: BinaryIO | None) -> list[_Sibling]:
        """Returns the files that were rotated after the marked one."""
        status = None if finished is None else os.fstat(finished.fileno())
        siblings = self._siblings(mark.inode if status is None else status.st_ino)
        own = next((sibling for sibling in siblings if status and os.path.samestat(sibling.status, status)), None)
        # app-2.log may be another program's log, so such names count only once a rotation has given one.
        has_stamp_inside = own is not None and self._stamp_inside.fullmatch(own.path.name)
        form = self._stamp_inside if has_stamp_inside else self._stamp_last
        current = Path(self._path).resolve()
        names = {sibling.path.name for sibling in siblings}
        rotated = [
            sibling
            for sibling in siblings
            if form.fullmatch(sibling.path.name) and sibling.path != current and sibling.status.st_size > 0
            if not (self._is_zipped(sibling) and sibling.path.stem in names)  # It is still being compressed.
        ]
        if own is not None:
            return [sibling for sibling in rotated if sibling.order > own.order]
        modified_ns = mark.modified_ns if status is None else status.st_mtime_ns
        later = [sibling for sibling in rotated if sibling.status.st_mtime_ns > modified_ns]
        return [sibling for sibling in later if mark.size == 0 or not self._holds(sibling, mark)]

    def _siblings(self, inode: int) -> list[_Sibling]:
        """Returns the folder's files that have this inode, or whose name begins as the log's does."""
        try:
            entries = list(os.scandir(self._real.parent))
        except PermissionError:  # A folder may let its files be read but not listed.
            return [_Sibling(self._real, self._real.stat())]
        siblings = []
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                is_related = entry.name.startswith(self._real.stem) or entry.inode() == inode
                if is_related and entry.is_file(follow_symlinks=False):
                    siblings.append(_Sibling(Path(entry.path), entry.stat()))
        return siblings

    def _is_zipped(self, sibling: _Sibling) -> bool:
        return sibling.path.suffix == ".gz" and self._real.suffix != ".gz"

    def _open(self, sibling: _Sibling) -> BinaryIO:
        """Opens a file. Raises FileNotFoundError if it has been renamed since it was listed."""
        file = cast(BinaryIO, gzip.GzipFile(sibling.path) if self._is_zipped(sibling) else io.FileIO(sibling.path))
        if not os.path.samestat(os.fstat(file.fileno()), sibling.status):
            file.close()
            raise FileNotFoundError(sibling.path)
        return file

    def _holds(self, sibling: _Sibling, mark: Mark) -> bool:
        try:
            with self._open(sibling) as file:
                return mark.is_in(file)
        except FileNotFoundError:
            raise
        except READ_ERRORS:
            return False

    def _holds_less(self, sibling: _Sibling, mark: Mark) -> bool:
        """Returns whether a file begins with the marked content, but ends before the last of it."""
        with contextlib.suppress(*READ_ERRORS), self._open(sibling) as file:
            if mark.head.is_in(file):
                file.seek(mark.size - 1)
                return not file.read(1)
        return False
