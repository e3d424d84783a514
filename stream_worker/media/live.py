"""A camera or a network stream, opened again whenever it is lost."""

import logging
import re
import time
from collections.abc import Iterator
from fractions import Fraction

from av.container import InputContainer

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.media.video import Sampler, open_video
from riparian.stream_worker.record import Record

log = logging.getLogger(__name__)

_SILENT_SECONDS = 10.0
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 15.0
_OPTIONS = {
    "rtsp_transport": "tcp",  # over UDP, a reader that falls behind gets damaged frames
    "protocol_whitelist": "rtsp,rtsps,rtp,rtmp,rtmps,http,https,httpproxy,tls,crypto,srt,udp,tcp",  # no local file
    "tls_verify": "1",
}


def _without_secrets(url: str) -> str:
    return re.sub(r"\?.*", "", re.sub(r"//.*@", "//", url))


def _connect(url: str) -> InputContainer:
    if url.startswith("/dev/"):
        return open_video(url, url, {}, format="v4l2")
    return open_video(url, _without_secrets(url), _OPTIONS, timeout=_SILENT_SECONDS)


def live_records(url: str, fps: Fraction | None) -> Iterator[Record]:
    """Raises RiparianError at once if the first connection fails. A stream with a length is a file, and ends."""
    container, sampler = _connect(url), Sampler(fps)
    return sampler.records(container) if container.duration else _reconnecting(url, container, sampler)


def _reconnecting(url: str, container: InputContainer, sampler: Sampler) -> Iterator[Record]:
    name, wait = _without_secrets(url), _FIRST_WAIT
    while True:
        for record in sampler.records(container):
            # By this machine's clock, because the stream's own knows nothing of an outage.
            record.time_ms = record.created_ms = time.time_ns() // 1_000_000
            if record.failure is None:
                wait = _FIRST_WAIT
            yield record
        log.warning("%s: the stream is lost; connecting again", name)
        while True:
            time.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
            try:
                container = _connect(url)
                break
            except RiparianError as error:
                log.debug("%s", error)
        log.info("%s: the stream is back", name)
