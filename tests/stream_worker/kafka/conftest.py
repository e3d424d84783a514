import os
import shutil
import socket
import subprocess

import pytest

from support.commands import ROOT, skip_or_fail, wait_until
from support.kafka import Topics


def docker_runs():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    if given := os.environ.get("RIPARIAN_TEST_BROKERS"):
        yield given
    elif docker_runs():
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server()
    elif shutil.which("java") and shutil.which("mvn"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        data = tmp_path_factory.mktemp("kafka")
        with (data / "stderr").open("w") as log:
            kafka = subprocess.Popen([ROOT / "deploy/local-kafka", "--port", str(port), "--data", data], stderr=log)
        try:
            wait_until(lambda: kafka.poll() is not None or f"127.0.0.1:{port}" in (data / "stderr").read_text(), 600)
            assert kafka.poll() is None, (data / "stderr").read_text()
            yield f"127.0.0.1:{port}"
        finally:
            kafka.kill()
            kafka.wait()
    else:
        skip_or_fail("no Kafka: set RIPARIAN_TEST_BROKERS, start Docker, or install Java 17 and Maven")


@pytest.fixture
def topics(brokers, tmp_path):
    topics = Topics(brokers, tmp_path)
    yield topics
    for worker in topics.workers:
        worker.kill()
        worker.wait()
