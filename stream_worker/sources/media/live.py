"""Reads a camera or a network stream, and opens it again whenever it is lost."""

import logging
import time
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.events.record import Record, video_time_ms
from riparian.stream_worker.sources.media.hls import open_hls
from riparian.stream_worker.sources.media.tls import ffmpeg_errors, tls_failure, tls_options, without_secrets
from riparian.stream_worker.sources.media.video import Sampler, has_timestamps, open_video, warn_of_an_assumed_rate

log = logging.getLogger(__name__)

_SILENT_SECONDS = 10.0
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 15.0
_CLOCK_DRIFT = 1e-3  # This is far more than any camera's clock drifts.
_FRAGMENT_BRANDS = ("iso5", "iso6", "dash", "cmfc", "piff")
# These formats open further URLs, to which FFmpeg doesn't pass on the options that make it verify a certificate.
_FORMATS_WITH_PARTS = {"hls", "dash", "imf", "concat", "image2", "vobsub", "mlv"}
_OPTIONS = {
    "format_whitelist": ",".join(sorted(av.formats_available - _FORMATS_WITH_PARTS)),
    "rtsp_transport": "tcp",  # Over UDP, a reader that falls behind gets damaged frames.
    # The list leaves out "file", so that a stream can't name a local file.
    "protocol_whitelist": "rtsp,rtsps,rtp,rtmp,rtmps,http,https,httpproxy,tls,crypto,srt,udp,tcp",
    # FFmpeg probes 5 s of a stream. At the rate that it would make up for bare JPEGs, that is 125 frames, which
    # a slow camera doesn't send before the timeout. Formats that have timestamps ignore this option.
    "framerate": "1",
}


class CaptureTimes:
    """Tells when the frames of one connection were taken, by this machine's clock.

    A reader that falls behind gets frames late. So a time follows the stream's own clock from the frame before, and is
    never later than the moment of reading.
    """

    def __init__(self) -> None:
        self._last: tuple[int, float] | None = None  # a frame's time in the stream, and when it was taken

    def of(self, stream_ms: int, read_ms: int) -> int:
        taken_ms = float(read_ms)
        if self._last is not None and stream_ms > self._last[0]:
            taken_ms = min(taken_ms, self._last[1] + (stream_ms - self._last[0]) * (1 + _CLOCK_DRIFT))
        self._last = (stream_ms, taken_ms)
        return round(taken_ms)


def _connect(url: str, format_name: str | None = None) -> InputContainer:
    if url.startswith("/dev/"):
        return open_video(url, url, {}, format="v4l2")
    name = without_secrets(url)
    scheme, rest = url.split(":", 1)
    url = f"{scheme.lower()}:{rest}"  # FFmpeg knows its protocols only in lower case.
    with ffmpeg_errors() as errors:
        try:
            return open_video(url, name, _OPTIONS | tls_options(), format=format_name, timeout=_SILENT_SECONDS)
        except RiparianError as error:
            failure = error
    # Of FFmpeg's lines only these are shown, since others may hold the URL with its secrets.
    if reasons := [message for _, component, message in errors if component == "tls"]:
        raise RiparianError(f"{name}: {tls_failure(reasons[0])}")
    refused = [component for _, component, message in errors if message.startswith("Format not on whitelist")]
    if refused == ["hls"]:
        return open_hls(url, name, _SILENT_SECONDS)
    if refused == ["image2"]:  # It takes a URL such as front%20door.jpg for a pattern of numbered files.
        return _connect(url, "image2pipe")
    if refused:
        raise RiparianError(
            f"{name}: FFmpeg reads it as {refused[0]}, and would fetch its parts with no check of certificates. "
            "Give the stream as HLS, RTSP or one file."
        )
    raise failure


def _is_timed_by_arrival(container: InputContainer) -> bool:
    """Returns True for a stream without timestamps, unless it has a size: then it comes as fast as it downloads."""
    return not has_timestamps(container) and not _has_size(container)


def _is_file(container: InputContainer) -> bool:
    """Returns whether a stream has an end that is known from its start."""
    if not container.duration:
        return False
    # FFmpeg takes the duration of a fragmented MP4 from the fragments that it has seen, so even a camera has one.
    return _has_size(container) or not _is_fragmented_mp4(container)


def _has_size(container: InputContainer) -> bool:
    return (container.size or 0) > 0


def _is_fragmented_mp4(container: InputContainer) -> bool:
    """Returns whether an MP4's header lists no frames, or has a brand which says that more come in fragments."""
    if "mp4" not in container.format.name:
        return False
    stream: Any = container.streams.best("video")
    brands = container.metadata.get("major_brand", "") + container.metadata.get("compatible_brands", "")
    return stream.frames == 0 or any(brand in brands for brand in _FRAGMENT_BRANDS)


def live_records(url: str, fps: Fraction | None) -> Iterator[Record]:
    """Returns a stream's sampled frames. Raises RiparianError at once if the first connection fails.

    A file ends. Any other stream is opened again whenever it is lost.
    """
    container = _connect(url)
    if not _is_timed_by_arrival(container):
        warn_of_an_assumed_rate(container, without_secrets(url))
    if _is_file(container):
        return Sampler(fps).records(container)
    return _reconnecting(url, container, Sampler(fps, is_live=True))


def _reconnecting(url: str, container: InputContainer, sampler: Sampler) -> Iterator[Record]:
    """Yields frames for ever. The wait before connecting again doubles until a good frame arrives."""
    name = without_secrets(url)
    wait = _FIRST_WAIT_SECONDS
    while True:
        clock = time.monotonic if _is_timed_by_arrival(container) else None
        capture_times = CaptureTimes()  # The stream's own clock knows nothing of an outage.
        for record in sampler.records(container, clock):
            record.created_ms = time.time_ns() // 1_000_000
            record.time_ms = capture_times.of(video_time_ms(record.frame) or 0, record.created_ms)
            if record.failure is None:
                wait = _FIRST_WAIT_SECONDS
            yield record
        log.warning("%s: the stream is lost; connecting again", name)
        while True:
            time.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
            try:
                container = _connect(url)
                break
            except RiparianError as error:
                log.debug("%s", error)
        log.info("%s: the stream is back", name)
