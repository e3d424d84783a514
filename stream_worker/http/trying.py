"""The page's calls: `/v1/try` judges its stream, and `/v1/task` gives the task that judged it.

The server keeps nothing of such a stream. So it enters no topic, no history of a worker, and no measure of drift.
"""

import asyncio
from functools import partial
from itertools import islice
from typing import NamedTuple

from aiohttp import web

from riparian.engine.models.frames import frame_of
from riparian.schemas.decision import Answer
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import doubts_about
from riparian.schemas.trying import MAX_TRIED_EVENTS, Paste, Pastes, Tried, TriedEvent
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.http.bodies import body_within_time, converted, parse_call
from riparian.stream_worker.http.edits import EditCache, losses, task_archive, task_text
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.guard import CALLER, FACTS
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.http.pastes import PasteReader
from riparian.stream_worker.http.refusal import Refusal, json_response
from riparian.stream_worker.http.visibility import as_shown_to
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.stream_state import StreamState

_ZIP = "application/zip"


class _Stream(NamedTuple):
    served: LoadedTask
    edited: LoadedTask
    earlier: list[Record]
    last: list[Record]  # of the last paste
    has_new_header: bool


class Trying:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._edits = EditCache()

    async def task(self, request: web.Request) -> web.Response:
        if not request[CALLER].roles.is_admin:
            message = "a task file has the model's path and the system message, so it needs a key with the role admin"
            raise Refusal(403, "forbidden", message)
        gateway = self._gateway
        with gateway.slot("calls"):
            body = await body_within_time(request, gateway.http_settings)
            return await gateway.intake(partial(self._task_response, request, body))

    def _task_response(self, request: web.Request, body: bytes) -> web.Response:
        call = parse_call(body, request.headers, self._gateway.http_settings.max_body_bytes).call
        edited = self._edits.loaded_task(self._gateway.task(request[CALLER], call.model), call)
        if _ZIP in request.headers.get("Accept", "") and any(edited.files.learnt):
            return web.Response(body=task_archive(edited), content_type=_ZIP)
        return web.Response(text=task_text(edited), content_type="application/toml")

    async def judge(self, request: web.Request) -> web.Response:
        gateway, seconds = self._gateway, self._gateway.http_settings.timeout
        with gateway.slot("calls"):
            body = await body_within_time(request, gateway.http_settings)
            try:
                async with asyncio.timeout(seconds):
                    stream = await gateway.intake(partial(self._read, request, body))
                    events = await self._run(stream, request[CALLER])
            except TimeoutError:
                raise Refusal(504, "timeout", f"there was no answer within {seconds:g} s. Try fewer records") from None
        task = stream.edited.task
        request[FACTS].update(task=task.name, fingerprint=stream.edited.fingerprint)
        has_state = task.keeps_state and any(event.decision.status == "ok" for event in events)
        tried = Tried(
            events,
            len(stream.earlier) + len(stream.last),
            has_state or stream.has_new_header,
            list(losses(stream.served, stream.edited)),
            list(doubts_about(task.questions)),
        )
        return json_response(tried)

    def _read(self, request: web.Request, body: bytes) -> _Stream:
        call, content, _ = parse_call(body, request.headers, self._gateway.http_settings.max_body_bytes)
        served = self._gateway.task(request[CALLER], call.model)
        edited = self._edits.loaded_task(served, call)
        reader = PasteReader(edited.task)
        earlier: list[Record] = []
        last: list[Record] = []
        for index, paste in enumerate(converted(content, Pastes).pastes):
            earlier += last if edited.task.keeps_state else []
            last = _records(reader, paste, index, MAX_TRIED_EVENTS - len(earlier))
        for number, record in enumerate((*earlier, *last), 1):
            record.id = str(number)
        if reader.mapping != edited.task.input:
            edited = edited.with_mapping(reader.mapping)
        return _Stream(served, edited, earlier, last, reader.has_new_header)

    async def _run(self, stream: _Stream, caller: Caller) -> list[TriedEvent]:
        gateway, state, events = self._gateway, StreamState(), []
        for record in stream.earlier:  # Only triggers need the earlier events' answers.
            record.is_context = not stream.edited.task.triggers
        asked = 0
        for index, record in enumerate((*stream.earlier, *stream.last)):
            job = await gateway.intake(partial(gateway.runner.pipeline.admit, stream.edited, [record], state))
            if job.batch.misses and not record.is_context:
                while asked and (seconds := caller.wait()):  # noqa: ASYNC110  (The call itself has paid for one.)
                    await asyncio.sleep(seconds)
                asked += 1
            await gateway.finish(job)
            job.move_triggers()
            if index >= len(stream.earlier):
                gateway.runner.show(job.decisions, caller)
                events.append(await gateway.intake(partial(_tried_event, job, caller)))
        return events


def _records(reader: PasteReader, paste: Paste, index: int, room: int) -> list[Record]:
    try:
        records = list(islice(reader.records(paste), room + 1))
    except (RiparianError, EventError) as error:
        raise Refusal(422, "unreadable", str(error), "pastes", index) from None
    if len(records) > room:
        message = f"the page's stream holds {MAX_TRIED_EVENTS} events. Begin again, or use `riparian run` for more"
        raise Refusal(422, "too_many", message, "pastes", index)
    return records


def _tried_event(job: Job, caller: Caller) -> TriedEvent:
    decision, seen = as_shown_to(caller, job.whole_decision(0)), []
    if decision.answers is not None:
        try:
            window = job.loaded_task.intake.window_of_known(job.batch, 0).events
        except EventError:  # A student has read what the model can't.
            window = ()
        seen = [("(a frame) " if frame_of(event) else "") + event.text.strip() for event in window]
    stages = {name: _stage(job.loaded_task, name, answer) for name, answer in (decision.answers or {}).items()}
    return TriedEvent(decision, seen, stages)


def _stage(loaded_task: LoadedTask, question: str, answer: Answer) -> str:
    if answer.student:
        return "the student"
    model = "the model" if len(loaded_task.stages) == 1 else f"the {'second' if answer.escalated else 'first'} model"
    if (trees := loaded_task.fitted.trees.get(question)) is not None:
        return f"trees on the facts and {model}" if trees.reads_model else "trees on the facts"
    return model
