"""Reads a video's frames as records, sampled by their timestamps or by their arrival."""

import logging
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from riparian.kernels.resize import Pixels, resize
from riparian.schemas.decision import Failure, FrameFacts
from riparian.schemas.errors import EventError, RiparianError
from riparian.stream_worker.events.images import check_size, frame_bytes
from riparian.stream_worker.events.record import Record, frame_record
from riparian.stream_worker.sources.media.hdr import HDR_TRANSFERS, tone_mapped
from riparian.stream_worker.sources.media.orientation import as_displayed

log = logging.getLogger(__name__)

# Without these flags FFmpeg's colour conversion differs from one processor to the next.
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
# Without these options a decoder may use a processor's own rounding, and its own inverse DCT.
_EXACT_DECODING = {"flags": "+bitexact", "idct": "simple"}
_SLACK = Fraction(1, 1000)  # Some containers round timestamps to milliseconds.
# This slack is a share of 1 / fps. Without it, a camera that sends at just that rate would lose each frame that is a
# little early.
_ARRIVAL_SLACK = Fraction(1, 10)
_USUAL_RATE = 25
_END_SLACK_SECONDS = 1


def open_video(source: Any, name: str, options: dict[str, str], **arguments: Any) -> InputContainer:
    """Returns a container that has a video stream, or raises a RiparianError that begins with `name`."""
    try:
        container: InputContainer = av.open(source, "r", options=options, metadata_errors="replace", **arguments)
    except av.error.ProtocolNotFoundError:
        raise RiparianError(
            f"{name}: the FFmpeg in PyAV {av.__version__} was built without this protocol. "
            "Relay the stream as RTSP or HTTP, or build PyAV against an FFmpeg that has it."
        ) from None
    except (av.FFmpegError, OSError) as error:
        raise RiparianError(f"{name}: it can't be opened as a video ({error.strerror})") from None
    stream: Any = container.streams.best("video")
    if stream is None:
        container.close()
        raise RiparianError(f"{name}: it has no video stream")
    if stream.codec_context is None:
        container.close()
        raise RiparianError(f"{name}: the FFmpeg in PyAV {av.__version__} has no decoder for its video")
    stream.codec_context.options = dict(_EXACT_DECODING)  # PyAV gives a container's options to none of its decoders.
    return container


def video_records(file: Any, name: str, fps: Fraction | None) -> Iterator[Record]:
    # A playlist in disguise could name other files or URLs. With no protocol allowed, it can open none.
    container = open_video(file, name, {"protocol_whitelist": "none"})
    warn_of_an_assumed_rate(container, name)
    return Sampler(fps).records(container)


def has_timestamps(container: InputContainer) -> bool:
    """Returns False for a bare series of frames, such as MJPEG or raw H.264, for which FFmpeg makes timestamps up."""
    is_images = container.format.name.startswith("image2") or container.format.name.endswith("_pipe")
    flags = av.format.Flags(container.format.flags)
    return not is_images and av.format.Flags.no_timestamps not in flags


def warn_of_an_assumed_rate(container: InputContainer, name: str) -> None:
    if not _states_its_times(container):
        log.warning(
            "%s: it has no timestamps and no frame rate, so its times and --fps assume %g frames a second",
            name,
            _USUAL_RATE,
        )


def _states_its_times(container: InputContainer) -> bool:
    """Returns whether the container has timestamps, or at least the codec has a frame rate."""
    stream: Any = container.streams.best("video")
    return has_timestamps(container) or bool(stream.codec_context.framerate)


class Sampler:
    """Takes the first frame in each slot of 1 / fps seconds.

    Frame numbers and times go on from one container to the next, so they survive a new connection.
    """

    def __init__(self, fps: Fraction | None, is_live: bool = False) -> None:
        self._fps = fps
        self._is_live = is_live
        self._reformatter = VideoReformatter()
        self.count = 0
        self._last_frame_end = Fraction(0)

    def records(self, container: InputContainer, clock: Callable[[], float] | None = None) -> Iterator[Record]:
        """Yields the sampled frames. With a `clock`, a frame's time is when it is read, and not its timestamp."""
        stream: Any = container.streams.best("video")
        states_its_times = _states_its_times(container)
        period = Fraction(1, _USUAL_RATE)
        if states_its_times and stream.guessed_rate:
            period = 1 / Fraction(stream.guessed_rate)
        slack = _ARRIVAL_SLACK / self._fps if clock and self._fps else _SLACK
        origin: Fraction | None = None  # This is the timestamp that stands for 0 seconds.
        last_slot = None
        with container:
            for frame in _decode(container, stream, self._is_live):
                seconds = self._last_frame_end
                stamp = None
                if clock:
                    stamp = Fraction(clock())
                elif states_its_times:
                    stamp = _timestamp(frame, stream)
                if stamp is not None:
                    if origin is None:
                        origin = stamp - self._last_frame_end
                    seconds = stamp - origin
                slot = math.floor((seconds + slack) * self._fps) if self._fps else self.count
                facts = FrameFacts(seconds=float(round(seconds, 3)))
                if isinstance(frame, Failure):
                    yield frame_record(self.count, facts, frame)
                elif slot != last_slot:
                    last_slot = slot
                    yield frame_record(self.count, facts, self._content(frame, stream.sample_aspect_ratio))
                self.count += 1
                self._last_frame_end = seconds + period

    def _content(self, frame: av.VideoFrame, pixel_aspect: Fraction | None) -> bytes | Failure:
        if frame.is_corrupt:
            return Failure("invalid_image", "the frame is damaged")
        try:
            check_size(frame.width, frame.height)
            pixels = self._srgb(frame)
            if pixel_aspect and pixel_aspect != 1:  # Anamorphic video is stored narrower or wider than it is shown.
                width = max(1, round(frame.width * pixel_aspect))
                check_size(width, frame.height)
                pixels = resize(pixels, frame.height, width)
        except EventError as error:
            return Failure(error.code, error.message)
        except av.FFmpegError as error:
            return Failure("invalid_image", f"the frame's colours can't be converted ({error.strerror})")
        return frame_bytes(as_displayed(pixels, frame))

    def _srgb(self, frame: av.VideoFrame) -> Pixels:
        if frame.color_trc not in HDR_TRANSFERS:
            return np.asarray(self._converted(frame, "rgb24"), np.uint8)
        # The planar format is used because FFmpeg's packed one, rgb48, gets wrong colours with these flags.
        signal = np.asarray(self._converted(frame, "gbrp16le"), np.uint16)
        return tone_mapped(signal, frame.color_trc, frame.color_primaries)

    def _converted(self, frame: av.VideoFrame, pixel_format: str) -> Any:
        return self._reformatter.reformat(frame, format=pixel_format, interpolation=_EXACT, threads=1).to_ndarray()


def _timestamp(frame: av.VideoFrame | Failure, stream: Any) -> Fraction | None:
    if isinstance(frame, Failure) or frame.pts is None:
        return None
    return Fraction(frame.pts * (frame.time_base or stream.time_base))


def _decode(container: InputContainer, stream: Any, is_live: bool) -> Iterator[av.VideoFrame | Failure]:
    """Yields a stream's frames. A run of damaged packets gives one failure, and so does a file's early end."""
    is_damaged = False
    packets = 0
    reached = 0.0  # This is the latest time, in seconds, at which a packet of any stream ends.
    try:
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            if packet.size > 0:
                packets += 1
            try:
                for frame in stream.decode(packet):
                    is_damaged = False
                    yield frame
            except av.FFmpegError as error:
                if not is_damaged:
                    yield Failure("invalid_image", f"the video is damaged here ({error.strerror})")
                is_damaged = True
    except (av.FFmpegError, OSError) as error:
        yield Failure("invalid_image", f"the video can't be read from here on ({error.strerror})")
        return
    if not is_live and reached and packets != stream.frames and _ends_early(container, reached):
        seconds = reached - (container.start_time or 0) / av.time_base
        yield Failure("invalid_image", f"the video is cut off after {seconds:.1f} s: its header says that it is longer")


def _ends_early(container: InputContainer, reached: float) -> bool:
    """Returns whether `reached`, the time at which the last packet ends, falls short of the container's duration."""
    if not container.duration:
        return False
    start = (container.start_time or 0) / av.time_base
    duration = container.duration / av.time_base
    # In MP4 the duration counts from the first frame. Elsewhere it may count from zero, as the writer saw fit.
    may_count_from_zero = "mp4" not in container.format.name
    if may_count_from_zero and abs(reached - duration) <= _END_SLACK_SECONDS:
        return False
    return reached < start + duration - _END_SLACK_SECONDS
