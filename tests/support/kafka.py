"""An input and an output topic of a test's own, seen through plain Kafka clients."""

import asyncio
import json
import re
import socket
import subprocess
import urllib.request
import uuid

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from support.commands import RIPARIAN, ROOT, riparian, wait_until


class LocalKafka:
    def __init__(self, data):
        self.data = data
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.brokers = f"127.0.0.1:{self.port}"

    def start(self):
        self.data.mkdir(exist_ok=True)
        log = self.data / "stderr"
        with log.open("w") as file:
            command = [ROOT / "deploy/local-kafka", "--port", str(self.port), "--data", self.data]
            self.process = subprocess.Popen(command, stderr=file)
        wait_until(lambda: self.process.poll() is not None or f"is at {self.brokers}" in log.read_text(), 600)
        assert self.process.poll() is None, log.read_text()
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


class Worker(subprocess.Popen):
    def __init__(self, arguments, log):
        self.log = log
        with log.open("w") as file:
            super().__init__([*RIPARIAN, "worker", *map(str, arguments)], stderr=file)

    def wait_for(self, pattern):
        found = wait_until(lambda: re.search(pattern, self.log.read_text()) or self.poll() is not None)
        assert found is not True, self.log.read_text()
        return found

    def metrics(self):
        with urllib.request.urlopen(self.wait_for(r"http://\S+").group()) as reply:
            lines = reply.read().decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    def decided(self):
        return sum(value for name, value in self.metrics().items() if name.startswith("riparian_events_total"))

    def stop(self):
        self.terminate()
        assert self.wait(90) == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text()


class Topics:
    def __init__(self, brokers, folder):
        self.brokers, self.folder, self.workers = brokers, folder, []
        self.input, self.output, self.group = (f"{name}-{uuid.uuid4().hex[:8]}" for name in ("in", "out", "group"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def send(self, path, *flags, **options):
        return riparian("send", path, "--brokers", self.brokers, "--topic", self.input, *flags, **options)

    def produce(self, *messages):
        async def main():
            async with AIOKafkaProducer(bootstrap_servers=self.brokers) as producer:
                for message in messages:
                    await producer.send_and_wait(self.input, **message)

        asyncio.run(main())

    def start_worker(self, task, *flags):
        route = ["--brokers", self.brokers, "--input", self.input, "--output", self.output, "--group", self.group]
        log = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(Worker([task, *route, "--metrics-port", 0, "--threads", 1, *flags], log))
        return self.workers[-1]

    def decisions(self):
        """All that the output topic holds now, each with its message's key."""

        async def main():
            found = []
            async with AIOKafkaConsumer(
                self.output, bootstrap_servers=self.brokers, auto_offset_reset="earliest"
            ) as consumer:
                parts = [TopicPartition(self.output, index) for index in consumer.partitions_for_topic(self.output)]
                total = sum((await consumer.end_offsets(parts)).values())
                while len(found) < total:
                    message = await asyncio.wait_for(consumer.getone(), 60)
                    found.append(json.loads(message.value) | {"message_key": message.key})
            return found

        return asyncio.run(main())

    def committed(self):
        async def main():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
            await admin.start()
            try:
                offsets = await admin.list_consumer_group_offsets(self.group)
            finally:
                await admin.close()
            return {part.partition: entry.offset for part, entry in offsets.items()}

        return asyncio.run(main())
