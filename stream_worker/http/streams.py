"""The WebSockets: `/v1/stream` takes events and returns their decisions, and `/v1/live` only watches."""

import asyncio
import itertools
from collections import deque
from functools import partial
from typing import NamedTuple

from aiohttp import WSMsgType, web

from riparian.schemas.decision import Decision, Source
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.http.catalogue import served_tasks
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.guard import CALLER
from riparian.stream_worker.http.refusal import Refusal, overloaded
from riparian.stream_worker.http.visibility import may_watch
from riparian.stream_worker.http.websocket import DecisionSocket
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.state.stream_state import StreamState

_STREAM_SLOTS = 16  # An event holds one or more of these from its admission until its decision is sent.
_MESSAGE_OVERHEAD_BYTES = 200  # what holding a message costs, beside its content
_WATCHER_BACKLOG = 100  # A watcher that lags by more decisions than this misses the oldest.
_WATCHER_MESSAGE_BYTES = 1024
_RELOAD_CHECK_SECONDS = 0.25


class _Inbox:
    """Holds the messages that were read from a socket and are not admitted yet."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._messages = asyncio.Queue[bytes]()
        self._taken = asyncio.Event()

    async def put(self, message: bytes) -> None:
        """Adds a message, and then waits for as long as the inbox is over its size."""
        self._messages.put_nowait(message)
        self._bytes += len(message) + _MESSAGE_OVERHEAD_BYTES
        while self._bytes > self._max_bytes:
            self._taken.clear()
            await self._taken.wait()

    async def take(self) -> bytes:
        message = await self._messages.get()
        self._bytes -= len(message) + _MESSAGE_OVERHEAD_BYTES
        self._taken.set()
        return message


class _Admitted(NamedTuple):
    job: Job
    slots: int


class _Stream:
    """One connection to `/v1/stream`, with a state of its own. A message is received, admitted, and answered."""

    def __init__(self, gateway: Gateway, request: web.Request) -> None:
        self._gateway = gateway
        self._caller = request[CALLER]
        self._task_name = gateway.task(self._caller, request.query.get("model")).task.name
        self._is_only_task = gateway.takes_any_name(self._caller)
        self._key = request.query.get("key")
        self._max_bytes = gateway.http_settings.max_body_bytes
        self._socket = DecisionSocket(gateway, request, self._max_bytes, lambda: self._task() is not None)
        self._inbox = _Inbox(self._max_bytes)
        self._state = StreamState()
        self._free_slots = asyncio.Semaphore(_STREAM_SLOTS)
        self._output = OrderedOutput[_Admitted]()
        self._unsent: deque[_Admitted] = deque()
        self._decided = asyncio.Event()
        self._owed = 0  # events that are admitted, and whose decisions are not sent yet

    async def run(self) -> web.WebSocketResponse:
        try:
            await self._socket.run(self._send(), self._receive(), self._admit(), owes_decisions=lambda: self._owed > 0)
        finally:
            self._output.drop()
        return self._socket.response

    def _task(self) -> LoadedTask | None:
        """Returns the stream's task, or None if its key has lost it. A server's only task may change its name."""
        if self._is_only_task and self._gateway.takes_any_name(self._caller):
            self._task_name = self._gateway.task(self._caller, None).task.name
        return self._gateway.tasks(self._caller).get(self._task_name)

    async def _receive(self) -> None:
        """Reads ahead of the model, because a client's ping is answered only after the messages before it.

        While the inbox is full it reads nothing, so TCP applies backpressure to the client.
        """
        while True:
            message = await self._socket.response.receive()
            if message.type == WSMsgType.TEXT:
                await self._inbox.put(message.data.encode())
            elif message.type == WSMsgType.BINARY:
                await self._inbox.put(bytes(message.data))
            else:
                return

    async def _admit(self) -> None:
        # This loop holds no job in a variable, because a job would keep a replaced model alive while the stream is
        # idle.
        for number in itertools.count(1):
            await self._admit_message(await self._inbox.take(), number)

    async def _admit_message(self, message: bytes, number: int) -> None:
        # A large message takes more slots, so that the admitted ones hold about one body's worth of memory.
        slots = min(_STREAM_SLOTS, 1 + _STREAM_SLOTS * len(message) // self._max_bytes)
        for _ in range(slots):
            await self._free_slots.acquire()
        record = Record(value=message, source=Source(item=number), id=str(number), key=self._key)
        loaded_task = self._task()
        if loaded_task is None:
            raise Refusal(404, "unknown_model", "the stream's task is gone")  # This ends the socket.
        items = [record]
        if loaded_task.task.input.each is not None:
            items = await self._gateway.intake(partial(items_of, record, loaded_task.task.input))
        await self._admit_event(loaded_task, items[0], slots)
        for item in items[1:]:  # Each waits for a slot, so that one large batch can't fill the queue.
            await self._free_slots.acquire()
            await self._admit_event(loaded_task, item, slots=1)

    async def _admit_event(self, loaded_task: LoadedTask, record: Record, slots: int) -> None:
        while seconds := self._caller.wait():  # noqa: ASYNC110
            await asyncio.sleep(seconds)
        job = await self._gateway.intake(
            partial(self._gateway.runner.pipeline.admit, loaded_task, [record], self._state)
        )
        self._output.add(_Admitted(job, slots), [job])
        self._owed += 1
        self._gateway.submit(job, id(self), partial(self._on_done, job))

    def _on_done(self, job: Job) -> None:
        """Counts a decision as soon as it is final, so that the metrics don't depend on how fast the client reads."""
        job.on_done = None  # It refers to the job, and that cycle would keep the job's model alive.
        for admitted in self._output.take():
            self._gateway.observe(admitted.job, self._caller)
            self._unsent.append(admitted)
        self._decided.set()

    async def _send(self) -> None:
        while not self._gateway.has_given_up:
            await self._gateway.wait(self._decided)
            self._decided.clear()
            await self._send_decided()
        await self._send_decided()  # The server may have given up before this began.
        if self._owed:
            raise overloaded("the server is stopping")

    async def _send_decided(self) -> None:
        while self._unsent:
            job, slots = self._unsent.popleft()
            await self._socket.send(job.decisions[0])
            self._owed -= 1
            for _ in range(slots):
                self._free_slots.release()


async def stream(gateway: Gateway, request: web.Request) -> web.WebSocketResponse:
    """Answers each message with its decision, in the order of the messages."""
    with gateway.slot("streams"):
        return await _Stream(gateway, request).run()


async def live(gateway: Gateway, request: web.Request) -> web.WebSocketResponse:
    """Sends a copy of each decision that this process makes and that the key may see, for any transport.

    With `?tasks` it also sends what `/v1/models` answers: at once, and again after each change of a task or a role.
    """
    caller = request[CALLER]
    socket = DecisionSocket(gateway, request, _WATCHER_MESSAGE_BYTES)
    backlog = asyncio.Queue[tuple[Decision, object]](_WATCHER_BACKLOG)

    def watch(decision: Decision, owner: object) -> None:
        if not may_watch(caller, decision, owner):
            return
        if backlog.full():
            backlog.get_nowait()
        backlog.put_nowait((decision, owner))

    async def answer_pings() -> None:
        """A browser can't send the protocol's own pings, and needs some way to notice a frozen server."""
        async for message in socket.response:
            if message.data == "ping":
                await socket.send_json({"pong": True})

    async def send() -> None:
        while True:
            decision, owner = await backlog.get()
            if may_watch(caller, decision, owner):  # The key may have lost a role while this one waited.
                await socket.send(decision)

    async def send_tasks() -> None:
        sent = None
        while True:
            current = caller.roles, [loaded_task.fingerprint for loaded_task in gateway.tasks(caller).values()]
            if current != sent:
                sent = current
                await socket.send_json(served_tasks(gateway, caller))
            await asyncio.sleep(_RELOAD_CHECK_SECONDS)

    others = [send_tasks()] if "tasks" in request.query else []
    gateway.runner.watchers.add(watch)
    try:
        await socket.run(send(), answer_pings(), *others)
    finally:
        gateway.runner.watchers.remove(watch)
    return socket.response
