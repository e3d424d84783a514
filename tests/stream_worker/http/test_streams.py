"""The WebSockets, through a real client."""

import asyncio
import json

import aiohttp
import pytest

from support.commands import json_lines, riparian, wait_until, write_lines
from support.kafka import essence, events
from support.pictures import frame_event, image_bytes, scene
from support.server import KEY, Server, call
from support.tiny import write_task


def talk(server, conversation, path="/v1/stream", count=1, **options):
    async def one(session):
        async with session.ws_connect(server.url + path, **options) as socket:
            return await conversation(socket)

    async def main():
        async with asyncio.timeout(90), aiohttp.ClientSession() as session:
            return await asyncio.gather(*(one(session) for _ in range(count)))

    return asyncio.run(main())


def test_each_connection_has_windows_of_its_own_and_the_decisions_of_run_in_order(tmp_path, vision_model):
    task = write_task(tmp_path / "task.toml", vision_model, "window = { size = 3 }")
    sent = [frame_event(0), *events(60, keys=3, start=100), {"state": ""}, frame_event(1)]
    expected = json_lines(
        riparian("run", task, write_lines(tmp_path / "in.jsonl", sent), "--key", "door", status=1).stdout
    )

    async def conversation(socket):
        for number, event in enumerate(sent):
            await (
                socket.send_bytes(image_bytes(scene(min(1, number)))) if "image" in event else socket.send_json(event)
            )
        return [await socket.receive_json() for _ in sent]

    with Server(task) as server:
        for decisions in talk(server, conversation, "/v1/stream?key=door", count=3):
            assert list(essence(decisions).items()) == list(essence(expected).items())


def test_a_stream_is_held_back_and_a_stop_sends_what_is_owed(task_file):
    async def conversation(socket):
        for number in range(200):
            await socket.send_str(f"event {number}")
        first = await socket.receive_json()
        queued = server.metrics()['riparian_queued_tokens{lane="live"}']
        server.terminate()
        rest = [json.loads(message.data) async for message in socket]
        return [first, *rest], queued, socket.close_code

    with Server(task_file, "--max-batch-tokens", 400, fault="slow=0.2") as server:
        ((decisions, queued, code),) = talk(server, conversation)
        assert server.wait(30) == 0
    assert 0 < queued <= 16 * decisions[0]["usage"]["computed_tokens"]
    assert 16 <= len(decisions) < 200
    assert [decision["id"] for decision in decisions] == [str(n + 1) for n in range(len(decisions))]
    assert code == aiohttp.WSCloseCode.GOING_AWAY


def test_a_stream_that_leaves_frees_its_place_and_its_work(task_file):
    async def conversation(socket):
        for number in range(12):
            await socket.send_str(f"event {number}")
        await socket.receive_json()

    with Server(task_file, "--max-batch-tokens", 50, "--max-requests", 1, fault="slow=0.5") as server:
        talk(server, conversation)
        wait_until(lambda: server.calls() and not server.metrics()['riparian_queued_tokens{lane="live"}'])
        assert server.decided() < 6
        assert server.calls()[0]["status"] == 101
        talk(server, conversation)


@pytest.mark.parametrize(("megabytes", "is_held_back"), [(1, False), (0.01, True)])
def test_a_ping_overtakes_a_backlog_of_up_to_a_bodys_size(task_file, megabytes, is_held_back):
    async def conversation(socket):
        for number in range(200):
            await socket.send_str(f"event {number}")
        await socket.ping()
        decided = 0
        while (await socket.receive()).type != aiohttp.WSMsgType.PONG:
            decided += 1
        return decided

    with Server(task_file, "--max-body-mb", megabytes, fault="slow=0.1") as server:
        (decided,) = talk(server, conversation, autoping=False)
    assert (decided > 100) == is_held_back


def test_streams_are_counted_apart_from_calls(task_file):
    async def conversation(_):
        return [call(server.url, {"state": "x"})[0], call(server.url, path="/v1/stream")[0]]

    with Server(task_file, "--max-requests", 1) as server:
        assert talk(server, conversation) == [[200, 529]]


def test_keys_and_sizes(task_file, tmp_path):
    (file := tmp_path / "keys").write_text(KEY)

    async def too_large(socket):
        await socket.send_str("x" * 20_000)
        return (await socket.receive()).data

    async def revoked(socket):
        file.write_text("")
        return (await socket.receive()).data

    with Server(task_file, "--keys-file", file, "--max-body-mb", 0.01) as server:
        for path in ("/v1/stream", "/v1/live"):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
                talk(server, revoked, path)
        headers = {"Authorization": f"Bearer {KEY}"}
        assert talk(server, too_large, headers=headers) == [aiohttp.WSCloseCode.MESSAGE_TOO_BIG]
        assert talk(server, revoked, headers=headers) == [aiohttp.WSCloseCode.POLICY_VIOLATION]
