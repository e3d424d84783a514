"""A client for tests that watch WebSockets while they make calls."""

import asyncio
import contextlib

import aiohttp


class Client:
    """Makes the calls and opens the sockets of one test, with any key."""

    def __init__(self, session, sockets):
        self._session = session
        self._sockets = sockets

    async def open(self, path, key):
        connecting = self._session.ws_connect(path, headers={"Authorization": f"Bearer {key}"})
        return await self._sockets.enter_async_context(connecting)

    async def decide(self, key, **body):
        """Returns the id of the call's decision."""
        headers = {"Authorization": f"Bearer {key}"}
        async with self._session.post("/v1/decide", json={"state": "x"} | body, headers=headers) as reply:
            assert reply.status == 200
            return reply.headers["x-typesafe-request-id"]


def converse(url, conversation):
    async def main():
        async with asyncio.timeout(60), aiohttp.ClientSession(url) as session, contextlib.AsyncExitStack() as sockets:
            await conversation(Client(session, sockets))

    asyncio.run(main())


async def next_ids(socket, count):
    return [(await socket.receive_json())["id"] for _ in range(count)]
