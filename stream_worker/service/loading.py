"""Loads tasks on a thread that a stopping process doesn't wait for, since a download may take any time."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_GRACE_SECONDS = 2  # Most loads end within this time, and the process then exits with no thread in native code.


async def load_in_background(load: Callable[[], Result]) -> Result:
    """Returns what `load` returns. Unlike with `asyncio.to_thread`, a cancelled load doesn't hold up the exit."""
    result: Future[Result] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(load())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, name="riparian-load", daemon=True)
    thread.start()
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        await asyncio.to_thread(thread.join, _GRACE_SECONDS)
        raise
