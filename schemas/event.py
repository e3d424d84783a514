"""The event, which is what a task's questions are asked about."""

from typing import Any

import msgspec

# This field says why `pick` or `label` chose an event. It goes with the labels, so no model sees it.
PICKED = "riparian.picked"


class Event(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One thing to judge. `state` is text or any JSON; `time` is ISO 8601 text, or epoch seconds or milliseconds.

    `image` is a JPEG, PNG or WebP file, which in JSON is base64.
    """

    id: str | None = None
    key: str | None = None
    time: str | float | None = None
    state: Any = None
    image: bytes | None = None
    labels: dict[str, Any] | None = None
