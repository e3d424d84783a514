"""TLS and SASL, on a listener of the broker's own."""

import os
import socket

import trustme
from cryptography.hazmat.primitives import serialization

from support.commands import riparian, write_lines
from support.kafka import Topics, events


def test_scram_and_plain_over_tls(own_broker, tmp_path, task_file):
    authority, broker = trustme.CA(), own_broker()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    for_java = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "broker.pem").write_bytes(for_java + certificate.cert_chain_pems[0].bytes())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        secure = f"127.0.0.1:{probe.getsockname()[1]}"
    listeners, module = f"PLAINTEXT://{broker.brokers},SASL_SSL://{secure}", "org.apache.kafka.common.security"
    settings = [
        f"listeners={listeners},CONTROLLER://127.0.0.1:CONTROLLER_PORT",
        f"advertised.listeners={listeners}",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN",
        f"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;",
        f'listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_ann="hunter2";',
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={tmp_path / 'broker.pem'}",
    ]
    broker.flags = ["--scram", "ann:hunter2", *(part for setting in settings for part in ("--set", setting))]
    (tmp_path / "password").write_text("hunter2\n")
    trusting, user = ["--brokers", secure, "--tls-ca", tmp_path / "ca.pem"], ["--sasl-user", "ann"]
    scram = [*user, "--sasl", "SCRAM-SHA-512"]
    path = write_lines(tmp_path / "events.jsonl", events(5))

    with broker, Topics(broker.brokers, tmp_path) as topics:

        def send(*flags, password="hunter2", status=2):
            env = os.environ | {"RIPARIAN_SASL_PASSWORD": password}
            return riparian("send", path, "--topic", topics.input, *flags, env=env, status=status).stderr

        send(*trusting, *user, "--sasl", "plain", status=0)
        worker = topics.start_worker(task_file, *trusting, *scram, "--sasl-password-file", tmp_path / "password")
        assert len(topics.finish(worker, 5)) == 5
        assert "hunter2" not in worker.log.read_text()
        assert "refused the user ann: the name or the password is wrong" in send(*trusting, *scram, password="guess")
        assert "certificate is not trusted" in send("--brokers", secure, "--tls", *scram)
        assert "doesn't offer --sasl SCRAM-SHA-256" in send(*trusting, *user, "--sasl", "SCRAM-SHA-256")
        assert "--tls and --sasl" in send("--brokers", secure)
