"""TLS, SASL, ACLs and a policy on topics, on a broker of their own."""

import asyncio
import base64
import http.server
import json
import os
import threading
import time
from urllib.parse import parse_qs

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from riparian.stream_worker.kafka import oauth
from support.commands import riparian, wait_until, write_lines
from support.kafka import Topics, assert_as_run_gives, events
from support.managed import PASSWORD, ManagedKafka, unsigned_token
from support.tiny import write_task

TOKEN_SECONDS = 5


@pytest.fixture(scope="module")
def managed(java, tmp_path_factory):
    with ManagedKafka(tmp_path_factory.mktemp("managed")) as kafka:
        yield kafka


@pytest.fixture
def topics(managed, tmp_path):
    with Topics(managed.brokers, tmp_path) as topics:
        yield topics


@pytest.fixture
def send(topics, tmp_path):
    """Sends five events with these flags, and returns what the command said. It is expected to fail."""
    path = write_lines(tmp_path / "events.jsonl", events(5))

    def send(*flags, password=PASSWORD, status=2):
        environment = os.environ | {"RIPARIAN_SASL_PASSWORD": password}
        return riparian("send", path, "--topic", topics.input, *flags, env=environment, status=status).stderr

    return send


@pytest.fixture
def password_file(tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    return ["--sasl-password-file", tmp_path / "password"]


@pytest.fixture
def as_bob(managed, password_file):
    login = ["--sasl", "PLAIN", "--sasl-user", "bob", *password_file]
    return ["--brokers", managed.sasl, "--tls-ca", managed.ca_file, *login]


def test_scram_and_plain_over_tls(managed, topics, send, password_file, task_file):
    trusting, user = ["--brokers", managed.sasl, "--tls-ca", managed.ca_file], ["--sasl-user", "ann"]
    scram = [*user, "--sasl", "SCRAM-SHA-512"]
    send(*trusting, *user, "--sasl", "plain", status=0)
    worker = topics.start_worker(task_file, *trusting, *scram, *password_file)
    assert len(topics.finish(worker, 5)) == 5
    assert PASSWORD not in worker.log.read_text()
    assert "refused the user ann: the name or the password is wrong" in send(*trusting, *scram, password="guess")
    assert "certificate is not trusted" in send("--brokers", managed.sasl, "--tls", *scram)
    assert "doesn't offer --sasl SCRAM-SHA-256" in send(*trusting, *user, "--sasl", "SCRAM-SHA-256")
    assert "--tls and --sasl" in send("--brokers", managed.sasl)


def test_a_client_certificate_says_who_we_are(managed, topics, send, tmp_path, task_file):
    trusting = ["--brokers", managed.mutual, "--tls-ca", managed.ca_file]

    def showing(authority, user):
        certificate = authority.issue_cert("client.test", common_name=user)
        certificate.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
        certificate.private_key_pem.write_to_path(tmp_path / "client.key")
        return [*trusting, "--tls-cert", tmp_path / "client.pem", "--tls-key", tmp_path / "client.key"]

    assert "--tls-cert" in send(*trusting)
    assert "--tls-cert" in send(*showing(trustme.CA(), "ann"))
    assert "may not describe the topic" in send(*showing(managed.authority, "bob"))
    as_ann = showing(managed.authority, "ann")
    send(*as_ann, status=0)
    assert len(topics.finish(topics.start_worker(task_file, *as_ann), 5)) == 5


def decide_until(topics, worker, is_done, on_each_turn=lambda: None):
    """Sends events until `is_done` holds, asserts that each is decided once, and returns their number."""
    count = 0

    def send_one():
        nonlocal count
        was_done = is_done()  # The last event is sent after that, and shows that the worker still decides.
        topics.produce({"value": json.dumps({"id": count, "state": "x"}).encode()})
        count += 1
        wait_until(lambda: on_each_turn() or worker.decided() == count)
        time.sleep(0.3)
        return was_done

    wait_until(send_one)
    assert [int(decision["id"]) for decision in topics.decisions(count=count)] == list(range(count))
    return count


def test_a_token_file_is_read_again_when_its_token_has_expired(managed, topics, send, tmp_path, task_file):
    def renew(seconds=TOKEN_SECONDS):
        (tmp_path / "next").write_text(unsigned_token("ann", seconds) + "\n")
        (tmp_path / "next").replace(tmp_path / "token")

    flags = ["--brokers", managed.oauth, "--sasl", "OAUTHBEARER", "--sasl-token-file", tmp_path / "token"]
    renew(seconds=-10)
    assert "refused the token" in send(*flags)
    topics.create(topics.input)
    renew()
    worker = topics.start_worker(task_file, *flags)
    wait_until(lambda: renew() or "ready" in worker.log.read_text())
    expired = time.monotonic() + TOKEN_SECONDS + 1  # Every token that the worker has used so far ends before this.
    count = decide_until(topics, worker, lambda: time.monotonic() > expired, renew)

    # The next token comes late.
    worker.wait_for("refused the token")
    renew(seconds=600)
    topics.produce({"value": b"late"})
    assert len(topics.finish(worker, count + 1)) == count + 1
    assert not any(words in worker.log.read_text() for words in ("was deleted", "to be created"))


class TokenEndpoint(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        is_right = is_known and form == {"grant_type": ["client_credentials"], "scope": ["kafka"]}
        self.send_response(200 if is_right else 401)
        self.end_headers()
        if is_right:
            self.server.tokens.append(unsigned_token("ann", TOKEN_SECONDS))
            self.wfile.write(json.dumps({"access_token": self.server.tokens[-1], "expires_in": TOKEN_SECONDS}).encode())


def test_tokens_from_an_endpoint_are_shared_and_renewed(managed, topics, send, password_file, task_file):
    with http.server.HTTPServer(("127.0.0.1", 0), TokenEndpoint) as endpoint:
        endpoint.tokens = []
        threading.Thread(target=endpoint.serve_forever, daemon=True).start()
        flags = ["--brokers", managed.oauth, "--sasl", "OAUTHBEARER", "--sasl-user", "ann", "--sasl-scope", "kafka"]
        flags += ["--sasl-token-url", f"http://127.0.0.1:{endpoint.server_port}/token", "--sasl-extensions", "pool=a"]
        assert "refused the client ann (401)" in send(*flags, password="guess")
        topics.create(topics.input)
        began = time.monotonic()
        worker = topics.start_worker(task_file, *flags, *password_file)
        decide_until(topics, worker, lambda: len(endpoint.tokens) >= 3)
        endpoint.shutdown()
    assert 3 <= len(endpoint.tokens) <= 1 + (time.monotonic() - began) / (TOKEN_SECONDS / 2)
    assert not any(secret in worker.log.read_text() for secret in (PASSWORD, *endpoint.tokens))


def test_a_valid_token_is_given_while_its_endpoint_hangs():
    async def scenario():
        asked = []
        second_request = asyncio.Event()

        async def answer_only_once(request):
            asked.append(request)
            if len(asked) > 1:
                second_request.set()
                await asyncio.Event().wait()
            return web.json_response({"access_token": "first", "expires_in": 600})

        async with RawTestServer(answer_only_once) as server:
            endpoint = oauth.TokenEndpoint(str(server.make_url("/")), "ann", lambda: PASSWORD, None)
            assert await asyncio.gather(*(endpoint.token() for _ in range(5))) == ["first"] * 5
            endpoint._token = endpoint._token._replace(refresh_at=0)
            assert await asyncio.gather(*(endpoint.token() for _ in range(5))) == ["first"] * 5
            await second_request.wait()
            assert len(asked) == 2
            endpoint._refreshing.cancel()

    asyncio.run(scenario())


def allow_the_documented_least(managed, topics):
    managed.allow("topic", topics.input, "Read")
    managed.allow("topic", f"{topics.output}*", "Write")
    managed.allow("topic", f"{topics.output}.riparian-tasks", "Read")
    managed.allow("topic", f"{topics.group}.{topics.input}.state", "Read", "Write")
    managed.allow("group", topics.group, "Read")
    managed.allow("transactional_id", f"{topics.group}/*", "Write")


def test_the_least_acls_do_for_a_compacted_output_with_small_messages(managed, topics, as_bob, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }")
    compacted = {"cleanup.policy": "compact"}
    topics.create(topics.output, **compacted | {"max.message.bytes": "20000"})
    topics.create(f"{topics.output}.dead-letters")
    topics.create(f"{topics.output}.riparian-tasks", **compacted)
    topics.create(f"{topics.group}.{topics.input}.state", **compacted)
    allow_the_documented_least(managed, topics)
    path = write_lines(tmp_path / "events.jsonl", [{"id": "keyless", "state": "x"}, *events(200)])
    topics.send(path, "--partitions", 1)

    worker = topics.start_worker(task, *as_bob)
    assert_as_run_gives(topics.finish(worker, 201), task, path)
    assert f"lacks DescribeConfigs on {topics.output}," in worker.log.read_text()
    assert len(topics.messages(f"{topics.output}.riparian-tasks")) == 1


def test_a_learnt_limit_gives_up_no_decision_that_fits(managed, topics, as_bob, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, 'output = { carry = ["note"] }')
    topics.create(topics.output, **{"max.message.bytes": "4000"})
    topics.create(f"{topics.output}.dead-letters")
    topics.create(f"{topics.output}.riparian-tasks", **{"cleanup.policy": "compact"})
    allow_the_documented_least(managed, topics)
    given = [{"state": "x", "note": "n" * size} for size in (5000, 2200, 2200, 4500, 2200)]
    topics.send(write_lines(tmp_path / "events.jsonl", given), "--partitions", 1)
    decisions = topics.finish(topics.start_worker(task, *as_bob), 5)
    assert [decision["status"] for decision in decisions] == ["error", "ok", "ok", "error", "ok"]


def test_a_worker_makes_its_topics_within_the_clusters_policy(managed, topics, as_bob, tmp_path, model):
    task = write_task(tmp_path / "task.toml", model, "window = { size = 2 }")
    allow_the_documented_least(managed, topics)
    for prefix in (topics.output, topics.group):
        managed.allow("topic", f"{prefix}*", "Create", "DescribeConfigs")
    topics.send(write_lines(tmp_path / "events.jsonl", events(5)))
    worker = topics.start_worker(task, *as_bob)
    assert len(topics.finish(worker, 5)) == 5
    refusals = [line["message"] for line in worker.lines() if line["level"] == "warning"]
    assert len(refusals) == 3  # the dead letters, the state and the tasks
    assert all("refused the usual settings" in line and str(8 << 20) in line for line in refusals)


@pytest.mark.parametrize(
    ("lacking", "message"),
    [("input", "may not describe the topic in-"), ("group", "group-"), ("transactional_id", "transactional id")],
)
def test_a_missing_acl_ends_the_worker_and_is_named(managed, topics, as_bob, task_file, lacking, message):
    topics.create(topics.input)
    topics.produce({"value": b"x"})
    managed.allow("topic", f"{topics.output}*", "Create", "DescribeConfigs", "Read", "Write")
    rights = {
        "input": ("topic", topics.input, "Read"),
        "group": ("group", topics.group, "Read"),
        "transactional_id": ("transactional_id", f"{topics.group}/*", "Write"),
    }
    for name in rights.keys() - {lacking}:
        managed.allow(*rights[name])
    worker = topics.start_worker(task_file, *as_bob)
    assert worker.wait(90) != 0
    last_line = worker.log.read_text().splitlines()[-1]
    assert message in last_line
    assert "ACLs" in last_line
