"""The one stream that the posts to `riparian serve` share. Its state lasts as long as the process."""

import asyncio
import time
from functools import partial
from itertools import count
from typing import NamedTuple

import msgspec

from riparian.schemas.decision import Decision, Source
from riparian.schemas.errors import RiparianError
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.service.posts import Post, PostName, RecentPosts, name_of
from riparian.stream_worker.state.stream_state import StreamState


class _Admitted(NamedTuple):
    job: Job
    caller: Caller
    digest: bytes  # of its post
    position: tuple[int, int]


class ServerStream:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._state = StreamState()
        self._output = OrderedOutput[_Admitted]()
        self._posts = RecentPosts()
        self._numbers = count(1)
        self._admitting = asyncio.Lock()

    async def post(self, loaded_task: LoadedTask, record: Record, caller: Caller) -> list[Decision]:
        record.time_ms = round(1000 * time.time())  # It stands for the timestamp of a Kafka message.
        name = await self._gateway.intake(partial(name_of, loaded_task, record, caller.name))
        post = self._posts.get(name.digest)
        if post.needs_sending(name.events):
            post.is_sending = True
            # An event that has entered a history must reach the triggers too, even if its client has left.
            await asyncio.shield(self._admit(loaded_task, record, caller, name, post))
        if not (decisions := await post.decisions(name.events)):
            raise RiparianError("the server failed on this record")
        return decisions

    async def _admit(self, loaded_task: LoadedTask, record: Record, caller: Caller, name: PostName, post: Post) -> None:
        gateway, position = self._gateway, (0, next(self._numbers))
        record.source = Source(item=position[1])
        pipeline = gateway.runner.pipeline

        def admit() -> list[Job]:
            items = items_of(record, loaded_task.task.input)
            return list(pipeline.admit_all(loaded_task, items, self._state, pipeline.batch_size()))

        try:
            async with self._admitting:
                for job in await gateway.intake(admit):
                    post.add_attempt(position)
                    self._output.add(_Admitted(job, caller, name.digest, position), [job])
                    gateway.submit(job, id(self), self._on_done)
        finally:
            post.end_sending()

    def _on_done(self) -> None:
        for job, caller, digest, position in self._output.take():
            self._gateway.observe(job, caller)
            for decision in job.decisions:
                self._posts.add_decision(digest, position, decision.source.item, msgspec.json.encode(decision))
