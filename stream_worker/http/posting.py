"""`POST /v1/events` adds a record to a stream, and answers with its decision."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from aiohttp import web

from riparian.schemas.decision import Decision, Source
from riparian.schemas.errors import EventError, RiparianError
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.http.bodies import body_within_time, decompressed
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.guard import CALLER, FACTS
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.http.refusal import Refusal, json_response
from riparian.stream_worker.http.visibility import as_shown_to
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

_UNKNOWN = "The event may still be decided. Send it again with the same id to get its decision."

# It returns the decisions of a record's events, which may be made even if it is cancelled. It raises EventError if the
# record was certainly not taken, and RiparianError if that isn't known.
Poster: TypeAlias = Callable[[LoadedTask, Record, Caller], Awaitable[list[Decision]]]


async def post_event(gateway: Gateway, poster: Poster, request: web.Request) -> web.Response:
    caller, settings = request[CALLER], gateway.http_settings
    loaded_task = gateway.task(caller, request.query.get("model"))
    with gateway.slot("calls"):
        body = await body_within_time(request, settings)
        if "Content-Encoding" in request.headers:
            body = await gateway.intake(partial(decompressed, body, request.headers, settings.max_body_bytes))
        record = Record(value=body, source=Source(), id=request[FACTS]["request"], key=request.query.get("key"))
        try:
            async with asyncio.timeout(settings.timeout):
                decisions = await poster(loaded_task, record, caller)
        except TimeoutError:
            raise Refusal(504, "timeout", f"there was no decision within {settings.timeout:g} s. {_UNKNOWN}") from None
        except EventError as error:
            raise Refusal(413 if error.code == "too_large" else 422, error.code, error.message) from None
        except RiparianError as error:
            raise Refusal(503, "unavailable", f"{error}. {_UNKNOWN}", headers={"Retry-After": "1"}) from None
    request[FACTS].update(task=decisions[0].task, fingerprint=decisions[0].fingerprint)
    shown = [as_shown_to(caller, decision) for decision in decisions]
    return json_response(shown[0] if loaded_task.task.input.each is None else shown)
