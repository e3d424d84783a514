"""`/v1/systemone`, through the real client and through plain HTTP."""

import base64
import gzip
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import tomlkit
import typesafe_sdk as sdk

from riparian import Judge, Task
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.scoring.kinds import load_prompt
from riparian.schemas.systemone import Call
from riparian.stream_worker.http.bodies import zstd
from riparian.stream_worker.http.evidence import evidence
from support.commands import ROOT, json_lines, riparian, write_lines
from support.pictures import frame_event, image_bytes, scene
from support.server import KEY, Server, call
from support.sweeps import sampled
from support.tiny import make_task, save_task

ASKED = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "money", "cards": None}},
    "spam": {"type": "noul", "instructions": "Spam?", "criteria": {"true": "an advert"}},
    "size": {"type": "score", "instructions": "How large?", "criteria": ["small", "large"]},
}
IMAGE = frame_event(0)["image"]


def judged(model, questions, *events):
    decisions = Judge(make_task(model, questions=questions, prior="content-free")).decide(events)
    return [msgspec.to_builtins(decision.answers) for decision in decisions]


def client(server, key=KEY):
    return sdk.TypeSafeClient(api_key=key, base_url=server.url, retry=sdk.RetryPolicy(max_retries=0), timeout=60)


def test_the_real_client_gets_every_kind_of_answer(server, vision_model):
    questions = {
        "team": sdk.Choice(instructions="Which team?", criteria={"billing": "money", "cards": None}),
        "spam": sdk.Noul(instructions="Spam?", criteria={"true": "an advert"}),
        "size": sdk.Score(instructions="How large?", criteria=["small", "large"]),
    }
    long, picture = "Message" * 200, image_bytes(scene(0))
    states = ["My card", {"amount": 5}, long, sdk.Image(picture)]
    with client(server) as real:
        replies = [real.system_one(state, questions) for state in states]
        assert [model.name for model in real.models.list().models] == ["tiny"]
        bare = real.system_one("x", {"q": sdk.Score(criteria=[{"low": 1}, "high"])})
    for reply, expected in zip(
        replies, judged(vision_model, ASKED, "My card", {"amount": 5}, long, picture), strict=True
    ):
        assert reply.choices["team"].probabilities == expected["team"]["probabilities"]
        assert reply.nouls["spam"].noul == expected["spam"]["noul"]
        assert reply.scores["size"].score == expected["size"]["score"]
        assert reply.usage.input_tokens > reply.usage.output_tokens == 0
    assert replies[2].raw_http_response.request.headers["Content-Encoding"] == "zstd"
    assert replies[3].raw_http_response.request.headers["Content-Type"].startswith("multipart/")
    assert bare.scores["q"].legend == {0: {"low": 1}, 1: "high"}


def test_the_real_client_raises_its_own_errors(server):
    with client(server, "a-wrong-key") as real, pytest.raises(sdk.TypeSafeAuthenticationError) as caught:
        real.models.list()
    assert len(caught.value.request_id) == 32
    with client(server) as real:
        with pytest.raises(
            sdk.TypeSafeUnprocessableEntityError, match=r"questions\.where\.type: a box must be generated"
        ):
            real.system_one("x", {"where": sdk.Box(instructions="The car")})
        with pytest.raises(sdk.TypeSafeUnprocessableEntityError, match="not in a question"):
            real.system_one("x", {"q": sdk.Noul(instructions=["Like", sdk.Image(image_bytes(scene(0)))])})
        with pytest.raises(sdk.TypeSafeAPIError, match=r"413 .* once it is decompressed"):
            real.system_one("x" * 2**21, ASKED)


@pytest.mark.slow
def test_64_clients_get_the_bytes_of_run_among_other_questions_and_bad_calls(
    server, served_task, vision_model, tmp_path
):
    events = [frame_event(n, state="beside") if n % 16 == 0 else {"state": f"the card {n * 7919}"} for n in range(192)]
    expected = json_lines(
        riparian("run", served_task, write_lines(tmp_path / "in.jsonl", events), "--device", "cpu").stdout
    )
    others = judged(vision_model, ASKED, *events)

    def one_client(number):
        for index in range(number, len(events), 64):
            body = {"state": events[index]["state"], "images": [events[index]["image"]] if index % 16 == 0 else None}
            status, reply, _ = call(server.url, body, ("/v1/systemone", "/v1/decide")[index % 2], KEY)
            assert status == 200, reply
            assert json.dumps(reply["answers"]) == json.dumps(expected[index]["answers"])
            assert reply["fingerprint"] == expected[index]["fingerprint"]
            assert call(server.url, body | {"questions": ASKED}, key=KEY)[1]["answers"] == others[index]
            assert call(server.url, {"state": "x" * 5000}, key=KEY)[0] == 422

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(one_client, range(64)))
    metrics = server.metrics()
    assert metrics["riparian_batch_events_sum"] > metrics["riparian_batch_events_count"]
    assert not any("team" in name for name in metrics)
    assert "the card" not in server.log.read_text()


UUID = "3f2b8c1e-9d4a-4e6b-8a57-0c1d2e3f4a5b"
ASSET = {"assets": {UUID: {"data_base64": IMAGE}}}


def asking(**question):
    return {"state": "x", "questions": {"q.1": question}}


@pytest.mark.parametrize(
    ("body", "status", "place", "kind"),
    [
        (b"{", 422, [], "invalid_json"),
        (b'{"state": "\xff"}', 422, [], "invalid_json"),
        (b"[" * 100_000, 422, [], "too_deep"),
        ([], 422, [], "invalid_field"),
        ({}, 422, ["state"], "missing"),
        ({"state": " "}, 422, ["state"], "empty"),
        ({"state": 5}, 422, ["state"], "invalid_field"),
        ({"state": "x" * 5000}, 422, ["state"], "overflow"),
        ({"state": "x", "questions": {}}, 422, ["questions"], "invalid_field"),
        (asking(type="choice"), 422, ["questions", "q.1", "criteria"], "missing"),
        (asking(type="noul", instruction="Spam?"), 422, ["questions", "q.1", "instruction"], "unknown_field"),
        (asking(type="noul", criteria={"yes": "a"}), 422, ["questions", "q.1", "criteria", "yes"], "unknown_field"),
        (asking(type="rank"), 422, ["questions", "q.1", "type"], "invalid_field"),
        (asking(type="score", criteria=["a", 5]), 422, ["questions", "q.1", "criteria", 1], "invalid_field"),
        (asking(type="score", criteria=["a", "a"]), 422, ["questions", "q.1", "criteria"], "invalid_field"),
        (asking(type="choice", criteria=["a" * 501]), 422, ["questions", "q.1", "criteria"], "invalid_field"),
        (asking(type="noul", instructions="x" * 2000), 422, ["questions"], "unanswerable"),
        (asking(type="noul", instructions="x" * 200_000), 413, ["questions"], "too_large"),
        ({"images": [IMAGE, "/etc/hostname"]}, 422, ["images", 1], "invalid_image"),
        ({"images": [IMAGE[:200]]}, 422, ["images", 0], "invalid_image"),
        ({"state": "a <image> b", "images": [IMAGE, IMAGE]}, 422, ["state"], "invalid_field"),
        ({"state": "a @" * 9, "assets": {"@": {"data_base64": IMAGE}}}, 422, ["state"], "invalid_field"),
        ({"state": "x", "assets": {"@": {"part": "none"}}}, 422, ["assets", "@", "part"], "missing"),
        (asking(type="noul", instructions=f"Like {UUID}?") | ASSET, 422, ["assets", UUID], "unsupported"),
        (asking(type="noul", criteria={"true": {"like": [UUID]}}) | ASSET, 422, ["assets", UUID], "unsupported"),
        (asking(type="choice", criteria={UUID: None, "b": None}) | ASSET, 422, ["assets", UUID], "unsupported"),
        (asking(type="score", criteria=["a", UUID]) | ASSET, 422, ["assets", UUID], "unsupported"),
        (asking(type="noul", instructions="Like <image>?") | {"images": [IMAGE]}, 422, ["images", 0], "unsupported"),
        (b" " * (2**20 + 1), 413, [], "too_large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_call_is_told_its_place(server, body, status, place, kind):
    got, reply, _ = call(server.url, body, key=KEY)
    assert (got, reply["detail"][0]["loc"], reply["detail"][0]["type"]) == (status, ["body", *place], kind)


def test_a_mark_that_is_a_word_of_the_protocol_is_not_taken_to_be_in_a_question(server):
    body = asking(type="noul", instructions="A car?") | {"assets": {"type": {"data_base64": IMAGE}}}
    assert call(server.url, body, key=KEY)[0] == 200


def test_a_refusal_says_what_would_be_right(server):
    def message(body):
        return call(server.url, body, key=KEY)[1]["detail"][0]["msg"]

    assert message(asking(type="rank")) == "the type must be choice, noul or score"
    assert message({"state": "a <image>" * 20, "images": [IMAGE]}) == "the state has 20 <image> marks for 1 images"


def test_bodies_are_decompressed_within_the_limit(server):
    plain = b'{"state": "hello"}'
    expected = call(server.url, plain, key=KEY)[1]
    for encoding, compress in [("zstd", zstd.compress), ("gzip", gzip.compress)]:

        def send(body, encoding=encoding):
            return call(server.url, body, key=KEY, Content_Encoding=encoding)

        assert send(compress(plain[:5]) + compress(plain[5:]))[1] == expected
        assert send(compress(b" " * 2**26))[0] == 413
        assert send(compress(plain)[:-3])[0] == send(plain)[0] == 422
    assert call(server.url, plain, key=KEY, Content_Encoding="br")[0] == 415
    assert call(server.url, iter([b" " * 2**19] * 3), key=KEY)[0] == 413  # in chunks, with no length
    assert call(server.url, plain, key=KEY, Content_Type="multipart/form-data; boundary=x")[0] == 422


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ({"state": "<image> a", "images": [IMAGE]}, '#Message: "a"\n'),
        ({"state": "a <image> b <image>", "images": [IMAGE, IMAGE]}, 'Message: "a # b #"\n'),
        ({"state": {"car": '"1"'}, "assets": {'"1"': {"data_base64": IMAGE}}}, 'Message: {"car": "#"}\n'),
        (
            {"state": "a", "images": [IMAGE, f"data:image/png;base64,{IMAGE}"]},
            'Image 1: #\nImage 2: #\n\nMessage: "a"\n',
        ),
        ({"state": "a <image>"}, 'Message: "a <image>"\n'),
    ],
)
def test_images_go_at_their_marks(vision_model, body, shown):
    task = make_task(vision_model)
    prompt = load_prompt(task, Checkpoint(task.model))
    segment, _ = evidence(prompt, msgspec.convert(body, Call), {}, masked=lambda state: state)
    assert segment.text.replace(prompt.frames.segment(scene(0)).text, "#") == shown
    assert sum(token < 0 for token in segment.tokens) == 9 * shown.count("#")


def test_a_state_is_masked_around_the_marks_of_its_images(vision_model):
    task = make_task(vision_model)
    prompt = load_prompt(task, Checkpoint(task.model))
    body = {"state": "door 7 <image:12> at 9", "assets": {"<image:12>": {"data_base64": IMAGE}}}
    segment, _ = evidence(prompt, msgspec.convert(body, Call), {}, masked=lambda state: re.sub(r"\d+", "#", state))
    assert segment.text.replace(prompt.frames.segment(scene(0)).text, "@") == 'Message: "door # @ at #"\n'


def test_a_later_image_is_not_answered_from_memory_of_another(server):
    other = base64.b64encode(image_bytes(scene(1))).decode()
    first, second = (call(server.url, {"images": [IMAGE, last]}, key=KEY)[1]["answers"] for last in (IMAGE, other))
    assert first != second


@pytest.mark.parametrize(
    ("removed_questions", "expected_status", "expected_text"),
    [([], 200, '"billing"'), (["line", "recent"], 422, "answers only its own questions")],
    ids=["unfitted questions run every layer", "the fitted question alone runs the first layers"],
)
@pytest.mark.slow
def test_a_fitted_task_keeps_its_heads_for_its_own_questions(
    tmp_path, removed_questions, expected_status, expected_text
):
    shutil.copy(ROOT / "examples" / "logs.safetensors", tmp_path)
    table = tomlkit.parse((ROOT / "examples" / "logs.toml").read_text())
    for name in removed_questions:
        del table["questions"][name]
    (tmp_path / "logs.toml").write_text(tomlkit.dumps(table))
    judge = Judge(Task.load(tmp_path / "logs.toml"))
    expected = msgspec.to_builtins(judge.decide(["disk full"])[0].answers)
    with Server(tmp_path / "logs.toml") as server:
        own = call(server.url, path="/v1/models")[1]["models"][0]["questions"]
        assert call(server.url, {"state": "disk full", "questions": own})[1]["answers"] == expected
        status, reply, _ = call(server.url, {"state": "disk full", "questions": ASKED})
    assert status == expected_status
    assert expected_text in json.dumps(reply)


@pytest.mark.slow
def test_reordered_options_never_get_each_others_probabilities(tmp_path, model):
    own = {
        "risk": {"type": "choice", "instructions": "Risk?", "criteria": {"fraud": "theft", "fine": "usual"}},
        "team": ASKED["team"] | {"criteria": {"billing": "money", "cards": "plastic"}},
    }
    turned = {name: one | {"criteria": dict(reversed(one["criteria"].items()))} for name, one in own.items()}
    labelled = [{"state": f"{word} {n}", "labels": {"risk": word}} for n in range(12) for word in ("fraud", "fine")]
    task = save_task(tmp_path / "task.toml", make_task(model, questions=own))
    riparian("fit", task, write_lines(tmp_path / "in.jsonl", labelled), "-o", task, "--force")
    fitted = Judge(Task.load(task)).decide(["fraud 3"])[0].answers["risk"].probabilities
    unfitted = Judge(make_task(model, questions=turned)).decide(["fraud 3"])[0].answers["team"].probabilities
    assert fitted["fraud"] > 0.7
    with Server(task) as server:
        for questions in (turned, turned | {"spam": ASKED["spam"]}):
            answers = call(server.url, {"state": "fraud 3", "questions": questions})[1]["answers"]
            assert answers["risk"]["probabilities"] == fitted
            assert list(answers["risk"]["probabilities"]) == ["fine", "fraud"]
            assert answers["team"]["probabilities"] == unfitted


def test_a_call_is_warned_of_options_that_split_a_probability(server):
    reply = call(server.url, asking(type="choice", criteria=["Spam", "spam"]), key=KEY)[1]
    assert ['"Spam" and "spam" differ only by case' in warning for warning in reply["warnings"]] == [True]


def test_a_body_may_be_as_lax_as_a_record(server):
    strict = call(server.url, {"state": {"a": None, "b": "\ufffd"}}, key=KEY)[1]
    assert call(server.url, b'\xef\xbb\xbf{"state": {"a": NaN, "b": "\\ud83d"}}', key=KEY)[1] == strict


@pytest.mark.slow
def test_schemathesis_finds_no_fault(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", checks]
    options = ["--header", f"Authorization: Bearer {KEY}", "--max-examples", sampled("50", "150"), "--seed", "0"]
    options += ["--exclude-path", "/v1/decide", "--suppress-health-check", "all"]
    before = len(server.calls())
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = [one["status"] for one in server.calls()[before:] if one["route"] == "/v1/systemone"]
    assert min(statuses.count(200), statuses.count(422)) > 10
