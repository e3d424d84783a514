"""Time zones by name. Their rules come from the tzdata package, and never from the machine's own files."""

import difflib
import io
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo


@cache
def zone_rules(name: str) -> bytes:
    """Returns a zone's TZif file. Raises ValueError if there is no such zone."""
    package = files("tzdata")
    names = package.joinpath("zones").read_text(encoding="utf-8").split()
    if name not in names:
        nearest = difflib.get_close_matches(name, names, n=1) or ["Europe/Berlin"]
        raise ValueError(f'unknown timezone "{name}". Use a name from the IANA database, such as "{nearest[0]}"')
    return package.joinpath(f"zoneinfo/{name}").read_bytes()


@cache
def zone_of(name: str) -> ZoneInfo:
    return ZoneInfo.from_file(io.BytesIO(zone_rules(name)), key=name)
