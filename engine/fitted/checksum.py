"""Writes and checks the checksum of a fitted file."""

import hashlib

BLANK_CHECKSUM = "sha256:" + "0" * 64


def with_checksum(data: bytes) -> bytes:
    """Returns the file with its blank checksum replaced by the SHA-256 of `data`."""
    return data.replace(BLANK_CHECKSUM.encode(), f"sha256:{hashlib.sha256(data).hexdigest()}".encode(), 1)


def check_checksum(data: bytes, checksum: str) -> None:
    """Raises ValueError unless the file is as it was written."""
    blank = data.replace(checksum.encode(), BLANK_CHECKSUM.encode(), 1)
    if checksum != f"sha256:{hashlib.sha256(blank).hexdigest()}":
        raise ValueError("its checksum is wrong")
