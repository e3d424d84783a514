"""Tells a file's encoding from its start."""

import codecs
import logging
from itertools import islice

import charset_normalizer

log = logging.getLogger(__name__)

_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# Windows saves text in these encodings. With all encodings allowed, the detector takes short texts for DOS code pages.
_NARROW = ["utf_8", *(f"cp{page}" for page in range(1250, 1257)), "cp932", "cp949", "big5", "gb18030"]
_SAMPLE_LINES = 50
_SAMPLE_BYTES = 8192
# The text must resemble a language this much. The library's default takes a few lines of Polish for Italian.
_LEAST_LIKENESS = 0.6
_ANY_MESS = 100  # The library's own limit turns down logs with colour codes, and text with many symbols.


def choose_encoding(lines: list[bytes], is_wide: bool, given: str | None, name: str) -> str:
    """Returns the codec of a file that begins with these lines. `given` is the encoding that the task names."""
    if given is not None and codecs.lookup(given).name not in ("utf-16", "utf-32"):  # These leave the byte order open.
        return codecs.lookup(given).name
    if lines and lines[0].startswith(codecs.BOM_UTF8):
        return "utf-8"  # The file names its own encoding.
    telling = (line for line in lines if is_wide or not line.isascii())
    sample = b"".join(islice(telling, _SAMPLE_LINES))
    matches = charset_normalizer.from_bytes(
        sample,
        steps=1,
        chunk_size=_SAMPLE_BYTES,
        threshold=_ANY_MESS,
        cp_isolation=_WIDE if is_wide else _NARROW,
        preemptive_behaviour=False,
        language_threshold=_LEAST_LIKENESS,
    )
    # The matches come best first, by how natural the text looks. Bytes are hardly ever valid UTF-8 by chance.
    names = [name for match in matches for name in (match.encoding, *match.could_be_from_charset)]
    encoding = "utf-8" if "utf_8" in names or not names else codecs.lookup(names[0]).name
    if not encoding.startswith("utf"):
        log.warning("%s: not all UTF-8, so it is read as %s. If that is wrong, set [input] encoding.", name, encoding)
    return encoding
