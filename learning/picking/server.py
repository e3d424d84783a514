"""Serves the labelling page, on loopback alone."""

import asyncio
import logging
from functools import partial
from importlib.resources import files
from typing import Annotated, Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from riparian.learning.picking.choice import Pick
from riparian.learning.picking.desk import Conflict, Desk
from riparian.schemas.errors import RiparianError
from riparian.stream_worker.http.guard import add_headers, check_origin
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.http.server import page_routes

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_ShortText = Annotated[str, msgspec.Meta(max_length=100)]


class _Action(msgspec.Struct, forbid_unknown_fields=True):
    """What a tab does. The reply is what it shows next."""

    tab: _ShortText
    do: Literal["look", "label", "skip", "unlabel", "unskip"]
    row: Annotated[int, msgspec.Meta(ge=0)] = 0
    id: str = ""
    reason: _ShortText = ""
    labels: dict[str, str] = {}


async def _act(desk: Desk, request: web.Request) -> web.Response:
    try:
        action = msgspec.json.decode(await request.read(), type=_Action)
    except msgspec.DecodeError as error:
        raise Refusal(422, "invalid_json", str(error)) from None
    pick, notice = Pick(action.row, action.reason), None
    try:
        if action.do == "label":
            desk.label(pick, action.id, action.labels)
        elif action.do == "skip":
            desk.skip(action.tab, pick, action.id)
        elif action.do != "look":
            desk.undo(action.tab, pick, action.id, was_labelled=action.do == "unlabel")
    except Conflict as conflict:
        notice = str(conflict)
    except RiparianError as error:
        notice = f"Nothing was saved: {error}"
    body = msgspec.json.encode(desk.view(action.tab) | {"notice": notice})
    return web.Response(body=body, content_type="application/json")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        check_origin(request, has_keys=False)
        return await handler(request)
    except Refusal as refusal:
        return refusal.response()


async def serve(desk: Desk, port: int) -> None:
    """Serves until it is cancelled."""
    app = web.Application(middlewares=[_guard])
    app.on_response_prepare.append(add_headers)
    shared = files("riparian.stream_worker.http") / "page"
    page = [shared / "page.css", shared / "dom.js", *(files(__package__) / "page").iterdir()]
    app.add_routes([web.post("/act", partial(_act, desk)), *page_routes(page)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise RiparianError(f"can't listen on {HOST}:{port}: {error.strerror}") from None
        log.info("label at http://%s:%d, and end with Ctrl-C", HOST, runner.addresses[0][1])
        await asyncio.create_task(desk.keep_fitting())
    finally:
        await runner.cleanup()
