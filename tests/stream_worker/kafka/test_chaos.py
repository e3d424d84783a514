"""One decision for each event, though the only broker fails. test_cluster.py checks the same on three."""

from support.brokers import QUICK_FAILOVER, LocalKafka, setting_flags
from support.chaos import Chaos
from support.exactly_once import assert_exactly_once, write_chaos_task
from support.kafka import Topics


def test_exactly_once_for_batches_through_a_whole_outage(java, tmp_path, model):
    kinds = [Chaos.kill, Chaos.freeze, Chaos.join_and_leave, Chaos.restart_the_broker]
    task = write_chaos_task(tmp_path / "task.toml", model, 'input = { each = "events" }')
    kafka = LocalKafka(tmp_path / "kafka", *setting_flags(QUICK_FAILOVER))
    with kafka, Topics(kafka.brokers, tmp_path) as topics:
        assert_exactly_once(kafka, topics, task, 5, kinds)
