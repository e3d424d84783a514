"""`POST /v1/events` on `riparian serve`."""

import gzip
import json

from support.commands import json_lines, riparian, write_lines
from support.kafka import essence, events
from support.payments import FACTS, as_payment, facts_toml
from support.server import KEY, PLAIN_KEY, Server, call
from support.tiny import write_task

RULE = 'triggers.often = { fact = "all", above = 2, clear_below = 1 }\nwindow.size = 2\ninput.state = "state"\n'


def test_posts_are_one_stream_and_a_retry_gets_the_first_decision(model, tmp_path):
    task = write_task(tmp_path / "task.toml", model, RULE + facts_toml(9, facts={"all": FACTS["all"]}))
    payments = list(map(as_payment, events(12, keys=2)))
    (keys := tmp_path / "keys").write_text(f"shop {KEY}\nother {PLAIN_KEY}")
    with Server(task, "--keys-file", keys) as server:
        replies = []
        for payment in payments:
            assert call(server.url, payment | {"state": ""}, "/v1/events", KEY)[1]["error"]["code"] == "empty"
            replies.append(call(server.url, payment, "/v1/events", KEY)[1])
            retry = gzip.compress(json.dumps(payment | {"time": 0}).encode())
            assert call(server.url, retry, "/v1/events", KEY, Content_Encoding="gzip")[1] == replies[-1]
        assert call(server.url, payments[0] | {"amount": 1}, "/v1/events", PLAIN_KEY)[1]["facts"] == {"all": 7}
        assert call(server.url, payments[0], "/v1/events")[0] == 401
        texts = [call(server.url, {"state": "the card"}, "/v1/events?key=c", KEY)[1] for _ in range(2)]
    assert [(one["key"], one["facts"]["all"]) for one in texts] == [("c", 1), ("c", 2)]
    assert essence(replies) == essence(
        json_lines(riparian("run", task, write_lines(tmp_path / "in.jsonl", payments)).stdout)
    )


def test_with_each_the_reply_is_a_list(model, tmp_path):
    with Server(write_task(tmp_path / "task.toml", model, 'input = { each = "events" }')) as server:
        _, reply, _ = call(server.url, {"events": events(3)}, "/v1/events")
        assert [decision["id"] for decision in reply] == ["0", "1", "2"]
        assert [one["status"] for one in call(server.url, b"{", "/v1/events")[1]] == ["error"]
