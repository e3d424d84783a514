"""Knows the caller of each API key, follows the keys' file, and limits each key's rate."""

import hmac
import logging
import time
from dataclasses import dataclass, field

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.http.keys_file import KeyEntry, Roles, key_digest, read_keys
from riparian.stream_worker.http.settings import KEYS_VARIABLE, HttpSettings

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Caller:
    """A caller is whoever has one key. Its rate limit allows a burst of one second's worth of calls."""

    name: str
    rate: float | None
    roles: Roles = field(default_factory=Roles)  # They change with the file, so check them at each use.
    is_revoked: bool = False
    _busy_until: float = 0.0  # the time at which its calls so far would end, if they were spaced at exactly its rate

    def wait(self) -> float:
        """Counts a call and returns 0, or returns the seconds until one is allowed."""
        if self.rate is None:
            return 0
        now = time.monotonic()
        burst_seconds = max(0, 1 - 1 / self.rate)
        early = self._busy_until - now - burst_seconds
        if early > 0:
            return early
        self._busy_until = max(self._busy_until, now) + 1 / self.rate
        return 0


class Keys:
    """Holds the callers by their keys' digests. On a server without keys, everyone is the same admin caller."""

    def __init__(self, http_settings: HttpSettings) -> None:
        self._http_settings = http_settings
        self._anyone = None if http_settings.has_keys else Caller("anyone", http_settings.rate, Roles(is_admin=True))
        self._callers: dict[bytes, Caller] = {}
        self._complaint = ""
        entries, faults = read_keys(http_settings.keys_file)
        if faults:
            raise RiparianError(faults[0])
        if http_settings.has_keys and not entries:
            raise RiparianError(f"{http_settings.keys_file or KEYS_VARIABLE} holds no API key")
        self._adopt(entries)

    def _adopt(self, entries: dict[bytes, KeyEntry]) -> None:
        for digest in self._callers.keys() - entries.keys():
            self._callers.pop(digest).is_revoked = True
        for digest, entry in entries.items():
            caller = self._callers.setdefault(digest, Caller(entry.name, self._http_settings.rate))
            caller.name = entry.name
            caller.roles = entry.roles

    def _complain(self, complaint: str) -> None:
        """Logs a complaint once for as long as it lasts. An empty one means that all is well."""
        if complaint not in ("", self._complaint):
            log.error("%s", complaint)
        self._complaint = complaint

    def refresh(self) -> None:
        """Reads the file again. A bad line is skipped, because refusing the file would keep a removed key alive."""
        try:
            entries, faults = read_keys(self._http_settings.keys_file)
        except RiparianError as error:
            self._complain(f"the old API keys go on: {error}")
            return
        self._complain(f"skipped {faults[0]}" if faults else "")
        if entries != {digest: KeyEntry(caller.name, caller.roles) for digest, caller in self._callers.items()}:
            listed = ", ".join(map(str, entries.values())) or "none"
            log.info("the API keys are now %s", listed, extra={"facts": {"audit": "keys"}})
        self._adopt(entries)

    def caller(self, key: str) -> Caller | None:
        """Returns the key's caller. Every digest is compared, to prevent a timing attack."""
        digest = key_digest(key)
        found = [caller for known, caller in self._callers.items() if hmac.compare_digest(known, digest)]
        return found[0] if found else self._anyone
