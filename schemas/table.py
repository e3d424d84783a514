"""The base type of every table in a task file or a config file, and the field types that they share."""

from typing import Annotated

import msgspec
from msgspec import Meta

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Target = Annotated[float, Meta(gt=0, lt=1)]  # a share for which `riparian fit` sets a threshold


class TomlTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A TOML table. It refuses unknown keys, so that a misspelt one isn't silently ignored."""
