"""A broker that is set up as a managed one is: with logins, ACLs, and a policy on the topics that may be made."""

import base64
import json
import subprocess
import time
from pathlib import Path

import trustme
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization

from support.brokers import LocalKafka, ask, free_ports, setting_flags
from support.commands import ROOT

PASSWORD = "hunter2"
_RESOURCES = {"topic": 2, "group": 3, "transactional_id": 5}
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Alter": 7, "Describe": 8, "DescribeConfigs": 10}
_LITERAL, _PREFIXED, _ALLOW = 3, 4, 3
_MODULES = "org.apache.kafka.common.security"


class ManagedKafka(LocalKafka):
    """`brokers` needs no login, and `sasl`, `mutual` and `oauth` are the addresses of its other listeners.

    The user `ann` may do anything, and `bob` only what `allow` has granted.
    """

    def __init__(self, folder):
        self.authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca_file)
        _write_for_java(self.authority.issue_cert("127.0.0.1"), folder / "broker.pem")
        super().__init__(folder / "kafka", classes=_compile_policy(folder))
        first_port = free_ports(3)
        self.sasl, self.mutual, self.oauth = (f"127.0.0.1:{first_port + number}" for number in range(3))
        listeners = f"PLAINTEXT://{self.brokers},SASL://{self.sasl},MUTUAL://{self.mutual},OAUTH://{self.oauth}"
        settings = {
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:CONTROLLER_PORT",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL,OAUTH:SASL_PLAINTEXT"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{_MODULES}.scram.ScramLoginModule required;",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f'{_MODULES}.plain.PlainLoginModule required user_ann="{PASSWORD}" user_bob="{PASSWORD}";'
            ),
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": (
                f'{_MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
            ),
            "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 3_600_000,  # or until the token expires
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:ann",
            "create.topic.policy.class.name": "SizePolicy",
        }
        self.flags = ["--scram", f"ann:{PASSWORD}", *setting_flags(settings)]

    def allow(self, resource, name, *operations):
        """Grants `bob` these operations. A name that ends with `*` is a prefix."""
        pattern = _PREFIXED if name.endswith("*") else _LITERAL
        for operation in operations:
            what = (_RESOURCES[resource], name.removesuffix("*"), pattern)
            reply = ask(self.brokers, CreateAclsRequest(*what, "User:bob", "*", _OPERATIONS[operation], _ALLOW))
            assert reply.creation_responses[0][0] == 0, reply


def unsigned_token(user, seconds):
    """Returns a JSON web token that Kafka's validator for tests takes until it expires."""
    parts = ({"alg": "none"}, {"sub": user, "iat": time.time() - 100, "exp": time.time() + seconds})
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def _write_for_java(certificate, path):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(pem + certificate.cert_chain_pems[0].bytes())


def _compile_policy(folder):
    jars = subprocess.check_output([ROOT / "deploy/local-kafka", "--fetch-only"], text=True).strip()
    source = Path(__file__).with_name("SizePolicy.java")
    javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"]
    subprocess.run([*javac, "-cp", f"{jars}/*", "-d", folder / "classes", source], check=True)
    return folder / "classes"
