"""A worker with two tasks: which one a name chooses over HTTP, and what each key may see of them."""

import asyncio
import json

import aiohttp
import pytest
import typesafe_sdk as sdk
from playwright.sync_api import expect

from support.browser import opened
from support.page import decide, field, question_names
from support.server import KEY, call
from support.sockets import converse, next_ids
from support.tiny import make_task, save_task

LIMITED_KEY = "the-limited-key-0123456789"
AUDITOR_KEY = "the-auditors-key-0123456789"


def start_two_tasks(topics, folder, model, *flags, **keys):
    """Starts a worker whose first route has the task "support", and whose second has "risk". Returns its URL."""
    routes = []
    for name in ("support", "risk"):
        save_task(folder / f"{name}.toml", make_task(model, name=name, **keys))
        topics.create(f"{topics.input}.{name}")
        routes.append(f'[[routes]]\ninput = "{topics.input}.{name}"\noutput = "{topics.output}"\ntask = "{name}.toml"')
    (folder / "worker.toml").write_text("\n".join(routes))
    worker = topics.start_worker(None, "--config", folder / "worker.toml", "--http-port", 0, *flags)
    return worker.wait_for(r'serving at ([^"]+)')[1]


def test_among_several_tasks_an_unknown_name_is_refused_and_no_name_gets_the_first(topics, tmp_path, model):
    url = start_two_tasks(topics, tmp_path, model)
    for path, body in (("/v1/decide", {"state": "x", "model": "riks"}), ("/v1/task", {"model": "riks"})):
        status, reply, _ = call(url, body, path)
        assert (status, reply["detail"][0]["msg"]) == (
            404,
            'there is no task "riks". Set model to one of: support, risk',
        )
    with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
        converse(url, lambda client: client.open("/v1/stream?model=riks", KEY))
    with sdk.TypeSafeClient(api_key=KEY, base_url=url) as real:
        question = {"q": sdk.Noul(instructions="Is it?")}
        assert [real.system_one("x", question, model=name).model for name in (None, "risk")] == ["support", "risk"]


def test_a_key_with_tasks_learns_nothing_of_the_others_and_only_admins_see_kafka(topics, tmp_path, model):
    lines = [f"ops {KEY} admin", f"auditor {AUDITOR_KEY} tasks=risk admin", f"shop {LIMITED_KEY} tasks=risk,gone"]
    (keys := tmp_path / "keys").write_text("\n".join(lines))
    url = start_two_tasks(topics, tmp_path, model, "--http-keys-file", keys)

    def reply(name, path="/v1/decide", key=LIMITED_KEY):
        status, body, _ = call(url, {"state": "x", "model": name}, path, key)
        return status, json.dumps(body).replace(name, "NAME")

    assert reply("support") == reply("unserved") == reply("support", "/v1/task", AUDITOR_KEY)
    assert reply("support")[0] == 404
    assert call(url, {"state": "x"}, key=LIMITED_KEY)[1]["model"] == "risk"
    assert [task["name"] for task in call(url, path="/v1/models", key=LIMITED_KEY)[1]["models"]] == ["risk"]

    async def conversation(client):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
            await client.open("/v1/stream?model=support", LIMITED_KEY)
        ops, auditor = [await client.open("/v1/live", key) for key in (KEY, AUDITOR_KEY)]
        shop = await client.open("/v1/live?tasks", LIMITED_KEY)
        assert [task["name"] for task in (await shop.receive_json())["models"]] == ["risk"]
        for name in ("support", "risk"):
            value = json.dumps({"id": name, "state": "x"}).encode()
            await asyncio.to_thread(topics.produce, {"topic": f"{topics.input}.{name}", "value": value})
            assert await next_ids(ops, 1) == [name]
        own = await client.decide(LIMITED_KEY)
        assert await next_ids(auditor, 2) == ["risk", own]
        assert await next_ids(shop, 1) == [own]

    converse(url, conversation)


def test_the_page_tries_each_task_in_a_stream_that_the_worker_never_sees(browser, topics, tmp_path, model):
    url = start_two_tasks(topics, tmp_path, model, facts={"all": {"op": "count"}})
    record = {"id": "1", "key": "a", "state": "my card"}
    with opened(browser, url) as page:
        field(page, 1, "Name").fill("mine")
        for name, first_question in (("support", "mine"), ("risk", "intent")):
            page.select_option("#task", name)
            assert question_names(page)[0] == first_question
            decide(page, json.dumps(record))
            expect(page.locator(".facts")).to_have_text("all: 1")
            expect(page.locator("#latency")).to_contain_text(name)
    decision = call(url, record, "/v1/events?model=risk")[1]
    assert (decision["facts"], decision["source"]["offset"]) == ({"all": 1}, 0)
