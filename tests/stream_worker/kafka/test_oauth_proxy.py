"""The request for an OAuth token, with a proxy and an endpoint of the test's own."""

import asyncio
import base64
import os
import ssl

import aiohttp.connector
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from riparian import RiparianError
from riparian.stream_worker.kafka import oauth


@pytest.fixture
def fetch(monkeypatch):
    """Returns a function that fetches a token under these variables, and returns what the proxy was asked."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    authority = trustme.CA()
    trusting, serving = ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)

    async def give_token(_):
        return web.json_response({"access_token": "good"})

    async def scenario(has_tls=True, status=200, **variables):
        asked = []

        async def tunnel(reader, writer):
            asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 %d Status\r\n\r\n" % status)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", endpoint.port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

        endpoint = RawTestServer(give_token)
        await endpoint.start_server(ssl=serving if has_tls else None)
        async with endpoint, await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
            for name, value in variables.items():
                monkeypatch.setenv(name, value.format(f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"))
            tokens = oauth.TokenEndpoint(str(endpoint.make_url("/")), "ann", lambda: "hunter2", None)
            assert await tokens.token() == "good"
        return asked

    return lambda **options: asyncio.run(scenario(**options))


async def copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


@pytest.mark.parametrize("variables", [{"HTTPS_PROXY": "http://{}"}, {"https_proxy": "{}", "NO_PROXY": "a.example"}])
def test_the_request_goes_through_the_proxy(fetch, variables):
    (request,) = fetch(**variables)
    assert request.startswith("CONNECT 127.0.0.1:")
    assert "Authorization" not in request


def test_the_proxy_gets_its_own_login(fetch):
    (request,) = fetch(HTTPS_PROXY="http://bob:secret@{}")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'bob:secret').decode()}" in request


@pytest.mark.parametrize("hosts", ["a.example, 127.0.0.1", "*"])
def test_no_proxy_exempts_a_host(fetch, hosts):
    assert fetch(HTTPS_PROXY="http://{}", NO_PROXY=hosts) == []


def test_a_request_without_tls_never_goes_to_a_proxy(fetch):
    assert fetch(has_tls=False, HTTP_PROXY="http://{}", HTTPS_PROXY="http://{}") == []


@pytest.mark.parametrize(("proxy", "cause"), [("{}", "the status 407"), ("{}x", "no valid URL")])
def test_a_failure_names_the_proxy_and_not_its_password(fetch, proxy, cause):
    with pytest.raises(RiparianError, match=f"HTTPS_PROXY .*{cause}") as failure:
        fetch(status=407, HTTPS_PROXY=f"http://bob:secret@{proxy}")
    assert "secret" not in str(failure.value)
