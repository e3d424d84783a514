"""Reads the JSON that a fitted file or a student's file keeps in its safetensors header."""

from typing import TypeVar

import msgspec
from safetensors import SafetensorError

from riparian.schemas.errors import RiparianError

_Metadata = TypeVar("_Metadata")

DAMAGE = (SafetensorError, msgspec.DecodeError, KeyError, ValueError)  # what reading a damaged file may raise


class _Header(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__")


class _Version(msgspec.Struct):
    schema: int


def read_metadata(data: bytes, kind: type[_Metadata], newest: int, subject: str) -> _Metadata:
    header_length = int.from_bytes(data[:8], "little")
    text = msgspec.json.decode(data[8 : 8 + header_length], type=_Header).metadata["riparian"]
    found = msgspec.json.decode(text, type=_Version).schema
    if not 1 <= found <= newest:
        raise RiparianError(f"{subject} is of version {found}, and this release reads none after {newest}")
    return msgspec.json.decode(text, type=kind)
