"""What a cascade gives for one window."""

import msgspec

from riparian.schemas.decision import Answer, Usage


class Answered(msgspec.Struct, gc=False):
    """The answers to one window. Many decisions may share them, so nobody may change them."""

    answers: dict[str, Answer]
    usage: Usage
    truncated: bool = False
    shortened: bool = False
    encoded: msgspec.Raw | None = None  # the answers as JSON, once they are in the answer cache
    by_student: bool = False
