"""Provides tokens for SASL OAUTHBEARER: from a file, or from an OAuth 2 endpoint by the client-credentials grant."""

import asyncio
import logging
import re
import time
import urllib.request
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple
from urllib.parse import quote_plus, urlsplit

import aiohttp
import msgspec
from aiokafka.abc import AbstractTokenProvider

from riparian.schemas.errors import RiparianError, Unreachable

log = logging.getLogger(__name__)

_REFRESH_SHARE = 0.8  # of a token's lifetime
_REQUEST_SECONDS = 4
_RETRY_SECONDS = 5
_TOKEN = re.compile(r"[!-~]+")


class _Reply(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


class _Token(NamedTuple):
    text: str
    refresh_at: float  # by time.monotonic
    expires_at: float


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks it at each new connection. A broker ends a connection whose token has expired."""

    def __init__(self, source: Callable[[], Awaitable[str]], extensions: Mapping[str, str]) -> None:
        self._source = source
        self._extensions = dict(extensions)

    async def token(self) -> str:
        token = await self._source()
        if not _TOKEN.fullmatch(token):
            raise RiparianError("the OAuth token is empty, or has spaces or characters that no token has")
        return token

    def extensions(self) -> dict[str, str]:
        return self._extensions


class TokenEndpoint:
    """Keeps one token for all connections, and fetches the next before that expires."""

    def __init__(self, url: str, client_id: str, secret: Callable[[], str], scope: str | None) -> None:
        self._url = url
        self._client_id = client_id
        self._secret = secret
        self._form = {"grant_type": "client_credentials"} | ({} if scope is None else {"scope": scope})
        self._token = _Token("", 0, 0)
        self._refreshing: asyncio.Task[RiparianError | None] | None = None

    async def token(self) -> str:
        """Waits for the endpoint only if there is no valid token."""
        if time.monotonic() >= self._token.refresh_at:
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
            if time.monotonic() >= self._token.expires_at and (failure := await asyncio.shield(self._refreshing)):
                raise failure
        return self._token.text

    async def _refresh(self) -> RiparianError | None:
        """Replaces the token, or returns why it can't."""
        try:
            self._token = await self._fetch()
        except RiparianError as failure:
            now = time.monotonic()
            if now < self._token.expires_at:
                log.warning("the OAuth token ends in %.0f s, and %s", self._token.expires_at - now, failure)
                self._token = self._token._replace(refresh_at=min(now + _RETRY_SECONDS, self._token.expires_at))
            return failure
        return None

    async def _fetch(self) -> _Token:
        endpoint = f"the token endpoint {self._url}"
        # RFC 6749, section 2.3.1, has both parts form-encoded first.
        login = aiohttp.encode_basic_auth(quote_plus(self._client_id), quote_plus(self._secret()))
        proxy = _proxy_for(self._url)
        asked_at = time.monotonic()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS)) as session,
                session.post(
                    self._url, data=self._form, headers={"Authorization": login}, proxy=proxy, allow_redirects=False
                ) as response,
            ):
                status, body = response.status, await response.read()
        # The text of these two errors would show the proxy's URL, with its password.
        except aiohttp.ClientHttpProxyError as error:
            raise Unreachable(
                f"{endpoint} can't be reached: HTTPS_PROXY answers with the status {error.status}"
            ) from None
        except aiohttp.InvalidURL:
            raise RiparianError(f"{endpoint} can't be asked, since it or HTTPS_PROXY is no valid URL") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"{endpoint} can't be reached: {str(error) or 'it gives no answer'}") from None
        if status in (400, 401, 403):
            raise RiparianError(
                f"{endpoint} refused the client {self._client_id} ({status}). Check its secret and scope."
            )
        if status != 200:
            raise Unreachable(f"{endpoint} answers with the status {status}")
        try:
            reply = msgspec.json.decode(body, type=_Reply, strict=False)  # Some give `expires_in` as text.
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise RiparianError(f"{endpoint} answers with no access_token") from None
        return _Token(reply.access_token, asked_at + _REFRESH_SHARE * reply.expires_in, asked_at + reply.expires_in)


def _proxy_for(url: str) -> str | None:
    """Returns the proxy that HTTPS_PROXY names, unless NO_PROXY has the URL's host.

    aiohttp's `trust_env` won't do. It would send a request without TLS, and so the secret, to HTTP_PROXY, and it fails
    if ~/.netrc has a login for the host.
    """
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get("https")
    if proxy is None or parts.scheme != "https" or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
