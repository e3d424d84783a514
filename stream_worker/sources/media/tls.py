"""Makes FFmpeg verify a stream's certificate, and explains why it refused one."""

import contextlib
import re
import ssl
from collections.abc import Iterator

import av.logging


def tls_options() -> dict[str, str]:
    """Returns the options that make FFmpeg trust the same file of certificate authorities as Python."""
    # The GnuTLS in PyAV's wheels looks only where Red Hat keeps that file, and ignores SSL_CERT_FILE.
    options = {"tls_verify": "1"}
    if ca_file := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = ca_file
    return options


@contextlib.contextmanager
def ffmpeg_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collects the level, component and text of what FFmpeg logs. Its exceptions say little more than "I/O error"."""
    level, skips_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeated)


def without_secrets(url: str) -> str:
    return re.sub(r"\?.*", "", re.sub(r"//.*@", "//", url))


def tls_failure(reason: str) -> str:
    return f"the TLS connection failed ({reason.strip().rstrip('.')}). {_what_is_trusted()}"


def _what_is_trusted() -> str:
    ca_file = ssl.get_default_verify_paths().cafile
    if ca_file is None:
        return "No file of certificate authorities was found: set SSL_CERT_FILE to one that exists."
    return (
        f"A certificate must be in date, name the host and come from an authority in {ca_file}. "
        "Set SSL_CERT_FILE to trust another file."
    )
