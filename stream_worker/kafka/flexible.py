"""Field types of Kafka's flexible request versions (KIP-482), for the requests that aiokafka lacks."""

from typing import Any

from aiokafka.protocol.types import CompactArray, CompactString

TEXT = CompactString("utf-8")


def list_of(*fields: tuple[str, Any]) -> CompactArray:
    return CompactArray(*fields, tagged_fields=())
