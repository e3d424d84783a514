"""An input and an output topic of a test's own, seen through plain Kafka clients."""

import asyncio
import json
import re
import sys
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError

from support.commands import RIPARIAN, ROOT, json_lines, riparian, wait_until
from support.forking import ForkedPopen


def _run(coroutine):
    """Runs it on a thread of its own, since an open browser keeps an event loop running on this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


class Worker(ForkedPopen):
    """Runs the command in a process of its own, and reads its log and its metrics."""

    command = "worker"

    def __init__(self, arguments, log, fault=None, prefix=()):
        self.log = log
        with log.open("w") as file:
            program = [sys.executable, "-P", ROOT / "tests/support/faulty.py", fault] if fault else RIPARIAN
            super().__init__([*prefix, *program, self.command, *map(str, arguments)], stderr=file)

    def wait_for(self, pattern):
        found = wait_until(lambda: re.search(pattern, self.log.read_text()) or self.poll() is not None)
        assert found is not True, self.log.read_text()
        return found

    def lines(self):
        return json_lines(self.log.read_text().rpartition("\n")[0])

    def get(self, path):
        try:
            with urllib.request.urlopen(self.wait_for(r"http://[\d.:]+").group() + path) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self):
        lines = self.get("/metrics")[1].splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    def gaps(self):
        """Returns how often each cause of a gap was counted, if at all."""
        found = re.findall(r'riparian_gaps_total{cause="(\w+)"} ([1-9]\d*)', self.get("/metrics")[1])
        return {cause: int(count) for cause, count in found}

    def decided(self):
        return sum(value for name, value in self.metrics().items() if name.startswith("riparian_events_total"))

    def stop(self):
        self.terminate()
        assert self.wait(90) == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text()


class Topics:
    """Names a test's topics and group, and kills its workers at the end."""

    def __init__(self, brokers, folder, replicas=1):
        self.brokers = brokers
        self.replicas = replicas
        self.folder = folder
        self.workers = []
        self.input, self.output, self.group = (f"{name}-{uuid.uuid4().hex[:8]}" for name in ("in", "out", "group"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def send(self, path, *flags, **options):
        return riparian("send", path, "--brokers", self.brokers, "--topic", self.input, *flags, **options)

    def administer(self, method, *arguments):
        """Calls a method of aiokafka's admin client."""

        async def main():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
            await admin.start()
            try:
                return await getattr(admin, method)(*arguments)
            finally:
                await admin.close()

        return _run(main())

    def create(self, topic, partitions=1, **config):
        config = {"retention.ms": "-1"} | config  # A broker that was given to the tests may delete old records.
        reply = self.administer("create_topics", [NewTopic(topic, partitions, self.replicas, topic_configs=config)])
        assert reply.topic_errors[0][1] == 0, reply
        wait_until(lambda: topic in self.administer("list_topics"))

    def delete(self, topic):
        self.administer("delete_topics", [topic])

    def produce(self, *messages, aborts=False, **options):
        async def main():
            async with AIOKafkaProducer(bootstrap_servers=self.brokers, max_request_size=2**24, **options) as producer:
                if "transactional_id" in options:
                    await producer.begin_transaction()
                await asyncio.gather(*[await producer.send(**{"topic": self.input} | message) for message in messages])
                if "transactional_id" in options:
                    await (producer.abort_transaction if aborts else producer.commit_transaction)()

        _run(main())

    def start_worker(self, task, *flags, fault=None, prefix=()):
        """Starts a worker in the test's group. Without a task, `flags` must name a config."""
        route = [task, "--input", self.input, "--output", self.output] if task else []
        usual = ["--brokers", self.brokers, "--group", self.group, "--metrics-port", 0, "--threads", 1]
        log = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(Worker([*route, *usual, "--group-timeout", 3, *flags], log, fault, prefix))
        return self.workers[-1]

    def messages(self, topic):
        """Returns every message that is committed to a topic now."""

        async def main():
            found = []
            options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed", "fetch_max_wait_ms": 50}
            async with AIOKafkaConsumer(topic, bootstrap_servers=self.brokers, **options) as consumer:
                parts = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)]
                for part, end in (await consumer.end_offsets(parts)).items():
                    while await consumer.position(part) < end:
                        found += (await consumer.getmany(part, timeout_ms=100)).get(part, [])
            return found

        return _run(main())

    def decisions(self, topic=None, count=0):
        """Returns a topic's decisions, each with its message's key, once there are `count` of them."""
        found = []

        def has_enough():  # a commit shows a moment after it is acknowledged
            found[:] = self.messages(topic or self.output)
            return len(found) >= count

        wait_until(has_enough)
        return [json.loads(message.value) | {"message_key": message.key} for message in found]

    def finish(self, worker, count, total=None):
        """Stops a worker once it has made `count` decisions, and returns the output's decisions."""
        wait_until(lambda: worker.decided() >= count)
        worker.stop()
        return self.decisions(count=total or count)

    def set_offset(self, offset, metadata=""):
        async def main():
            async with AIOKafkaConsumer(
                bootstrap_servers=self.brokers, group_id=self.group, enable_auto_commit=False
            ) as consumer:
                consumer.assign([TopicPartition(self.input, 0)])
                await consumer.commit({TopicPartition(self.input, 0): (offset, metadata)})

        _run(main())

    def committed(self):
        try:
            offsets = self.administer("list_consumer_group_offsets", self.group)
        except KafkaError:  # a new or restarted broker has no coordinator for a moment
            return {}
        return {part.partition: entry.offset for part, entry in offsets.items()}


def events(count, keys=7, start=0):
    return [{"id": n, "key": f"k{n % keys}", "state": f"the card {n * 7919}"} for n in range(start, start + count)]


def essence(decisions):
    """Returns, by id, the parts of each decision that no transport may change."""
    parts = ("key", "status", "answers", "window", "fingerprint", "triggers", "fields", "facts", "kind", "reasons")
    return {d["id"]: json.dumps([*map(d.get, parts), d.get("error", {}).get("code")]) for d in decisions}


def assert_as_run_gives(decisions, task, path):
    """Asserts that each event has one decision, in order within its key, and with the bytes that `run` gives."""
    expected = json_lines(riparian("run", task, path).stdout)
    for key in {decision["key"] for decision in expected + decisions}:
        assert [d["id"] for d in decisions if d["key"] == key] == [d["id"] for d in expected if d["key"] == key]
    assert essence(decisions) == essence(expected)
