import contextlib
import socket
import ssl
import threading
import time
from fractions import Fraction
from itertools import count, islice
from types import SimpleNamespace

import av
import pytest
import trustme

from riparian import RiparianError
from riparian.stream_worker.sources.media import live
from support.pictures import image_bytes, scene
from support.videos import clip

JPEG = image_bytes(scene(0, 0, 120, 160), "JPEG")
OK = b"HTTP/1.0 200 OK\r\n\r\n"
MULTIPART = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n"
PART = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + JPEG + b"\r\n"


@contextlib.contextmanager
def camera(reply, certificate=None, connections=1):
    """Yields the address of a server that answers so many requests, and a list of what it received."""

    def serve():
        for _ in range(connections):
            answer()

    def answer():
        with contextlib.suppress(OSError):
            connection = server.accept()[0]
            if certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                certificate.configure_cert(context)
                connection = context.wrap_socket(connection, server_side=True)
            with connection:
                requests.append(connection.recv(65536))
                connection.sendall(reply)

    requests = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield SimpleNamespace(address=f"127.0.0.1:{server.getsockname()[1]}", requests=requests)


def arrive_at(monkeypatch, seconds):
    """Makes the frames of a live stream arrive at these times, and fails the test if it connects again."""
    times = (1000 + one for one in seconds)
    clock = SimpleNamespace(monotonic=times.__next__, time_ns=time.time_ns, sleep=lambda _: pytest.fail("no frames"))
    monkeypatch.setattr(live, "time", clock)


def first_frames(url, number, fps=None):
    records = islice(live.live_records(url, fps and Fraction(fps)), number)
    return [(record.source.frame, record.frame.seconds) for record in records]


@pytest.mark.parametrize("form", ["multipart", "jpegs", "h264"])
def test_a_stream_without_timestamps_is_sampled_by_arrival(tmp_path, monkeypatch, caplog, form):
    replies = {
        "multipart": MULTIPART + PART * 60,
        "jpegs": OK + JPEG * 60,
        "h264": OK + clip(tmp_path / "clip.h264", 60, rate=25).read_bytes(),
    }
    arrive_at(monkeypatch, (number / 5 for number in count()))
    with camera(replies[form]) as server:
        assert first_frames(f"http://{server.address}/video", 3, fps=1) == [(0, 0), (5, 1), (10, 2)]
    assert not caplog.text


def test_frames_that_were_buffered_at_the_start_give_one_sample(monkeypatch):
    arrive_at(monkeypatch, [0] * 30 + [number / 5 for number in range(1, 30)])
    with camera(MULTIPART + PART * 60) as server:
        assert first_frames(f"http://{server.address}/video", 3, fps=1) == [(0, 0), (34, 1), (39, 2)]


def test_jitter_costs_no_frame_of_a_camera_that_sends_at_the_rate_asked_for(monkeypatch):
    seconds = [0, 0.97, 2.02, 2.96, 4.01]
    arrive_at(monkeypatch, seconds)
    with camera(MULTIPART + PART * 9) as server:
        assert first_frames(f"http://{server.address}/video", 5, fps=1) == list(enumerate(seconds))


@pytest.mark.parametrize("suffix", ["ts", "h264"])
def test_timestamps_and_downloads_are_not_sampled_by_arrival(tmp_path, monkeypatch, suffix):
    video = clip(tmp_path / f"clip.{suffix}", 30).read_bytes()
    head = OK if suffix == "ts" else b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(video)
    arrive_at(monkeypatch, [0] * 30)
    with camera(head + video) as server:
        assert first_frames(f"http://{server.address}/video", 3, fps=1) == [(0, 0), (10, 1), (20, 2)]


def test_a_download_without_a_rate_is_timed_as_the_file_would_be(caplog):
    with camera(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(JPEG * 60) + JPEG * 60) as server:
        assert first_frames(f"http://{server.address}/video", 3, fps=1) == [(0, 0), (25, 1), (50, 2)]
    assert "assume 25 frames a second" in caplog.text


def chunked(body):
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)


def fragmented(tmp_path, flags, start=0):
    """Returns three seconds of MP4 in fragments of one."""
    options = {"movflags": flags, "frag_duration": "1000000"}
    seconds = [start + number / 10 for number in range(30)]
    return clip(tmp_path / "clip.mp4", 30, seconds=seconds, options=options).read_bytes()


@pytest.mark.parametrize(
    ("flags", "start"),
    [("empty_moov", 0), ("empty_moov+default_base_moof", 0), ("frag_keyframe", 0), ("delay_moov+frag_discont", 600)],
)
def test_a_camera_that_sends_fragmented_mp4_is_live(tmp_path, flags, start):
    before_ms = time.time_ns() // 1_000_000
    with camera(chunked(fragmented(tmp_path, flags, start)), connections=2) as server:
        records = list(islice(live.live_records(f"http://{server.address}/video", None), 60))
    assert [(record.source.frame, record.failure) for record in records] == [(number, None) for number in range(60)]
    assert all(record.time_ms >= before_ms for record in records)


def test_a_camera_that_drops_within_a_fragment_is_opened_again(tmp_path):
    video = fragmented(tmp_path, "empty_moov")
    with camera(OK + video[: len(video) // 2], connections=2) as server:
        records = live.live_records(f"http://{server.address}/video", None)
        assert len(list(islice((record for record in records if record.failure is None), 20))) == 20


@pytest.mark.parametrize("form", ["fragments with a length", "mp4", "mkv"])
def test_a_download_ends_and_has_the_times_of_its_file(tmp_path, monkeypatch, form):
    if form == "fragments with a length":
        video = fragmented(tmp_path, "empty_moov")
        reply = b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(video) + video
    else:
        reply = chunked(clip(tmp_path / f"clip.{form}", 30, options={"movflags": "faststart"}).read_bytes())
    arrive_at(monkeypatch, [])
    with camera(reply) as server:
        records = live.live_records(f"http://{server.address}/video", Fraction(1))
        assert [(record.time_ms, record.failure) for record in records] == [(0, None), (1000, None), (2000, None)]


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return authority


@pytest.mark.parametrize("scheme", ["https", "HTTPS"])
def test_a_certificate_is_trusted_through_ssl_cert_file(authority, scheme):
    with camera(MULTIPART + PART * 9, authority.issue_cert("127.0.0.1")) as server:
        assert first_frames(f"{scheme}://{server.address}/video", 1) == [(0, 0)]


def test_a_certificate_is_trusted_through_the_system_store(authority, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    paths = ("SSL_CERT_FILE", str(tmp_path / "ca.pem"), "SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setattr(ssl._ssl, "get_default_verify_paths", lambda: paths)
    with camera(MULTIPART + PART * 9, authority.issue_cert("127.0.0.1")) as server:
        assert first_frames(f"https://{server.address}/video", 1) == [(0, 0)]


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps"])
def test_other_protocols_speak_to_a_trusted_server(authority, scheme):
    with camera(b"", authority.issue_cert("127.0.0.1")) as server, pytest.raises(RiparianError):
        live.live_records(f"{scheme}://{server.address}/live/video", None)
    assert any(server.requests)


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
@pytest.mark.parametrize("fault", ["untrusted", "wrong host"])
def test_a_bad_certificate_is_refused_with_the_cause(authority, scheme, fault):
    if fault == "untrusted":
        certificate, cause = trustme.CA().issue_cert("127.0.0.1"), "certificate failed verification"
    else:
        certificate, cause = authority.issue_cert("camera.example"), "does not match hostname 127.0.0.1"
    with camera(MULTIPART + PART * 9, certificate) as server, pytest.raises(RiparianError, match=cause) as refusal:
        live.live_records(f"{scheme}://user:secret@{server.address}/live/video?token=secret", None)
    assert "SSL_CERT_FILE" in str(refusal.value)
    assert "secret" not in str(refusal.value)
    assert not any(server.requests)


def test_a_redirect_is_verified_too(authority):
    with camera(MULTIPART + PART * 9, trustme.CA().issue_cert("127.0.0.1")) as target:
        redirect = f"HTTP/1.0 302 Found\r\nLocation: https://{target.address}/video\r\n\r\n".encode()
        with camera(redirect) as server, pytest.raises(RiparianError, match="certificate failed verification"):
            live.live_records(f"http://{server.address}/video", None)


def test_a_missing_file_of_authorities_is_named_as_the_cause(authority, tmp_path):
    (tmp_path / "ca.pem").unlink()
    with camera(b"", authority.issue_cert("127.0.0.1")) as server, pytest.raises(RiparianError, match="No file of"):
        live.live_records(f"https://{server.address}/video", None)


@pytest.mark.skipif("--enable-libsrt" in av._core.library_meta["libavformat"]["configuration"], reason="it has SRT")
def test_a_protocol_that_ffmpeg_lacks_says_what_to_do():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        with pytest.raises(RiparianError, match=r"^srt://[\d.:]+: the FFmpeg .* without this protocol\. Relay"):
            live.live_records(f"srt://127.0.0.1:{server.getsockname()[1]}?passphrase=secret", None)
