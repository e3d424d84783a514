"""What each key may see and use on a server of one task."""

import asyncio
import json

import aiohttp
import pytest

from support.server import KEY, PLAIN_KEY, Server, call
from support.sockets import converse, next_ids


def test_a_plain_key_sees_only_its_own_decisions_and_no_task_file(task_file, monkeypatch):
    monkeypatch.setenv("RIPARIAN_API_KEYS", f"admin {PLAIN_KEY}")  # This is only its name.
    (keys := task_file.with_name("keys")).write_text(KEY)

    async def conversation(client):
        watchers = [await client.open("/v1/live", key) for key in (KEY, PLAIN_KEY)]
        ids = [await client.decide(key) for key in (KEY, PLAIN_KEY)]
        for key, name in ((KEY, "first"), (PLAIN_KEY, "second")):
            stream = await client.open("/v1/stream", key)
            await stream.send_json({"id": name, "state": "x"})
            await stream.receive_json()
        assert [await next_ids(watcher, 2) for watcher in watchers] == [[ids[0], "first"], [ids[1], "second"]]

    with Server(task_file, "--keys-file", keys) as server:
        converse(server.url, conversation)
        for key in (KEY, PLAIN_KEY):
            status, reply, _ = call(server.url, {}, "/v1/task", key)
            assert (status, reply["detail"][0]["type"]) == (403, "forbidden")


def test_a_role_that_is_taken_away_ends_on_open_sockets(task_file):
    keys = task_file.with_name("keys")
    keys.write_text(f"ops {KEY} admin\nshop {PLAIN_KEY}")

    async def conversation(client):
        live = await client.open("/v1/live?tasks", KEY)
        stream = await client.open("/v1/stream", PLAIN_KEY)
        assert (await live.receive_json())["is_admin"]
        assert [await client.decide(PLAIN_KEY)] == await next_ids(live, 1)

        keys.write_text(f"ops {KEY}\nshop {PLAIN_KEY}")
        assert not (await live.receive_json())["is_admin"]
        await client.decide(PLAIN_KEY)
        assert [await client.decide(KEY)] == await next_ids(live, 1)

        keys.write_text(f"ops {KEY} tasks=other\nshop {PLAIN_KEY} tasks=other")
        assert (await live.receive_json())["models"] == []
        assert (await stream.receive()).data == aiohttp.WSCloseCode.POLICY_VIOLATION

    with Server(task_file, "--keys-file", keys) as server:
        converse(server.url, conversation)
        assert call(server.url, {"state": "x"}, key=KEY)[0] == 404
        server.stop()
    assert "the API keys are now ops tasks=other, shop tasks=other" in server.log.read_text()


def test_a_servers_only_task_answers_to_any_name_and_a_stream_follows_its_renaming(task_file):
    async def conversation(client):
        stream = await client.open("/v1/stream?model=any", KEY)
        task_file.write_text(task_file.read_text().replace('"tiny"', '"renamed"'))
        await asyncio.to_thread(server.wait_for, '"cause": "file change"')
        await client.decide(KEY, model="any")
        await stream.send_str("x")
        assert (await stream.receive_json())["task"] == "renamed"

    with Server(task_file) as server:
        converse(server.url, conversation)


@pytest.mark.slow
def test_only_an_admin_is_told_why_the_engine_failed(task_file):
    (keys := task_file.with_name("keys")).write_text(f"ops {KEY} admin\nshop {PLAIN_KEY}")

    async def conversation(client):
        live, stream = [await client.open(path, PLAIN_KEY) for path in ("/v1/live", "/v1/stream")]
        await stream.send_str("x")
        for socket in (live, stream):
            error = (await socket.receive_json())["error"]
            assert (error["code"], "/models" in error["message"]) == ("engine_failure", False)

    with Server(task_file, "--keys-file", keys, fault="raise=/models/private") as server:
        converse(server.url, conversation)
        replies = [call(server.url, {"state": "x"}, key=key) for key in (KEY, PLAIN_KEY)]
    assert [(status, "/models" in json.dumps(reply)) for status, reply, _ in replies] == [(500, True), (500, False)]
