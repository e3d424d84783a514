"""Every part of an HLS stream comes from a server whose certificate was verified."""

import base64
import contextlib
import http.server
import io
import re
import ssl
import threading
from itertools import islice

import pytest
import trustme
from cryptography.hazmat.primitives import ciphers, padding

from riparian import RiparianError
from riparian.stream_worker.sources.media.live import live_records
from riparian.stream_worker.sources.media.video import video_records
from support.pictures import image_bytes, scene
from support.videos import clip

KEY = bytes(range(16))


class Files(http.server.BaseHTTPRequestHandler):
    """Serves the server's `files`. One that is a text is a redirect to there."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        content, status, headers = server.files.get(self.path), 200, {"Set-Cookie": "seen=1; Path=/"}
        server.cookies[self.path] = self.headers["Cookie"]
        if server.login and self.headers["Authorization"] != f"Basic {base64.b64encode(server.login).decode()}":
            content, status, headers = b"", 401, {"WWW-Authenticate": 'Basic realm="camera"'}
        elif content is None:
            content, status = b"", 404
        elif isinstance(content, str):
            content, status, headers = b"", 302, {"Location": content}
        elif wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(content)}"
            content, status = content[int(wanted[1]) : int(wanted[2]) + 1], 206
        self.send_response(status)
        for header in (*headers.items(), ("Content-Length", len(content))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        """Keeps the tests' output quiet."""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server that is "trusted", "untrusted", "misnamed" or "plain"."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "*")

    def serve(kind, files, login=None):
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files))
        if kind != "plain":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            issuer = trustme.CA() if kind == "untrusted" else authority
            issuer.issue_cert("camera.example" if kind == "misnamed" else "127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.files, server.login, server.requests, server.cookies = files, login, [], {}
        server.url = f"{'http' if kind == 'plain' else 'https'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with contextlib.ExitStack() as stack:
        yield serve


@pytest.fixture(scope="module")
def segment(tmp_path_factory):
    return clip(tmp_path_factory.mktemp("hls") / "clip.ts", 60).read_bytes()


def playlist(*lines, end="#EXT-X-ENDLIST"):
    entries = [line if line.startswith("#") else f"#EXTINF:6,\n{line}" for line in lines]
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:6", *entries, end, ""]).encode()


def master(url):
    return f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1000\n{url}\n".encode()


def key_line(url):
    return f'#EXT-X-KEY:METHOD=AES-128,URI="{url}",IV=0x{"00" * 16}'


def encrypted(data):
    padder = padding.PKCS7(128).padder()
    encryptor = ciphers.Cipher(ciphers.algorithms.AES(KEY), ciphers.modes.CBC(bytes(16))).encryptor()
    return encryptor.update(padder.update(data) + padder.finalize()) + encryptor.finalize()


def frames(url):
    records = list(live_records(url, None))
    assert [record.failure for record in records if record.failure] == []
    return [record.value for record in records]


@pytest.mark.parametrize("kind", ["trusted", "plain"])
@pytest.mark.parametrize("form", ["simple", "nested", "redirected", "encrypted", "ranges"])
def test_a_stream_gives_the_frames_of_its_segments(serve, segment, kind, form):
    cut = len(segment) // 188 // 2 * 188
    ranges = (f"#EXT-X-BYTERANGE:{cut}@0", "a.ts", f"#EXT-X-BYTERANGE:{len(segment) - cut}@{cut}", "a.ts")
    first = {
        "simple": playlist("a.ts"),
        "nested": master("deep/b.m3u8"),
        "redirected": "/deep/b.m3u8",
        "encrypted": playlist(key_line("key"), "secret.ts"),
        "ranges": playlist(*ranges).replace(b"EXTINF:6", b"EXTINF:3"),
    }
    files = {"/a.ts": segment, "/key": KEY, "/secret.ts": encrypted(segment)}
    server = serve(kind, files | {"/a.m3u8": first[form], "/deep/b.m3u8": playlist("b.ts"), "/deep/b.ts": segment})
    expected = [record.value for record in video_records(io.BytesIO(segment), "a.ts", None)]
    assert len(expected) == 60
    assert frames(f"{server.url}/a.m3u8") == expected


def test_fragmented_mp4_is_read(serve, tmp_path):
    clip(str(tmp_path / "a.m3u8"), 30, options={"hls_segment_type": "fmp4"})
    server = serve("trusted", {f"/{path.name}": path.read_bytes() for path in tmp_path.iterdir()})
    assert len(frames(f"{server.url}/a.m3u8")) == 30


def test_a_live_playlist_is_fetched_again(serve, segment):
    def live(*names):
        return playlist(*names, end="").replace(b"EXTINF:6", b"EXTINF:0.1")

    server = serve("trusted", {"/a.m3u8": live("a.ts"), "/a.ts": segment, "/b.ts": segment})
    records = live_records(f"{server.url}/a.m3u8", None)
    server.files["/a.m3u8"] = live("a.ts", "b.ts")
    assert [record.failure for record in islice(records, 100)] == [None] * 100
    assert (server.requests.count("/a.ts"), server.requests.count("/b.ts")) == (1, 1)


def test_the_login_and_the_cookies_reach_the_segments(serve, segment):
    server = serve("trusted", {"/a.m3u8": playlist("a.ts"), "/a.ts": segment}, login=b"ann:p@ss")
    assert len(frames(server.url.replace("//", "//ann:p%40ss@") + "/a.m3u8")) == 60
    assert server.cookies["/a.ts"] == "seen=1"


@pytest.mark.parametrize(
    ("first", "other", "cause"),
    [
        ("trusted", "untrusted", "SSL_CERT_FILE"),
        ("trusted", "misnamed", "mismatch"),
        ("plain", "untrusted", "SSL_CERT_FILE"),
        ("trusted", "plain", "no part without TLS"),
    ],
)
@pytest.mark.parametrize("part", ["segment", "playlist", "key", "encrypted segment", "redirect"])
def test_an_unverified_part_is_refused(serve, segment, capfd, first, other, cause, part):
    files = {"/a.ts": segment, "/b.m3u8": playlist("a.ts"), "/key": KEY, "/secret.ts": encrypted(segment)}
    stranger = serve(other, files)
    playlists = {
        "segment": playlist(f"{stranger.url}/a.ts?token=hunter2", "a.ts"),
        "playlist": master(f"{stranger.url}/b.m3u8"),
        "key": playlist(key_line(f"{stranger.url}/key"), "secret.ts"),
        "encrypted segment": playlist(key_line("key"), f"{stranger.url}/secret.ts"),
        "redirect": playlist("moved.ts"),
    }
    server = serve(first, files | {"/a.m3u8": playlists[part], "/moved.ts": f"{stranger.url}/a.ts"})
    with pytest.raises(RiparianError, match=cause) as refusal:
        live_records(f"{server.url}/a.m3u8", None)
    assert stranger.requests == []
    assert "hunter2" not in str(refusal.value)
    assert capfd.readouterr().err == ""


def test_an_unverified_segment_later_on_ends_the_video_with_an_error(serve, segment):
    stranger = serve("untrusted", {"/a.ts": segment})
    server = serve("trusted", {"/a.m3u8": playlist("a.ts", "a.ts", f"{stranger.url}/a.ts", "a.ts"), "/a.ts": segment})
    *good, last = live_records(f"{server.url}/a.m3u8", None)
    assert 60 <= len(good) <= 120
    assert "the TLS connection failed" in last.failure.message
    assert stranger.requests == []


def test_a_missing_segment_is_passed_over_with_a_warning(serve, segment, caplog):
    server = serve("trusted", {"/a.m3u8": playlist("a.ts", "gone.ts?token=hunter2", "a.ts"), "/a.ts": segment})
    assert sum(record.failure is None for record in live_records(f"{server.url}/a.m3u8", None)) >= 119
    assert "gone.ts: this part of the stream can't be read (HTTP Error 404" in caplog.text


def test_a_playlist_cannot_name_a_local_file(serve, segment, tmp_path):
    (tmp_path / "a.ts").write_bytes(segment)
    server = serve("plain", {"/a.m3u8": playlist((tmp_path / "a.ts").as_uri())})
    with pytest.raises(RiparianError, match="can't be opened"):
        live_records(f"{server.url}/a.m3u8", None)


def test_another_format_that_names_urls_is_refused(serve, segment):
    server = serve("trusted", {"/list": b"ffconcat version 1.0\nfile a.ts\n", "/a.ts": segment})
    with pytest.raises(RiparianError, match="reads it as concat"):
        live_records(f"{server.url}/list", None)
    assert server.requests == ["/list"]


@pytest.mark.parametrize("name", ["door.jpg", "front%20door.jpg", "%d.jpg"])
def test_an_image_is_verified_whatever_its_name(serve, name):
    class Everything(dict):
        def get(self, _):
            return image_bytes(scene(0, 0, 48, 64), "JPEG")

    stranger = serve("untrusted", Everything())
    with pytest.raises(RiparianError):
        live_records(f"{stranger.url}/{name}", None)
    assert stranger.requests == []
    assert next(live_records(f"{serve('trusted', Everything()).url}/{name}", None)).failure is None
