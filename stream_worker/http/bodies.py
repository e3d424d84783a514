"""Turns a request's bytes into a call: it reads them within a limit, decompresses them, and parses them."""

import asyncio
import codecs
import io
import re
import sys
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import multipart
from aiohttp import web

from riparian.schemas.limits import MAX_IMAGES, MAX_JSON_DEPTH
from riparian.schemas.systemone import AskedQuestion, Asset, Call
from riparian.stream_worker.events.json_text import is_too_deep, parse_json
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.http.settings import HttpSettings

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MOST_FRAMES = 64  # A compressed body may be several gzip members or zstd frames, end to end.


class ParsedBody(NamedTuple):
    call: Call
    content: dict[str, Any]  # It is the JSON of the call, with the fields that `Call` lacks too.
    parts: dict[str, bytes]  # It is empty unless the body is multipart.


def _too_large(limit: int, when: str = "") -> Refusal:
    return Refusal(413, "too_large", f"the body is larger than {limit:,} bytes{when}")


async def read_body(request: web.Request, limit: int) -> bytes:
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    body = bytearray()
    try:
        while chunk := await request.content.readany():
            if len(body) + len(chunk) > limit:
                raise _too_large(limit)
            body += chunk
    except web.RequestPayloadError:
        raise Refusal(400, "invalid_body", "the body's chunks are damaged") from None
    return bytes(body)


async def body_within_time(request: web.Request, settings: HttpSettings) -> bytes:
    try:
        async with asyncio.timeout(settings.timeout):
            return await read_body(request, settings.max_body_bytes)
    except TimeoutError:
        raise Refusal(408, "timeout", f"the body didn't arrive within {settings.timeout:g} s") from None


def decompressed(body: bytes, headers: Mapping[str, str], limit: int) -> bytes:
    encoding = headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("zstd", "gzip"):
        raise Refusal(415, "unknown_encoding", "Content-Encoding may be zstd or gzip")
    plain = b""
    try:
        for _ in range(_MOST_FRAMES):
            reader = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(wbits=31)
            plain += reader.decompress(body, limit + 1 - len(plain))
            if len(plain) > limit:
                raise _too_large(limit, " once it is decompressed")
            if not reader.eof:
                break
            body = reader.unused_data
            if not body:
                return plain
    except (zstd.ZstdError, zlib.error):
        pass
    raise Refusal(422, "invalid_body", f"the body is not {encoding}, or it is damaged or cut off")


def _parts(body: bytes, boundary: str) -> dict[str, bytes]:
    try:
        limits = {"part_limit": MAX_IMAGES + 1, "spool_limit": len(body) + 1, "memory_limit": len(body) + 1}
        parser = multipart.MultipartParser(io.BytesIO(body), boundary, len(body), **limits)
        return {part.name: part.raw for part in parser}
    except (ValueError, LookupError) as error:
        raise Refusal(422, "invalid_body", f"the multipart body can't be read ({error})") from None


def converted(value: object, kind: Any, *field_path: str) -> Any:
    """Returns the value as a `kind`, or refuses it and names the field at fault. `field_path` leads to the value."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        message, path = _message_and_path(error)
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        raise Refusal(422, "missing", "this field is required", *field_path, *path, missing[1])
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        raise Refusal(422, "unknown_field", "there is no such field", *field_path, *path, unknown[1][:100])
    if kind is AskedQuestion and path == ["type"]:
        message = "the type must be choice, noul or score"
    raise Refusal(422, "invalid_field", message[:300], *field_path, *path)


def _message_and_path(error: msgspec.ValidationError) -> tuple[str, list[str | int]]:
    """Splits an error such as "Expected `str` - at `$.images[0]`". msgspec gives the path only in that text."""
    message, separator, path = str(error).rpartition(" - at `")
    if not separator:
        return str(error), []
    return message, [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)]", path)]


def _parsed(text: bytes, parts: dict[str, bytes]) -> ParsedBody:
    try:
        content = parse_json(text.removeprefix(codecs.BOM_UTF8))
        if is_too_deep(content):
            raise RecursionError
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(422, "invalid_json", f"the body is not valid JSON ({error})") from None
    except RecursionError:
        raise Refusal(422, "too_deep", f"the body's JSON is more than {MAX_JSON_DEPTH} levels deep") from None
    if isinstance(content, dict):
        _check_entries(content, "questions", AskedQuestion)
        _check_entries(content, "assets", Asset)
    return ParsedBody(converted(content, Call), content, parts)


def _check_entries(content: dict[str, object], field: str, kind: Any) -> None:
    """Checks an object's entries one at a time, because msgspec's errors don't say under which key a fault is."""
    entries = content.get(field)
    if not isinstance(entries, dict):
        return
    for name, entry in entries.items():
        if isinstance(entry, dict) and entry.get("type") == "box":
            message = "a box must be generated, and this server only chooses. Ask a choice, a noul or a score."
            raise Refusal(422, "unsupported", message, field, name, "type")
        converted(entry, kind, field, name)


def parse_call(body: bytes, headers: Mapping[str, str], limit: int) -> ParsedBody:
    """Parses a JSON or multipart body, which may decompress to at most `limit` bytes. Raises Refusal."""
    body = decompressed(body, headers, limit)
    content_type, options = multipart.parse_options_header(headers.get("Content-Type", ""))
    if content_type != "multipart/form-data":
        return _parsed(body, {})
    parts = _parts(body, options.get("boundary", ""))
    if "request" not in parts:
        raise Refusal(422, "missing", 'a multipart body needs a part named "request"', "request")
    return _parsed(parts["request"], parts)
