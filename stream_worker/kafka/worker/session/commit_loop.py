"""Decides what a partition commits, and when. committer.py does the writing."""

import asyncio
from collections.abc import Callable, Sequence

from riparian.stream_worker.kafka.worker.commit_metadata import Crashes
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.committer import Committer
from riparian.stream_worker.kafka.worker.session.ledger import Admitted, Ledger
from riparian.stream_worker.kafka.worker.session.receiver import Receiver
from riparian.stream_worker.kafka.worker.session.restore import Restored
from riparian.stream_worker.kafka.worker.session.wakeup import Wakeup

_ORPHANS_PER_COMMIT = 5000


class CommitLoop:
    """Makes all of a session's commits, one at a time. `on_committed` gets the batches of each that has succeeded."""

    def __init__(
        self,
        resources: WorkerResources,
        ledger: Ledger,
        wakeup: Wakeup,
        restored: Restored,
        receiver: Receiver,
        committer: Committer,
        on_committed: Callable[[Sequence[Admitted]], None],
    ) -> None:
        self._resources = resources
        self._ledger = ledger
        self._wakeup = wakeup
        self._crash_count = restored.crash_count
        self._receiver = receiver
        self._committer = committer
        self._on_committed = on_committed
        # Without a first commit, a later owner would miss a gap, or report this one again.
        self._owes_commit = not restored.has_offset or restored.gap is not None
        self._counted_offset: int | None = None  # the committed offset, while its crash count includes this process
        self.has_offset = restored.has_offset
        self.orphan_keys = restored.orphan_keys
        self.lock = asyncio.Lock()  # A producer has one transaction at a time.

    async def run(self) -> None:
        while True:
            await self._wakeup.until(lambda: self._ledger.has_decided() or self._offset_without_records() is not None)
            await self._commit_decided()
            async with self.lock:
                if (offset := self._offset_without_records()) is not None:
                    await self._commit_offset(offset, self._crash_count.without_this_process())

    async def until_all_committed(self) -> None:
        await self._wakeup.until(lambda: not self._ledger.has_in_flight())

    async def count_this_process(self) -> None:
        """Commits a crash count that includes this process. If the process crashes, the next owner finds that count."""
        async with self.lock:
            self._counted_offset = self._ledger.first_waiting_offset()
            await self._commit_offset(self._counted_offset, self._crash_count.count_this_process())

    async def settle(self) -> None:
        """Commits what is decided, and takes this process out of the crash count, because it has not crashed."""
        await self._commit_decided()
        async with self.lock:
            if self._counted_offset is not None:
                await self._commit_offset(self._counted_offset, self._crash_count.without_this_process())
                self._counted_offset = None

    async def remove_orphans(self) -> None:
        """Removes some of the state topic's records that belong to no live state. There may be millions."""
        async with self.lock:
            # Until the last is gone, the committed offset stays one at which a restore would remove them too.
            offset = min(self._ledger.admitted_offset, self._ledger.committed_offset)
            keys = self.orphan_keys[-_ORPHANS_PER_COMMIT:]
            await self._committer.remove_state(keys, offset)
            self._ledger.mark_committed([], offset)
            del self.orphan_keys[-len(keys) :]
            if not self.orphan_keys:
                await self._commit_offset(self._ledger.admitted_offset, self._crash_count.without_this_process())

    def _offset_without_records(self) -> int | None:
        """Returns an offset that is due although no record is.

        That is the end of a backfill's range, an offset past markers or a gap, or the partition's first offset.
        """
        ledger = self._ledger
        receiver = self._receiver
        if ledger.oldest_offset() is not None or self.orphan_keys:
            return None
        if receiver.backfill_range is not None:
            end = receiver.backfill_range.stop
            return end if receiver.has_fetched_range and ledger.committed_offset < end else None
        has_moved = ledger.admitted_offset != ledger.committed_offset
        # Only an answered fetch shows that the log holds the offset.
        is_first = self._owes_commit and receiver.may_fetch() and receiver.is_leader_answering()
        return ledger.admitted_offset if self._resources.is_admitting and (has_moved or is_first) else None

    async def _commit_decided(self) -> None:
        async with self.lock:
            if not self._ledger.has_decided():
                return
            await self._committer.prepare()
            batches = self._ledger.decided()
            offset = batches[-1].messages[-1].offset + 1
            await self._committer.publish(batches, offset, self._crash_count.count_success())
            self._ledger.mark_committed(batches, offset)
            self._on_committed(batches)
            self._counted_offset = None
            self._wakeup.notify()

    async def _commit_offset(self, offset: int, crashes: Crashes) -> None:
        """Commits the offset, and publishes nothing. The caller holds the lock."""
        await self._committer.commit_offset(offset, crashes)
        self.has_offset = True
        self._owes_commit = False
        self._ledger.mark_committed([], offset)
