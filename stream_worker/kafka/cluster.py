"""Where a Kafka cluster is, and how to prove who we are."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from riparian.schemas.errors import RiparianError

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
PASSWORD_VARIABLE = "RIPARIAN_SASL_PASSWORD"  # there is no flag for it, which any user could read in the process list


@dataclass(frozen=True)
class Cluster:
    """Holds the values of --brokers and of the flags for TLS and SASL."""

    brokers: str
    tls: bool = False
    no_tls: bool = False
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    sasl: str | None = None
    sasl_user: str | None = None
    sasl_password_file: str | None = None
    sasl_token_file: str | None = None
    sasl_token_url: str | None = None
    sasl_scope: str | None = None
    sasl_extensions: str | None = None

    @property
    def addresses(self) -> list[str]:
        return [broker.strip() for broker in self.brokers.split(",")]

    @property
    def uses_tls(self) -> bool:
        """Returns whether a flag asks for TLS, or a login would otherwise leave this machine in clear."""
        if self._asks_for_tls:
            return True
        return self._guards_login and not all(is_loopback(_host(address)) for address in self.addresses)

    @property
    def _asks_for_tls(self) -> bool:
        return bool(self.tls or self.tls_ca or self.tls_cert)

    @property
    def _guards_login(self) -> bool:
        return self.sasl is not None and not self.no_tls

    @property
    def uses_tokens(self) -> bool:
        return (self.sasl or "").upper() == "OAUTHBEARER"

    def check_broker(self, host: str) -> None:
        """Raises if a login would go to this broker in clear. One on loopback may advertise others anywhere."""
        if self._guards_login and not self.uses_tls and not is_loopback(host):
            raise RiparianError(
                f"Kafka at {self.brokers} advertises a broker at {host}, to which the login would go in clear. "
                "Give --tls and the address of a TLS listener, or --no-tls to allow that."
            )

    def security(self) -> dict[str, Any]:
        """Returns aiokafka's security options. It reads the files again, so a new connection gets a rotated secret."""
        if self.no_tls and self._asks_for_tls:
            raise RiparianError("--no-tls can't be combined with --tls, --tls-ca or --tls-cert, or their variables")
        if self.tls_key and not self.tls_cert:
            raise RiparianError("--tls-key needs --tls-cert")
        context = self._context() if self.uses_tls else None
        protocol = "SSL" if context else "PLAINTEXT"
        mechanism = (self.sasl or "").upper()
        if not self.uses_tokens and (self.sasl_token_file or self.sasl_token_url or self.sasl_extensions):
            raise RiparianError("a token needs --sasl OAUTHBEARER")
        if self.sasl is None:
            if self.sasl_user or self.sasl_password_file:
                raise RiparianError(f"a user or a password needs --sasl {'|'.join(MECHANISMS)}")
            return {"security_protocol": protocol, "ssl_context": context}
        if mechanism not in MECHANISMS:
            raise RiparianError(f"--sasl {self.sasl}: use one of {', '.join(MECHANISMS)}")
        options = {"security_protocol": f"SASL_{protocol}", "ssl_context": context, "sasl_mechanism": mechanism}
        if self.uses_tokens:
            return options | {"sasl_oauth_token_provider": self._token_provider}
        return options | {"sasl_plain_username": self.sasl_user, "sasl_plain_password": self._password()}

    def _password(self) -> str:
        password = os.environ.get(PASSWORD_VARIABLE)
        if self.sasl_password_file is not None:
            password = _read_secret(self.sasl_password_file).rstrip("\r\n")
        if not self.sasl_user or not password:
            raise RiparianError(f"--sasl needs --sasl-user, and --sasl-password-file or {PASSWORD_VARIABLE}")
        return password

    @cached_property
    def _token_provider(self) -> Any:
        from riparian.stream_worker.kafka.oauth import TokenEndpoint, TokenProvider  # `--help` needn't load aiohttp

        pairs = [pair.strip() for pair in (self.sasl_extensions or "").split(",") if pair.strip()]
        if not all(re.fullmatch(r"[A-Za-z]+=[ -~]+", pair) for pair in pairs):
            raise RiparianError("--sasl-extensions takes NAME=VALUE,NAME=VALUE")
        extensions = dict(pair.split("=", 1) for pair in pairs)
        if (self.sasl_token_file is None) == (self.sasl_token_url is None):
            raise RiparianError("--sasl OAUTHBEARER needs one of --sasl-token-file and --sasl-token-url")
        if self.sasl_token_url is None:
            return TokenProvider(self._token_from_file, extensions)
        _check_token_url(self.sasl_token_url)
        self._password()
        endpoint = TokenEndpoint(self.sasl_token_url, self.sasl_user or "", self._password, self.sasl_scope)
        return TokenProvider(endpoint.token, extensions)

    async def _token_from_file(self) -> str:
        return _read_secret(self.sasl_token_file or "").strip()

    def _context(self) -> ssl.SSLContext:
        file = self.tls_ca  # the one that an error is about
        try:
            context = ssl.create_default_context(cafile=file)
            if self.tls_cert:
                file = self.tls_cert
                # Without a password, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(file, self.tls_key, password=lambda: "")
        except OSError as error:
            raise RiparianError(f"{file}: not a usable PEM certificate or key ({error.strerror})") from None
        return context


def is_loopback(host: str) -> bool:
    """Returns whether the host is surely this machine. No name is looked up, since the answer could change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _host(address: str) -> str:
    """Returns the host of HOST, HOST:PORT, [IPV6]:PORT or a bare IPv6 address."""
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address


def _read_secret(file: str) -> str:
    try:
        return Path(file).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise RiparianError(f"{file}: {getattr(error, 'strerror', 'not UTF-8')}") from None


def _check_token_url(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise RiparianError("--sasl-token-url is no URL") from None
    if parts.username is not None:
        raise RiparianError("--sasl-token-url may hold no user or password. Give --sasl-user and --sasl-password-file.")
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname or "")):
        raise RiparianError("--sasl-token-url must begin with https://, since the client's secret is sent to it")
