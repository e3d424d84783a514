"""A worker that reads Avro, and answers over HTTP with the same engine."""

import asyncio

import aiohttp

from support.avro import INPUT, TICKETS, encoded
from support.commands import json_lines, riparian, write_lines
from support.kafka import essence
from support.server import call
from support.tiny import write_task


def test_avro_from_kafka_beside_http(topics, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, INPUT)
    expected = json_lines(riparian("run", task, write_lines(tmp_path / "in.jsonl", TICKETS)).stdout)
    topics.create(topics.input)
    worker = topics.start_worker(task, "--http-port", 0)
    url = worker.wait_for(r'serving at ([^"]+)')[1]

    async def watch():
        async with (
            asyncio.timeout(90),
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{url}/v1/live") as live,
        ):
            await asyncio.to_thread(topics.produce, *({"value": encoded(ticket, 7)} for ticket in TICKETS))
            return [await live.receive_json() for _ in TICKETS]

    assert essence(asyncio.run(watch())) == essence(expected)
    assert call(url, {"state": TICKETS[0]["text"]})[1]["answers"] == expected[0]["answers"]
    assert worker.metrics()["riparian_result_hits_total"] == 1
    assert essence(topics.finish(worker, len(TICKETS) + 1, len(TICKETS))) == essence(expected)
