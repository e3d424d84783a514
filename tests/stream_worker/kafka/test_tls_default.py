"""A login leaves this machine only over TLS, unless `--no-tls` is given. No test here connects beyond loopback."""

import asyncio
import os
import socketserver
import threading
from unittest.mock import AsyncMock, Mock

import pytest
from aiokafka.protocol.metadata import MetadataResponse_v1

from riparian import RiparianError
from riparian.stream_worker.kafka import cluster, connections
from riparian.stream_worker.kafka.cluster import Cluster
from support.commands import riparian, write_lines

LOGIN = {"sasl": "PLAIN", "sasl_user": "ann"}


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("RIPARIAN_SASL_PASSWORD", "hunter2")


def protocol(brokers, **flags):
    return Cluster(brokers, **flags).security()["security_protocol"]


@pytest.mark.parametrize(
    "brokers",
    ["kafka.example:9092", "192.0.2.7", "[2001:db8::1]:9092", "localhost:9092,kafka.example", "127.0.0.1.example:9092"],
)
def test_a_login_beyond_loopback_uses_tls_by_default(brokers):
    assert protocol(brokers, **LOGIN) == "SASL_SSL"
    assert protocol(brokers, sasl="OAUTHBEARER", sasl_token_file="token") == "SASL_SSL"
    assert protocol(brokers, **LOGIN, no_tls=True) == "SASL_PLAINTEXT"
    assert protocol(brokers) == "PLAINTEXT"


@pytest.mark.parametrize("brokers", ["localhost", "LocalHost:9092", "127.0.0.1:1, 127.8.0.2:2", "[::1]:9092", "::1"])
def test_a_login_on_loopback_needs_no_tls(brokers):
    assert protocol(brokers, **LOGIN) == "SASL_PLAINTEXT"
    assert protocol(brokers, **LOGIN, tls=True) == "SASL_SSL"


def test_the_variable_of_no_tls_is_refused_together_with_tls(tmp_path):
    path = write_lines(tmp_path / "events.jsonl", [{"state": "x"}])
    flags = ["--topic", "events", "--brokers", "127.0.0.1:1", "--tls"]
    done = riparian("send", path, *flags, env=os.environ | {"RIPARIAN_NO_TLS": "true"}, status=2)
    assert "--no-tls can't be combined with --tls" in done.stderr


def test_a_key_without_its_certificate_is_not_ignored():
    with pytest.raises(RiparianError, match="--tls-key needs --tls-cert"):
        protocol("localhost", tls_key="client.key")


def metadata(*hosts):
    return MetadataResponse_v1([(node, host, 9092, None) for node, host in enumerate(hosts)], 0, [])


@pytest.fixture
def connect(monkeypatch):
    """Stands in for every connection."""
    connect = AsyncMock(return_value=Mock(send=AsyncMock(return_value=metadata("127.0.0.1", "kafka.example"))))
    monkeypatch.setattr(connections, "create_conn", connect)
    monkeypatch.setattr(connections, "_known_addresses", {})
    monkeypatch.setattr(connections, "_warned_at", {})
    return connect


def reaches_second_broker(connect, joins_later=False, **flags):
    async def scenario():
        client = connections.BrokerClient(Cluster("127.0.0.1:9092", **LOGIN, **flags))
        if joins_later:
            connect.return_value.send.return_value = metadata("127.0.0.1")
        closed = asyncio.ensure_future(asyncio.sleep(0))
        connect.return_value.close = Mock(return_value=closed)
        try:
            await client.bootstrap()
            client.cluster.update_metadata(metadata("127.0.0.1", "kafka.example"))
            return await client.ready(1)
        finally:
            await client.close()

    return asyncio.run(scenario())


def test_a_broker_that_loopback_advertises_elsewhere_stops_the_start(connect):
    with pytest.raises(RiparianError, match=r"advertises a broker at kafka\.example.*--no-tls"):
        reaches_second_broker(connect)
    assert {call.args[0] for call in connect.call_args_list} == {"127.0.0.1"}


def test_one_that_joins_later_gets_no_login(connect, caplog):
    assert not reaches_second_broker(connect, joins_later=True)
    assert {call.args[0] for call in connect.call_args_list} == {"127.0.0.1"}
    assert "--no-tls" in caplog.text


@pytest.mark.parametrize("flag", ["tls", "no_tls"])
def test_either_flag_lets_it_be_reached(connect, flag):
    assert reaches_second_broker(connect, **{flag: True})


def test_a_failed_handshake_names_no_tls(monkeypatch):
    received = []

    class HangsUp(socketserver.BaseRequestHandler):  # as a Kafka listener without TLS does
        def handle(self):
            received.append(self.request.recv(65536))

    async def start(port):
        await connections.BrokerClient(Cluster(f"127.0.0.1:{port}", **LOGIN)).bootstrap()

    monkeypatch.setattr(cluster, "is_loopback", lambda _: False)
    with socketserver.TCPServer(("127.0.0.1", 0), HangsUp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(RiparianError, match=r"TLS handshake.*--no-tls"):
            asyncio.run(start(server.server_address[1]))
    assert [data[:2] for data in received] == [b"\x16\x03"]  # a TLS record
