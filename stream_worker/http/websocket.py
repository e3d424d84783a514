"""The life of one WebSocket that sends decisions: how it opens, what ends it, and its close code."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from riparian.schemas.decision import Decision
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.guard import CALLER, FACTS
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.http.visibility import as_shown_to

_CHECK_SECONDS = 0.25  # between checks for a revoked key, a lost task or a stopping server
_DRAIN_CHECK_SECONDS = 0.02
_CLOSE_SECONDS = 2


class DecisionSocket:
    def __init__(
        self,
        gateway: Gateway,
        request: web.Request,
        max_message_bytes: int,
        has_task: Callable[[], bool] = lambda: True,
    ) -> None:
        """`has_task` says whether the socket's task is still one that its key may use."""
        self._has_task = has_task
        self._gateway = gateway
        self._request = request
        self._caller = request[CALLER]
        self._facts = request[FACTS]
        self.response = web.WebSocketResponse(
            protocols=["riparian"], max_msg_size=max_message_bytes + 1, compress=False, timeout=1
        )
        if not self.response.can_prepare(request):
            raise Refusal(426, "not_a_websocket", "this is a WebSocket", headers={"Upgrade": "websocket"})
        self._facts["decisions"] = 0

    async def send(self, decision: Decision) -> None:
        await self.send_json(as_shown_to(self._caller, decision))
        self._facts["decisions"] += 1

    async def send_json(self, message: object) -> None:
        async with asyncio.timeout(self._gateway.http_settings.timeout):
            await self.response.send_frame(msgspec.json.encode(message), WSMsgType.TEXT)

    async def run(
        self,
        sender: Coroutine[Any, Any, None],
        *receivers: Coroutine[Any, Any, None],
        owes_decisions: Callable[[], bool] = lambda: False,
    ) -> None:
        """Runs the coroutines until one of them ends, the key loses access or the server stops, and then closes.

        When the server stops, the sender goes on for as long as it owes decisions.
        """
        await self.response.prepare(self._request)
        self._facts["status"] = self.response.status
        sending = asyncio.create_task(sender)
        receiving = [asyncio.create_task(receiver) for receiver in receivers]
        tasks = [sending, *receiving]
        try:
            while not (any(task.done() for task in tasks) or self._lost_access() or self._gateway.is_stopping):
                await asyncio.wait(tasks, timeout=_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for task in receiving:
                task.cancel()
            while self._gateway.is_stopping and owes_decisions() and not (sending.done() or self.response.closed):
                await asyncio.wait([sending], timeout=_DRAIN_CHECK_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        await self._close([result for result in results if isinstance(result, Exception)])

    def _lost_access(self) -> str | None:
        """Returns the reason why the socket may no longer be used, if there is one."""
        if self._caller.is_revoked:
            return "the key was revoked"
        return None if self._has_task() else "the task is no longer served to this key"

    async def _close(self, faults: list[Exception]) -> None:
        if reason := self._lost_access():
            code = WSCloseCode.POLICY_VIOLATION
        elif faults:
            code = WSCloseCode.INTERNAL_ERROR
            reason = type(faults[0]).__name__
            self._facts["cause"] = reason
        else:
            code = WSCloseCode.GOING_AWAY
            reason = "the server is stopping"
        with contextlib.suppress(TimeoutError):  # The client may have stopped reading.
            await asyncio.wait_for(self.response.close(code=code, message=reason.encode()), _CLOSE_SECONDS)
