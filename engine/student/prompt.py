"""Stands in for the prompt of a task's model where a student answers alone, and that model isn't opened."""

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.prompt import TEXT_ONLY, EventPrompt, overflow_error
from riparian.engine.scoring.similarity.reading import state_text
from riparian.engine.student.pieces import PieceReader
from riparian.engine.student.student_file import Terms
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import EventError
from riparian.schemas.task import Task

_UNREADABLE = "most of the text is unknown to the student, such as emoji or another script"


class StudentPrompt(EventPrompt):
    """It refuses the events that the student can't read, as a model's prompt would."""

    sees_frames = False

    def __init__(self, task: Task, reader: PieceReader, terms: Terms) -> None:
        self.task = task
        self.room = terms.room
        self._unknown_piece = terms.unknown_piece
        self.refuses_longer = terms.refuses_longer if task.overflow is None else task.overflow == "error"
        self._reader = reader

    @property
    def window_room(self) -> int:
        return self.room

    def event(self, state: object, pixels: Pixels | None = None) -> tuple[Segment, bool]:
        if pixels is not None:
            raise EventError("image_unsupported", TEXT_ONLY)
        text = state_text(state, self._reader.longest_text)
        pieces, (truncated,) = self._reader.read([text])
        if pieces.are_unreadable(self._unknown_piece).any():
            raise EventError("unreadable", _UNREADABLE)
        if truncated and self.refuses_longer:
            raise overflow_error(f"over {self.room} tokens", self.room)
        return Segment(text[: self._reader.longest_text]), bool(truncated)
