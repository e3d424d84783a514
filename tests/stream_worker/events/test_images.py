import base64
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from riparian import Judge
from riparian.stream_worker.events.images import frame_bytes, read_pixels
from support.pictures import frame_event, image_bytes, scene
from support.tiny import answer_bytes, make_task

PIXELS = scene(0)
GREY = PIXELS[..., :1].repeat(3, 2)
PNG = image_bytes(PIXELS)
TEXT = base64.b64encode(PNG).decode()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return image_bytes(np.rot90(PIXELS), exif=exif)


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (image_bytes(PIXELS[..., 0]), GREY),
        (image_bytes(PIXELS[..., 0].astype(np.uint16) * 257), GREY),
        (image_bytes(Image.fromarray(GREY).convert("CMYK"), "JPEG", quality=100), GREY),
        (image_bytes(np.dstack([PIXELS, np.zeros_like(PIXELS[..., 0])])), 255),
        (image_bytes(Image.new("P", (4, 4)), transparency=0), 255),
        (image_bytes(Image.new("1", (4, 4), 1)), 255),
        (image_bytes(PIXELS, "WEBP", lossless=True), PIXELS),
        (turned(), PIXELS),
        (image_bytes(PIXELS, exif=b"Exif\0\0MM\0*garbage"), PIXELS),
    ],
    ids=["grey", "16-bit", "CMYK", "alpha", "palette", "1-bit", "WebP", "EXIF", "broken EXIF"],
)
def test_an_image_is_read_as_a_viewer_shows_it(data, expected):
    assert np.abs(read_pixels(io.BytesIO(data)).astype(int) - expected).max() <= 2


@pytest.mark.parametrize(("height", "width"), [(480, 640), (1080, 1920), (2000, 500), (8, 65_535)])
def test_noise_fits_kafkas_default_record_size_in_its_own_proportions(height, width):
    data = frame_bytes(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    assert len(data) <= 950_000
    new_width, new_height = Image.open(io.BytesIO(data)).size
    assert new_height == pytest.approx(height * new_width / width, abs=4)
    assert new_height * new_width > 200_000


def test_a_frame_of_up_to_640_by_480_keeps_its_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    assert np.array_equal(read_pixels(io.BytesIO(frame_bytes(pixels))), pixels)


def test_every_way_to_give_a_frame_is_the_same_frame(vision_model):
    wrapped, url_safe = base64.encodebytes(PNG).decode(), base64.urlsafe_b64encode(PNG).decode().rstrip("=")
    texts = [TEXT, f"data:image/png;base64,{TEXT}", wrapped, url_safe]
    plain = Judge(make_task(vision_model)).decide([PNG, *({"image": text, "camera": 7} for text in texts)])
    mapped = Judge(make_task(vision_model, input={"image": "shot.data"})).decide([{"shot": {"data": TEXT}}])
    assert len({*answer_bytes(plain).values(), *answer_bytes(mapped).values()} - {b"null"}) == 1
    assert {decision.status for decision in plain + mapped} == {"ok"}


def test_beside_a_mapped_state_only_a_real_image_counts(vision_model):
    judge = Judge(make_task(vision_model, input={"state": "note"}))
    decisions = judge.decide([{"note": "x", "image": "nginx:1.27"}, {"note": "x", "image": TEXT}])
    assert [(decision.status, decision.usage.encoded_frames) for decision in decisions] == [("ok", 0), ("ok", 1)]


def test_a_bad_image_is_an_error_and_enters_no_window(vision_model, tmp_path):
    (tmp_path / "real.png").write_bytes(PNG)
    jpeg, webp = image_bytes(PIXELS, "JPEG"), image_bytes(PIXELS, "WEBP")
    not_images = [str(tmp_path / "real.png"), (tmp_path / "real.png").as_uri(), "é", 7, TEXT[:400], "aGk="]
    bad = {
        "invalid_image": [PNG[:8], PNG[:-200], jpeg[:-200], webp[:-200], *({"image": one} for one in not_images)],
        "too_large": [claiming(8000, 7000), claiming(60000, 60000), claiming(70000, 1)],
        "empty": [{"image": ""}],
    }
    task, good = make_task(vision_model, window={"size": 2}), [frame_event(n) | {"id": f"g{n}"} for n in range(2)]
    first, *errors, last = Judge(task).decide([good[0], *(event for some in bad.values() for event in some), good[1]])
    assert [decision.error.code for decision in errors] == [code for code, some in bad.items() for _ in some]
    assert answer_bytes([first, last]) == answer_bytes(Judge(task).decide(good))
