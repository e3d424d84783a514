"""Runs the pipeline on threads beside an event loop, so that the loop's heartbeats never wait for a model."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, get_args

from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Decision
from riparian.schemas.errors import EngineBroken
from riparian.schemas.routes import Lane
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.pipeline import Pipeline

Result = TypeVar("Result")

LANES: tuple[Lane, ...] = get_args(Lane)
_LAST_BATCH_SECONDS = 5
_CHECK_SECONDS = 0.5  # between checks for an engine that has broken while it was idle


class Runner:
    """Owns the engines, the pipeline, the thread that steps it, and an intake thread for each lane."""

    def __init__(self, settings: Settings) -> None:
        self.engines = EnginePool(settings)
        self.pipeline = Pipeline(settings, owns_process=True)
        self.watchers: set[Callable[[Decision, object], None]] = set()  # Each gets every decision, and its owner.
        self._intakes = {lane: ThreadPoolExecutor(1, f"riparian-{lane}-intake") for lane in LANES}

    async def intake(self, lane: Lane, admit: Callable[[], Result]) -> Result:
        """Calls `admit` on the lane's own thread, which blocks while the lane is full. This is backpressure."""
        return await asyncio.get_running_loop().run_in_executor(self._intakes[lane], admit)

    async def run(self) -> None:
        """Decides until it is cancelled, and calls each `on_done` on the loop. Raises what breaks the engine."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Queue[Exception] = asyncio.Queue()
        is_cancelled = False

        def decide() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                try:
                    while not is_cancelled and (jobs := self.pipeline.step()) is not None:
                        if jobs:
                            loop.call_soon_threadsafe(self._notify, jobs)
                        del jobs  # They would keep a replaced model alive for as long as the next step waits.
                except Exception as error:
                    loop.call_soon_threadsafe(ended.put_nowait, error)

        # It is a daemon, because a stuck thread can't be joined.
        thread = threading.Thread(target=decide, name="riparian-engine", daemon=True)
        thread.start()
        try:
            while True:
                self._check_engines()
                try:
                    error = await asyncio.wait_for(ended.get(), _CHECK_SECONDS)
                except TimeoutError:
                    continue
                raise error
        finally:
            is_cancelled = True
            self.pipeline.close()
            thread.join(_LAST_BATCH_SECONDS)

    def _check_engines(self) -> None:
        for engine in self.engines.loaded():
            if failure := engine.failure:
                raise EngineBroken(failure)

    def silent_seconds(self) -> float:
        """Returns the longest time since a busy engine last finished a step."""
        return max((engine.stats().silent_seconds for engine in self.engines.loaded()), default=0.0)

    def show(self, decisions: Sequence[Decision], owner: object = None) -> None:
        """Hands decisions to the watchers. A transport calls it on the loop, once their triggers have moved.

        `owner` is the HTTP caller for whom they were made. Kafka's decisions have none.
        """
        for watch in self.watchers:
            for decision in decisions:
                watch(decision, owner)

    def _notify(self, jobs: list[Job]) -> None:
        # The jobs of one stream share a callback, which is called once for the batch.
        for on_done in dict.fromkeys(job.on_done for job in jobs):
            if on_done is not None:
                on_done()
