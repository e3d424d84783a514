"""The files of one `run`, and what becomes of them when it ends early."""

import contextlib
import logging

from riparian.cli.output import OutputFile
from riparian.replay.recording.entries import job_entries, task_entry, tensor_checksums
from riparian.replay.recording.file import Writer
from riparian.schemas.new_files import NewFile, naming
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.task_store import kept_task_of

log = logging.getLogger(__name__)


class RunRecording:
    """Writes each batch before its decisions are shown, so even a killed run has recorded all that it showed."""

    def __init__(self, new_file: NewFile, loaded_task: LoadedTask) -> None:
        self.new_file = new_file
        entry = task_entry(kept_task_of(loaded_task), tensor_checksums(loaded_task.files.models))
        with naming(new_file.path):
            self._writer = Writer(new_file.file)
            self._writer.write(entry)
            self._writer.flush()

    def add(self, job: Job) -> None:
        with naming(self.new_file.path):
            for entry in job_entries(job):
                self._writer.write(entry)
            self._writer.flush()
        self.new_file.is_worth_keeping = True

    def end(self) -> None:
        with naming(self.new_file.path):
            self._writer.end()


class RunFiles:
    """The decisions and the recording. They replace older files only at `commit`."""

    def __init__(self, output: str | None, record: str | None, loaded_task: LoadedTask, is_stream: bool) -> None:
        """`is_stream` says that the input can't be read again, as with a pipe or a camera."""
        self._is_stream = is_stream
        self.has_decisions = False
        self.recording = None
        with contextlib.ExitStack() as stack:
            self.output = stack.enter_context(contextlib.closing(OutputFile(output)))
            if record:
                new_file = stack.enter_context(contextlib.closing(NewFile(record, is_private=True, grows=True)))
                self.recording = RunRecording(new_file, loaded_task)
            self.close = stack.pop_all().close
        for new in (self.output.new_file, self.recording and self.recording.new_file):
            if is_stream and new and new.written_path != new.path:
                log.info("writing to %s, which replaces %s when the run ends", new.written_path, new.path)

    def add(self, job: Job) -> None:
        self.has_decisions = True
        if self.recording is not None:
            self.recording.add(job)
        if self._is_stream and self.output.new_file is not None:
            self.output.new_file.is_worth_keeping = True

    def commit(self) -> None:
        if self.output.new_file is not None:
            self.output.new_file.sync()  # Both files are on the disk before either replaces an older one.
        if self.recording is not None:
            self.recording.end()
            self.recording.new_file.commit()
        self.output.commit()

    def report_cut(self, cause: str) -> None:
        """Logs the path of an unfinished recording, if the recording is kept."""
        new = None if self.recording is None else self.recording.new_file
        if new is not None and (new.is_worth_keeping or new.written_path == new.path):
            log.error("the recording %s is cut off, because %s", new.written_path, cause)
