"""Gives a tuned checkpoint its folder. The name holds its digest, so no running task's model is ever replaced."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from filecmp import cmpfiles
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from riparian.engine.checkpoint.files import Checkpoint
from riparian.schemas.new_files import naming
from riparian.schemas.task import Task


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """Yields an empty, private folder, which is removed at the end unless it has been kept."""
    with naming(str(parent)):
        draft = tempfile.TemporaryDirectory(prefix=".tuning-", dir=parent.absolute())
    with draft:
        yield Path(draft.name)


def keep_tuned_model(task: Task, stem: str) -> Task:
    """Renames the draft that is the task's model, and returns the task with the new path."""
    draft = Path(task.model.path)
    name = f"{stem}.tuned-{Checkpoint(task.model).digest[:12]}"
    files = [str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file()]
    with naming(str(draft.with_name(name))):
        folders = (draft.with_name(f"{name}-{number}" if number > 1 else name) for number in count(1))
        # A folder that has these very files is from an earlier run of the same tuning.
        folder = next(one for one in folders if not one.exists() or cmpfiles(draft, one, files, False)[0] == files)
        if not folder.exists():
            for path in files:
                # A draft and its weights are private. They get the modes that the user's other new files have.
                shutil.copymode(draft / "modules.json", draft / path)
                with (draft / path).open("rb") as file:
                    os.fsync(file.fileno())
            shutil.copymode(draft / "1_Pooling", draft)
            draft.rename(folder)
    return replace(task, model=replace(task.model, path=str(folder)))
