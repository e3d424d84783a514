"""A video's frames as records, sampled by its own timestamps."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from riparian.schemas.decision import Failure, FrameFacts
from riparian.schemas.errors import EventError, RiparianError
from riparian.stream_worker.media.images import check_size, frame_bytes
from riparian.stream_worker.record import Record, frame_record

# Without these flags FFmpeg's colour conversion differs from one processor to the next.
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
_SLACK = Fraction(1, 1000)  # some containers round timestamps to milliseconds
_USUAL_RATE = 25


def open_video(source: Any, name: str, options: dict[str, str], **arguments: Any) -> InputContainer:
    """`name` is for messages."""
    try:
        container: InputContainer = av.open(
            source, "r", options=options | {"flags": "+bitexact"}, metadata_errors="replace", **arguments
        )
    except (av.FFmpegError, OSError) as error:
        raise RiparianError(f"{name}: it can't be opened as a video ({error.strerror})") from None
    if container.streams.best("video") is None:
        container.close()
        raise RiparianError(f"{name}: it has no video stream")
    return container


def video_records(file: Any, name: str, fps: Fraction | None) -> Iterator[Record]:
    # A playlist in disguise could name other files or URLs. With no protocol allowed, it can open none.
    return Sampler(fps).records(open_video(file, name, {"protocol_whitelist": "none"}))


class Sampler:
    """Takes the first frame in each 1 / fps of a second. Numbers and seconds go on from one container to the next."""

    def __init__(self, fps: Fraction | None) -> None:
        self._fps = fps
        self._reformatter = VideoReformatter()
        self.count = 0
        self._end = Fraction(0)  # of the last frame

    def records(self, container: InputContainer) -> Iterator[Record]:
        stream: Any = container.streams.best("video")
        period = 1 / Fraction(stream.guessed_rate or _USUAL_RATE)
        zero = last_slot = None
        with container:
            for frame in _decode(container, stream):
                seconds = self._end
                if not isinstance(frame, Failure) and frame.pts is not None:
                    stamp = frame.pts * (frame.time_base or stream.time_base)
                    zero = stamp - self._end if zero is None else zero
                    seconds = stamp - zero
                slot = math.floor((seconds + _SLACK) * self._fps) if self._fps else self.count
                facts = FrameFacts(seconds=float(round(seconds, 3)))
                if isinstance(frame, Failure):
                    yield frame_record(self.count, facts, frame)
                elif slot != last_slot:
                    last_slot = slot
                    yield frame_record(self.count, facts, self._content(frame))
                self.count += 1
                self._end = seconds + period

    def _content(self, frame: av.VideoFrame) -> bytes | Failure:
        if frame.is_corrupt:
            return Failure("invalid_image", "the frame is damaged")
        try:
            check_size(frame.width, frame.height)
            pixels = self._reformatter.reformat(frame, format="rgb24", interpolation=_EXACT, threads=1).to_ndarray()
        except EventError as error:
            return Failure(error.code, error.message)
        except av.FFmpegError as error:
            return Failure("invalid_image", f"the frame's colours can't be converted ({error.strerror})")
        return frame_bytes(np.rot90(np.asarray(pixels, np.uint8), round(frame.rotation / 90)))


def _decode(container: InputContainer, stream: Any) -> Iterator[av.VideoFrame | Failure]:
    """A run of damaged packets is one failure, and so is an early end."""
    is_damaged, packets, reached = False, 0, 0.0
    try:
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            packets += packet.size > 0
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
    end = ((container.start_time or 0) + (container.duration or 0)) / av.time_base
    if packets != stream.frames and reached < end - 1 and reached:
        yield Failure("invalid_image", f"the video is cut off: it should last {end:.1f} s")
