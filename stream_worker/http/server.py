"""The server's routes, its socket, and how it starts and stops."""

import asyncio
import contextlib
import errno
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import msgspec
from aiohttp import web

from riparian.schemas.errors import RiparianError
from riparian.schemas.systemone import Problems
from riparian.stream_worker.http import openapi, streams
from riparian.stream_worker.http.calls import Calls
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.guard import add_headers, guard
from riparian.stream_worker.http.keys import Keys
from riparian.stream_worker.http.posting import Poster, post_event
from riparian.stream_worker.http.refusal import overloaded
from riparian.stream_worker.http.server_stream import ServerStream
from riparian.stream_worker.http.settings import HttpSettings
from riparian.stream_worker.http.trying import Trying
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.runner import Runner
from riparian.stream_worker.service.served_tasks import TaskSet

log = logging.getLogger(__name__)

_PAGE_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_KEYS_REFRESH_SECONDS = 1
_DRAIN_CHECK_SECONDS = 0.02


class _TurnedAway(asyncio.Protocol):
    """Answers 529 to a connection past the limit.

    It reads the request first, because closing with that unread could reset the connection before the reply is read.
    """

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: Any = transport
        self._has_answered = False
        asyncio.get_running_loop().call_later(1, transport.close)

    def data_received(self, data: bytes) -> None:
        if self._has_answered:
            return
        self._has_answered = True
        body = msgspec.json.encode(Problems([overloaded("the server has all the connections that it may").problem]))
        head = "HTTP/1.1 529 Overloaded\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json\r\n"
        self._transport.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


def _tls_context(http_settings: HttpSettings) -> ssl.SSLContext | None:
    if http_settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(http_settings.tls_cert, http_settings.tls_key, password="")
    except OSError as error:
        cause = "no PEM certificate with its unencrypted key" if isinstance(error, ssl.SSLError) else error.strerror
        pem_files = [file for file in (http_settings.tls_cert, http_settings.tls_key) if file]
        raise RiparianError(f"{' and '.join(pem_files)}: {cause}") from None
    return context


def check_port(host: str, port: int) -> None:
    try:
        addresses = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = addresses[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        # Of a name with several addresses, the server leaves out those that the machine doesn't have.
        if getattr(error, "errno", None) not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise RiparianError(f"can't listen on {host}:{port}: {error}") from None


async def _static_response(body: bytes, content_type: str, _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8")


def page_routes(page: Iterable[Traversable]) -> list[web.RouteDef]:
    routes = []
    for file in page:
        if content_type := _PAGE_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/{file.name}"
            routes.append(web.get(path, partial(_static_response, file.read_bytes(), content_type)))
    return routes


class Server:
    def __init__(self, http_settings: HttpSettings) -> None:
        """Tries the port, the API keys and the certificate, so that a fault in them shows before the model loads."""
        self._http_settings = http_settings
        self._keys = Keys(http_settings)
        self._tls = _tls_context(http_settings)
        check_port(http_settings.host, http_settings.port or 0)

    @contextlib.asynccontextmanager
    async def serving(
        self, runner: Runner, served: Callable[[], TaskSet], metrics: Metrics, poster: Poster | None = None
    ) -> AsyncIterator[None]:
        """Serves for as long as the block runs. Unless that fails, it then answers the calls that it has taken.

        Without a `poster`, posted events go to a stream in memory.
        """
        gateway = Gateway(self._http_settings, runner, served, metrics)
        app_runner = web.AppRunner(
            self._app(gateway, metrics, poster or ServerStream(gateway).post),
            handler_cancellation=True,
            shutdown_timeout=0.5,
            keepalive_timeout=self._http_settings.timeout,
            access_log=None,
            auto_decompress=False,  # aiohttp would decompress on the event loop, and for callers without a key too.
        )
        await app_runner.setup()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(app_runner.cleanup)
            stack.callback(gateway.give_up)
            listener = await self._listen(app_runner)
            stack.callback(listener.close)
            following_keys = asyncio.create_task(self._follow_keys())
            stack.callback(following_keys.cancel)
            yield
            listener.close()
            await self._drain(gateway)

    def _app(self, gateway: Gateway, metrics: Metrics, poster: Poster) -> web.Application:
        app = web.Application(middlewares=[guard(self._http_settings, self._keys, metrics)])
        app.on_response_prepare.append(add_headers)
        calls, trying = Calls(gateway), Trying(gateway)
        document = msgspec.json.encode(openapi.document(self._http_settings.has_keys))
        routes = [
            web.post("/v1/systemone", calls.decide),
            web.post("/v1/decide", calls.decide),
            web.post("/v1/events", partial(post_event, gateway, poster)),
            web.get("/v1/models", calls.models),
            web.post("/v1/try", trying.judge),
            web.post("/v1/task", trying.task),
            web.get("/v1/stream", partial(streams.stream, gateway)),
            web.get("/v1/live", partial(streams.live, gateway)),
            web.get("/openapi.json", partial(_static_response, document, "application/json")),
            *page_routes((files(__package__) / "page").iterdir()),
        ]
        app.add_routes(routes)
        return app

    async def _listen(self, app_runner: web.AppRunner) -> asyncio.Server:
        host = self._http_settings.host
        port = self._http_settings.port

        def connect() -> asyncio.Protocol:
            assert app_runner.server is not None
            if len(app_runner.server.connections) >= self._http_settings.max_connections:
                return _TurnedAway()
            return app_runner.server()

        try:
            listener = await asyncio.get_running_loop().create_server(connect, host, port, ssl=self._tls, backlog=1024)
        except (OSError, UnicodeError) as error:
            raise RiparianError(f"can't listen on {host}:{port}: {error}") from None
        scheme = "https" if self._tls else "http"
        address = f"[{host}]" if ":" in host else host
        log.info("serving at %s://%s:%d", scheme, address, listener.sockets[0].getsockname()[1])
        return listener

    async def _follow_keys(self) -> None:
        while True:
            await asyncio.sleep(_KEYS_REFRESH_SECONDS)
            self._keys.refresh()

    async def _drain(self, gateway: Gateway) -> None:
        """Refuses new requests, and gives those in flight one timeout to finish."""
        gateway.is_stopping = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._http_settings.timeout):
                while gateway.in_hand.total():  # noqa: ASYNC110
                    await asyncio.sleep(_DRAIN_CHECK_SECONDS)
