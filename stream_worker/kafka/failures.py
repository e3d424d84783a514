"""Says in plain words why Kafka can't be reached, or what it refused."""

import errno
import resource
import ssl
from collections.abc import Iterable

from aiokafka import errors

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.stream_worker.kafka.cluster import Cluster

_GUARDED = {
    errors.TopicAuthorizationFailedError: "the topic",
    errors.GroupAuthorizationFailedError: "the group",
    errors.ClusterAuthorizationFailedError: "the cluster",
    errors.TransactionalIdAuthorizationFailed: "the transactional id",
}
DENIED = tuple(_GUARDED)  # Trying again doesn't help with these.


def describe(error: Exception) -> str:
    """Returns the message for an error of aiokafka, or for a time-out, that ends a command."""
    if isinstance(error, DENIED):
        names = [", ".join(sorted(name)) if isinstance(name, set) else str(name) for name in error.args]
        return f"Kafka: this user may not use {' '.join([_GUARDED[type(error)], *names])}. Check the cluster's ACLs."
    return f"Kafka: {str(error) or 'the broker stopped answering'}"


def why_unreachable(kafka: Cluster, failures: Iterable[Exception]) -> RiparianError:
    """Returns the most telling cause of why no address could be used."""
    failures = list(failures)
    for failure in failures:
        if (cause := named_cause(kafka, failure)) is not None:
            return cause
    if all(isinstance(failure, ConnectionRefusedError) for failure in failures):
        advice = "Give --brokers as HOST:PORT."
    elif kafka.uses_tls and kafka.sasl:
        advice = (
            "The TLS handshake may have failed: with --sasl, a listener without TLS needs --no-tls, which sends the "
            "login in clear. Else check the address, and whether it wants a client certificate (--tls-cert)."
        )
    elif kafka.uses_tls:  # A broker that wants another client certificate just hangs up.
        advice = "Check the address, --sasl, and whether it wants a client certificate that it trusts (--tls-cert)."
    else:
        advice = "Check the address, and --tls and --sasl."
    return Unreachable(f"no Kafka broker answers at {kafka.brokers}. {advice}")


def named_cause(kafka: Cluster, failure: Exception) -> RiparianError | None:
    """Returns the cause of a failure to connect, or None if the failure doesn't tell."""
    endpoint = f"Kafka at {kafka.brokers}"
    if isinstance(failure, RiparianError):
        return failure
    if isinstance(failure, errors.SaslAuthenticationFailed):
        if kafka.uses_tokens:
            return RiparianError(f"{endpoint} refused the token. It may have expired, or be for another audience.")
        return RiparianError(f"{endpoint} refused the user {kafka.sasl_user}: the name or the password is wrong")
    if isinstance(failure, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
        return RiparianError(f"{endpoint} doesn't offer --sasl {kafka.sasl}")
    if isinstance(failure, ssl.SSLCertVerificationError):
        return RiparianError(f"{endpoint}: its certificate is not trusted ({failure.verify_message}). See --tls-ca.")
    if isinstance(failure, OSError) and failure.errno in (errno.EMFILE, errno.ENFILE):
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return Unreachable(
            f"this process has run out of file descriptors, of which it may have {limit}. See ulimit -n."
        )
    return None
