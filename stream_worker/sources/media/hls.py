"""Opens an HLS stream so that the certificate of each playlist, key and segment is verified.

FFmpeg passes its TLS options to none of the URLs that a playlist names. So it is left to read the playlists and the
video, and asks this file for the bytes of each URL.
"""

import contextlib
import errno
import http.client
import io
import logging
import re
import ssl
import tempfile
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.error import URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

import av
from av.container import InputContainer

from riparian.stream_worker.sources.media.tls import tls_failure, without_secrets
from riparian.stream_worker.sources.media.video import open_video

log = logging.getLogger(__name__)

_PLAYLIST_START = b"#EXTM3U"
_MAX_WHOLE_BYTES = 256 << 20  # of a playlist or an encrypted segment, which are read whole
_URI = re.compile(r'^[^#\s][^\r\n]*|(?<=[:,]URI=")[^"\r\n]*', re.MULTILINE)
_FETCH_ERRORS = (OSError, ValueError, http.client.HTTPException, av.FFmpegError)
_OPTIONS = {
    "protocol_whitelist": "none",  # FFmpeg itself may open nothing.
    "http_persistent": "0",  # It could reuse only a connection of its own.
    "http_multiple": "0",
}


def open_hls(url: str, name: str, timeout: float) -> InputContainer:
    return open_video(url, name, _OPTIONS, format="hls", io_open=_Fetcher(url, timeout).open, timeout=timeout)


class _Unverified(OSError):
    """A part of the stream can't be shown to come from the server that it names."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(errno.EACCES, f"{without_secrets(url)}: {cause}")


class _HttpsOnly(urllib.request.BaseHandler):
    def http_open(self, request: urllib.request.Request) -> None:
        raise _Unverified(request.full_url, "a stream that begins with https:// may have no part without TLS")


class _Fetcher:
    """Fetches the URLs of one connection to a stream, with its cookies and its login."""

    def __init__(self, first_url: str, timeout: float) -> None:
        self._timeout = timeout
        self._has_refused = False
        self._logins = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        # The usual opener would also follow a playlist or a redirect to file: and ftp: URLs.
        self._opener = urllib.request.OpenerDirector()
        for handler in (
            _HttpsOnly() if first_url.startswith("https:") else urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=_tls_context()),
            urllib.request.UnknownHandler(),
            urllib.request.ProxyHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDigestAuthHandler(self._logins),
            urllib.request.HTTPBasicAuthHandler(self._logins),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.HTTPDefaultErrorHandler(),
        ):
            self._opener.add_handler(handler)

    def open(self, url: str, flags: int, options: Mapping[str, str]) -> Any:
        """Returns a file with a URL's bytes. A missing part is skipped, and an unverified part ends the stream."""
        if self._has_refused:  # FFmpeg goes on to the next part, and PyAV can hold only one exception meanwhile.
            return io.BytesIO()
        is_encrypted = url.startswith(("crypto+", "crypto:"))
        url = url[len("crypto+") :] if is_encrypted else url
        try:
            response = self._get(url, options)
            if is_encrypted:
                return io.BytesIO(_decrypted(_whole(response), options.get("key", ""), options.get("iv", "")))
            start = response.read(len(_PLAYLIST_START))
            if start == _PLAYLIST_START:
                return io.BytesIO(_with_absolute_urls(start + _whole(response), response.url))
            return _Download(url, start, response)
        except _Unverified:
            self._has_refused = True
            raise
        except _FETCH_ERRORS as error:
            _warn_of_a_gap(url, error)
            return io.BytesIO()

    def _get(self, url: str, options: Mapping[str, str]) -> http.client.HTTPResponse:
        parts = urlsplit(url)
        address = parts.netloc.rpartition("@")[2]
        if parts.username is not None:
            login = unquote(parts.username), unquote(parts.password or "")
            self._logins.add_password(None, f"{parts.scheme}://{address}/", *login)
        request = urllib.request.Request(quote(parts._replace(netloc=address).geturl(), safe="%/:?&=@!$'()*+,;[]"))
        first = int(options.get("offset", 0))
        if "end_offset" in options:
            request.add_header("Range", f"bytes={first}-{int(options['end_offset']) - 1}")
        try:
            response: http.client.HTTPResponse = self._opener.open(request, timeout=self._timeout)
        except URLError as error:
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise _Unverified(url, tls_failure(error.reason.verify_message)) from None
            raise
        if first and response.status != http.HTTPStatus.PARTIAL_CONTENT:
            response.close()
            raise OSError("the server ignores byte ranges")
        return response


class _Download:
    """A segment or a key that FFmpeg reads as it arrives."""

    def __init__(self, url: str, start: bytes, response: http.client.HTTPResponse) -> None:
        self._url = url
        self._start = io.BytesIO(start)
        self._response = response

    def read(self, size: int) -> bytes:
        try:
            return self._start.read(size) or self._response.read1(size)
        except _FETCH_ERRORS as error:
            _warn_of_a_gap(self._url, error)
            self.close()
            return b""

    def close(self) -> None:
        self._response.close()


def _tls_context() -> ssl.SSLContext:
    """Returns a TLS context that trusts the same CA file as FFmpeg does for the first URL."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file := ssl.get_default_verify_paths().cafile:
        with contextlib.suppress(OSError):  # It then trusts nobody, which matters only if a part has TLS.
            context.load_verify_locations(ca_file)
    return context


def _warn_of_a_gap(url: str, error: Exception) -> None:
    # The text of other errors may hold the URL, with its secrets.
    cause = error if isinstance(error, OSError) else type(error).__name__
    log.warning("%s: this part of the stream can't be read (%s)", without_secrets(url), cause)


def _whole(response: http.client.HTTPResponse) -> bytes:
    with response:
        data = response.read(_MAX_WHOLE_BYTES + 1)
    if len(data) > _MAX_WHOLE_BYTES:
        raise OSError(f"it is larger than {_MAX_WHOLE_BYTES >> 20} MiB")
    return data


def _with_absolute_urls(playlist: bytes, url: str) -> bytes:
    """Resolves a playlist's URLs against its own. FFmpeg can't, since it doesn't learn where a redirect has led."""
    return _URI.sub(lambda uri: urljoin(url, uri[0].strip()), playlist.decode(errors="replace")).encode()


def _decrypted(segment: bytes, key: str, iv: str) -> bytes:
    """Undoes AES-128 with FFmpeg's `crypto` protocol, which reads only from another URL."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(segment)
        file.flush()
        with av.open(f"crypto:file:{file.name}", format="data", options={"key": key, "iv": iv}) as container:
            return b"".join(bytes(packet) for packet in container.demux())
