"""The middleware that checks each request's origin, API key and rate, and afterwards writes its audit line."""

import asyncio
import base64
import contextlib
import logging
import math
import time
import uuid
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from riparian.stream_worker.http.keys import Caller, Keys
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.http.settings import HttpSettings, is_address
from riparian.stream_worker.service.metrics import Metrics

log = logging.getLogger(__name__)

CALLER = web.RequestKey("caller", Caller)
FACTS = web.RequestKey("facts", dict[str, Any])  # The audit line holds counts and names, and never content.

_CLIENT_LEFT = 499  # the status in the audit line of a call whose client left
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Server": "riparian",
}


def check_origin(request: web.Request, has_keys: bool, allows_no_keys: bool = False) -> None:
    """Refuses requests that a web page from elsewhere has made through its visitor's browser."""
    origin = request.headers.get("Origin")
    host = request.headers.get("Host", "localhost").lower()
    if origin is not None and origin.lower().partition("://")[2] != host:
        raise Refusal(403, "foreign_origin", "pages from other origins may not use this server")
    # With DNS rebinding, a foreign page has the same origin as this server. Only an API key keeps it out.
    if not has_keys and (origin is not None or not allows_no_keys):
        with contextlib.suppress(ValueError):
            if is_address(urlsplit(f"//{host}").hostname or ""):
                return
        raise Refusal(
            403, "foreign_host", "without API keys, this server must be called by its address or as localhost"
        )


def _key_of(request: web.Request) -> str:
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    # This is the one header that a browser can set on a WebSocket.
    for protocol in request.headers.get("Sec-WebSocket-Protocol", "").split(","):
        if protocol.strip().startswith("bearer."):
            with contextlib.suppress(ValueError):
                return base64.urlsafe_b64decode(protocol.strip().removeprefix("bearer.") + "==").decode()
    return ""


def _check_caller(request: web.Request, keys: Keys) -> None:
    caller = keys.caller(_key_of(request))
    if caller is None:
        challenge = {"WWW-Authenticate": "Bearer"}
        raise Refusal(401, "unauthorized", "send a valid API key as Authorization: Bearer KEY", headers=challenge)
    request[CALLER] = caller
    request[FACTS]["caller"] = caller.name
    if seconds := caller.wait():
        after = {"Retry-After": str(math.ceil(seconds)), "Retry-After-Ms": str(math.ceil(1000 * seconds))}
        raise Refusal(429, "rate_limited", f"this key may make {caller.rate:g} calls a second", headers=after)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if FACTS in request:
        response.headers["x-typesafe-request-id"] = request[FACTS]["request"]


def guard(http_settings: HttpSettings, keys: Keys, metrics: Metrics) -> Middleware:
    """Returns the middleware. It also turns every failure into a JSON response."""

    async def respond(request: web.Request, handler: Handler) -> web.StreamResponse:
        facts = request[FACTS]
        try:
            check_origin(request, http_settings.has_keys, http_settings.allow_no_keys)
            if facts["route"].startswith("/v1/"):
                _check_caller(request, keys)
            return await handler(request)
        except Refusal as refusal:
            facts["cause"] = refusal.problem.type
            return refusal.response()
        except web.HTTPException as error:
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
            return Refusal(error.status, "no_such_call", error.reason, headers=allowed).response()
        except ConnectionError:
            raise asyncio.CancelledError from None
        except Exception as fault:
            facts["cause"] = type(fault).__name__
            return Refusal(500, "fault", "the server failed on this call").response()

    @web.middleware
    async def audited(request: web.Request, handler: Handler) -> web.StreamResponse:
        began = time.perf_counter()
        resource = request.match_info.route.resource
        route = resource.canonical if resource else "other"
        facts: dict[str, Any] = {"audit": "call", "request": uuid.uuid4().hex, "peer": request.remote, "route": route}
        request[FACTS] = facts
        try:
            response = await respond(request, handler)
            facts["status"] = response.status
            return response
        finally:
            status = facts.setdefault("status", _CLIENT_LEFT)
            facts["ms"] = round(1000 * (time.perf_counter() - began), 1)
            metrics.http_calls.labels(route, status).inc()
            message = "%s %d, caller %s, %.0f ms, request %s"
            caller = facts.get("caller", "-")
            log.info(message, route, status, caller, facts["ms"], facts["request"], extra={"facts": facts})

    return audited
