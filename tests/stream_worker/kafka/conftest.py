import os
import shutil
import subprocess
from functools import partial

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
def own_broker(tmp_path):
    """Makes a broker that the test may stop, or set up in its own way."""
    if not (shutil.which("java") and shutil.which("mvn")):
        skip_or_fail("needs Java 17 and Maven")
    return partial(LocalKafka, tmp_path / "kafka")


@pytest.fixture
def kafka(own_broker):
    with own_broker() as kafka:
        yield kafka


@pytest.fixture
def topics(brokers, tmp_path):
    with Topics(brokers, tmp_path) as topics:
        yield topics
