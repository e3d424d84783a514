import os
import shutil
import subprocess

import pytest

from support.commands import skip_or_fail
from support.kafka import LocalKafka, Topics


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
        with LocalKafka(tmp_path_factory.mktemp("kafka")) as kafka:
            yield kafka.brokers
    else:
        skip_or_fail("no Kafka: set RIPARIAN_TEST_BROKERS, start Docker, or install Java 17 and Maven")


@pytest.fixture
def topics(brokers, tmp_path):
    with Topics(brokers, tmp_path) as topics:
        yield topics
