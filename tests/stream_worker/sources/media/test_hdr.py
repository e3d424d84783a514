"""HDR video looks as its ordinary version does. The signals are made by ITU-R BT.2100's formulas, in floats."""

import hashlib

import av
import numpy as np
import pytest

from riparian.stream_worker.sources.media.hdr import tone_mapped
from support.pictures import pixels_of, read_frames

PQ, HLG = 16, 18
BT2020 = 9
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
SIDE = 16


def signal_of(nits, transfer):
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = (nits / 1000) ** (1 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def shown(path, nits, transfer):
    """Returns the colour that each of these comes to, as a patch of a 10-bit HEVC video."""
    signal = signal_of(np.asarray(nits, float), transfer)
    luma = signal @ [0.2627, 0.6780, 0.0593]
    blue, red = (signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746
    frame = av.VideoFrame(SIDE * len(luma), 4 * SIDE, "yuv420p10le")
    for plane, levels in zip(frame.planes, (64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red), strict=True):
        rows = np.frombuffer(plane, "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = levels.round().repeat(plane.width // len(luma))
    with av.open(path, "w") as video:
        options = {"x265-params": "lossless=1:log-level=none"}
        stream = video.add_stream("hevc", 10, options, width=frame.width, height=frame.height, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = transfer, BT2020, BT2020
        video.mux(stream.encode(frame) + stream.encode())
    (record,) = read_frames(path)
    return pixels_of(record)[SIDE, SIDE // 2 :: SIDE].astype(int)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_white_stays_white_and_highlights_keep_their_order(tmp_path, transfer):
    greys = shown(tmp_path / "clip.mkv", [[nits] * 3 for nits in (0, 203, 300, 1000)], transfer)
    assert np.ptp(greys, axis=1).max() <= 1
    black, white, bright, peak = greys[:, 1]
    assert black == 0
    assert 240 <= white < bright < peak


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_colours_below_white_are_those_of_srgb(tmp_path, transfer):
    colours = np.array([[118, 118, 118], [200, 40, 40], [60, 180, 75], [50, 70, 210], [220, 170, 140], [30, 30, 30]])
    nits = 203 * ((colours / 255 + 0.055) / 1.055) ** 2.4 @ TO_BT2020.T
    assert np.abs(shown(tmp_path / "clip.mkv", nits, transfer) - colours).max() <= 4


def test_tone_mapping_gives_the_same_bits_on_every_machine():
    signal = (np.arange(256 * 256 * 3, dtype=np.int64) ** 2 // 7 % 65536).astype(np.uint16).reshape(256, 256, 3)
    pixels = np.stack([tone_mapped(signal, transfer, BT2020) for transfer in (PQ, HLG)])
    assert hashlib.sha256(pixels).hexdigest()[:16] == "8ed4ec31c98987ee"
