"""Adds partitions and a group to a transaction ahead of its writes. aiokafka adds each only when it is written to."""

from collections.abc import Set
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.client import CoordinationType
from aiokafka.producer.sender import AddPartitionsToTxnHandler


class _AddPartitions(AddPartitionsToTxnHandler):  # type: ignore[misc]
    def handle_response(self, resp: Any) -> Any:
        # aiokafka expects them to be pending. Its sender must never see them so, or it would add them as well.
        pending = self._sender._txn_manager._pending_txn_partitions
        pending.update(self._tps)
        try:
            return super().handle_response(resp)
        finally:
            pending.difference_update(self._tps)


async def enlist(producer: AIOKafkaProducer, partitions: Set[TopicPartition], group: str) -> None:
    """Adds whatever the open transaction lacks of these. No write may be under way. The caller limits the time."""
    sender, transaction = producer._sender, producer._txn_manager
    while True:
        if not transaction.is_in_transaction():  # An authorisation was refused, or the producer has failed.
            await transaction.wait_for_transaction_end()
            raise InterruptedError("the transaction has ended")
        if missing := partitions - transaction.txn_partitions:
            node = await sender._find_coordinator(CoordinationType.TRANSACTION, transaction.transactional_id)
            await _AddPartitions(sender, missing).do(node)
        elif transaction._txn_consumer_group is None:
            await sender._do_add_offsets_to_txn(group)
        else:
            return
