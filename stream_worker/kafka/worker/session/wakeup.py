"""Lets the parts of a session wait for each other."""

import asyncio
from collections.abc import Callable


class Wakeup:
    """A condition variable for the event loop. Whoever changes what another part may wait for calls `notify`."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
