import tomllib
from fractions import Fraction

import av
import numpy as np
import pytest
from packaging.requirements import Requirement
from PIL import Image

from riparian.stream_worker.sources.media.video import open_video
from support.commands import ROOT
from support.pictures import image_bytes, pixels_of, read_frames, scene
from support.videos import clip, write_video

LATE = [60 + number / 10 for number in range(50)]


def corners():
    """Returns a picture that differs in each of the eight orientations."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :32] = 255
    return pixels


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("flip", [None, "hflip", "vflip"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_frame_is_turned_and_mirrored_as_the_display_matrix_says(tmp_path, suffix, flip, degrees):
    path = tmp_path / f"clip.{suffix}"
    with av.open(path, "w") as video:
        stream = video.add_stream("h264", 10, width=64, height=32)
        stream.set_display_rotation(degrees, hflip=flip == "hflip", vflip=flip == "vflip")
        video.mux(stream.encode(av.VideoFrame.from_ndarray(corners())) + stream.encode())
    shown = Image.fromarray(corners()).rotate(degrees, expand=True)
    if flip == "hflip":
        shown = shown.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if flip == "vflip":
        shown = shown.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    (record,) = read_frames(path)
    assert np.array_equal(pixels_of(record) > 128, np.asarray(shown) > 128)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_mjpeg_frame_is_oriented_as_the_same_jpeg_is(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    jpeg = image_bytes(corners(), "JPEG", exif=exif)
    (tmp_path / "one.jpg").write_bytes(jpeg)
    (tmp_path / "clip.mjpeg").write_bytes(jpeg * 3)
    image, frame = read_frames(tmp_path / "one.jpg")[0], read_frames(tmp_path / "clip.mjpeg")[0]
    assert np.array_equal(pixels_of(frame) > 128, pixels_of(image) > 128)


CONTAINERS = {
    "mkv": {},
    "webm": {"codec": "libvpx"},
    "wmv": {"codec": "wmv2"},
    "flv": {},
    "mp4": {"options": {"movflags": "faststart"}},
    "mov": {"options": {"movflags": "frag_keyframe+delay_moov"}},
    "avi": {"codec": "mpeg4"},
    "ts": {},
    "ogv": {"codec": "libvpx"},
}


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_a_whole_video_that_starts_late_has_no_error(tmp_path, suffix):
    records = read_frames(clip(tmp_path / f"clip.{suffix}", 50, seconds=LATE, **CONTAINERS[suffix]))
    assert [record.failure for record in records] == [None] * 50


@pytest.mark.parametrize("suffix", ["mkv", "webm", "flv", "mp4"])
def test_a_video_that_starts_late_and_is_cut_off_has_an_error(tmp_path, suffix):
    path = clip(tmp_path / f"clip.{suffix}", 50, seconds=LATE, **CONTAINERS[suffix])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut off" in read_frames(path)[-1].failure.message


def test_an_mp4_that_lacks_as_much_as_it_starts_late_is_cut_off(tmp_path):
    path = clip(tmp_path / "clip.mp4", 50, seconds=[2 + number / 10 for number in range(50)], **CONTAINERS["mp4"])
    with av.open(path) as video:
        places = [packet.pos for packet in video.demux()]
    path.write_bytes(path.read_bytes()[: places[30]])
    assert "cut off after 3.0 s" in read_frames(path)[-1].failure.message


@pytest.mark.parametrize("name", ["clip.mjpeg", "clip.mjpg"])
def test_mjpeg_warns_that_its_rate_is_assumed(tmp_path, caplog, name):
    (tmp_path / name).write_bytes(image_bytes(scene(0), "JPEG") * 30)
    assert [record.source.frame for record in read_frames(tmp_path / name, 1)] == [0, 25]
    assert "assume 25 frames a second" in caplog.text


def test_a_raw_stream_without_a_rate_warns_that_it_is_assumed(tmp_path, caplog):
    path = tmp_path / "clip.hevc"
    with av.open(path, "w") as video:
        options = {"x265-params": "vui-timing-info=0:log-level=none"}
        stream = video.add_stream("hevc", 5, width=64, height=48, options=options)
        for number in range(30):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(scene(number, 0, 48, 64))))
        video.mux(stream.encode())
    assert [record.source.frame for record in read_frames(path, 1)] == [0, 25]
    assert "assume 25 frames a second" in caplog.text


@pytest.mark.parametrize("suffix", ["h264", "mkv"])
def test_a_rate_that_the_file_states_is_used_without_a_warning(tmp_path, caplog, suffix):
    records = read_frames(clip(tmp_path / f"clip.{suffix}", 11, rate=5), 1)
    assert [record.source.frame for record in records] == [0, 5, 10]
    assert not caplog.text


def gradient(height, width):
    rows, columns = np.indices((height, width))
    return np.dstack([rows * 255 // height, columns * 255 // width, np.full_like(rows, 128)]).astype(np.uint8)


@pytest.mark.parametrize(
    ("size", "kept"), [((1080, 1920), (1080, 1920)), ((1280, 720), (1280, 720)), ((1440, 2560), (1080, 1920))]
)
@pytest.mark.slow
def test_a_large_frame_keeps_its_proportions_and_up_to_two_megapixels(tmp_path, size, kept):
    video = write_video(tmp_path / "clip.mp4", [gradient(*size)])
    Image.fromarray(gradient(*size)).save(tmp_path / "one.bmp")
    for path in (video, tmp_path / "one.bmp"):
        (record,) = read_frames(path)
        assert pixels_of(record).shape[:2] == kept
        assert np.abs(pixels_of(record).astype(int) - gradient(*kept)).mean() < 3


def test_an_anamorphic_frame_has_the_proportions_in_which_it_is_shown(tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as video:
        stream = video.add_stream("h264", 10, width=48, height=36)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        video.mux(stream.encode(av.VideoFrame.from_ndarray(gradient(36, 48))) + stream.encode())
    assert pixels_of(read_frames(tmp_path / "clip.mp4")[0]).shape[:2] == (36, 64)


def test_a_video_is_decoded_in_ffmpegs_bit_exact_mode(tmp_path):
    with open_video(clip(tmp_path / "clip.avi", 3, codec="mpeg4"), "clip", {}) as video:
        assert len(list(video.decode(video=0))) == 3
        assert video.streams.video[0].codec_context.flags & av.codec.context.Flags.bitexact


def test_no_pyav_that_is_known_to_crash_may_be_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (pyav,) = [one for one in map(Requirement, project["dependencies"]) if one.name == "av"]
    assert "17.1.0" not in pyav.specifier  # it has no Interpolation.ACCURATE_RND
    assert "18.1.0" not in pyav.specifier  # it can't list the side data of a frame that has EXIF data
    assert av.__version__ in pyav.specifier
