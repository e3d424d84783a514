import os
import shutil
import subprocess

import pytest

from support.brokers import LocalCluster, LocalKafka, shared_kafka
from support.commands import skip_or_fail
from support.kafka import Topics


def docker_runs():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def local_broker(tmp_path_factory):
    """Runs one broker for the whole run. It is new, and its files are on this machine."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent  # This one is common to the run's workers.
    with shared_kafka(folder / "shared-kafka") as kafka:
        yield kafka


@pytest.fixture(scope="session")
def brokers(request):
    if given := os.environ.get("RIPARIAN_TEST_BROKERS"):
        yield given
    elif docker_runs():
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server()
    elif shutil.which("java") and shutil.which("mvn"):
        yield request.getfixturevalue("local_broker").brokers
    else:
        skip_or_fail("no Kafka: set RIPARIAN_TEST_BROKERS, start Docker, or install Java 17 and Maven")


@pytest.fixture(scope="session")
def java():
    if not all(map(shutil.which, ("java", "javac", "mvn"))):
        skip_or_fail("needs a JDK of Java 17 and Maven")


@pytest.fixture(scope="module")
def cluster(java, tmp_path_factory):
    """Runs three brokers for a module. A test leaves them whole."""
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def kafka(java, tmp_path):
    """Runs a broker that the test may freeze or kill."""
    with LocalKafka(tmp_path / "kafka") as kafka:
        yield kafka


@pytest.fixture
def topics(brokers, tmp_path):
    with Topics(brokers, tmp_path) as topics:
        yield topics
