"""The lines of a container's log file, as CRI runtimes and Docker write them."""

import re

from riparian.schemas.errors import EventError

# The tags are P for a piece of a long line and F for a line's end, and perhaps more after colons.
CRI_LINE = re.compile(r"(?P<time>\S+) (?P<stream>stdout|stderr) (?P<tag>[PF])(?::\S*)?(?: (?P<log>.*))?", re.DOTALL)


def cri_fields(text: str) -> dict[str, str]:
    """Returns the fields of a CRI line, under the names that Docker's JSON has for them."""
    found = CRI_LINE.fullmatch(text)
    if found is None:
        raise EventError("no_match", "the line is neither CRI's nor Docker's, and [input] format is \"container\"")
    return {"time": found["time"], "stream": found["stream"], "log": found["log"] or ""}
