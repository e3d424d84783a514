"""The page at `/`, in headless Chromium."""

import io
import json
import random
import tomllib
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from support.browser import PHONE, faint_texts, opened, width
from support.commands import json_lines, riparian, write_lines
from support.page import decide, download, field, log_in, probabilities, question_names
from support.pictures import frame_event
from support.server import KEY, PLAIN_KEY, Server, call
from support.tiny import make_task, save_task

MARKUP = '<img src=x onerror="document.title=1"><b>'
NAMES = ["intent", "upset", "urgency"]


@pytest.fixture
def page(browser, server):
    with opened(browser, server.url) as page:
        log_in(page)
        yield page


def image_file(name, size, form):
    pixels = random.Random(0).randbytes(3 * size[0] * size[1])
    Image.frombytes("RGB", size, pixels).save(file := io.BytesIO(), form)
    return {"name": name, "mimeType": f"image/{form.lower()}", "buffer": file.getvalue()}


def test_it_shows_the_answers_of_a_call_and_everyones_decisions(server, page):
    decide(page)
    expect(page.locator("#answers h3 span")).to_have_text(NAMES)
    expect(page.locator(".seen")).to_contain_text("My card is lost")
    answers = call(server.url, {"state": "My card is lost"}, key=KEY)[1]["answers"]
    expected = [*answers["intent"]["probabilities"].values(), answers["upset"]["noul"]]
    assert probabilities(page)[:3] == pytest.approx(expected)
    expect(page.locator("#decisions tr")).to_have_count(2)  # its own, and the other client's
    stream = """([key, note]) => {
        const protocols = ["riparian", `bearer.${btoa(key).replaceAll("=", "")}`];
        const socket = new WebSocket(`ws://${location.host}/v1/stream`, protocols);
        socket.onopen = () => socket.send(JSON.stringify({state: "x", note}));
    }"""
    page.evaluate(stream, [KEY, "<b>carried"])
    expect(page.locator("#decisions tr").first).to_contain_text('note: "<b>carried"any fired')


def test_it_asks_about_a_dropped_image_and_shows_text_as_text(server, page):
    image = frame_event(0)["image"]
    dropped = """text => {
        const data = new DataTransfer(), bytes = Uint8Array.from(atob(text), c => c.charCodeAt(0));
        data.items.add(new File([bytes], "frame.png", {type: "image/png"}));
        return data;
    }"""
    page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(dropped, image)})
    expect(page.locator("#picture")).to_be_visible()
    for _ in range(2):
        field(page, 2, "Remove this question").click()
    field(page, 1, "Name").fill(MARKUP)
    field(page, 1, "Option").first.fill(MARKUP)
    field(page, 1, "Name").press("Control+Enter")
    expect(page.locator("#answers h3 span")).to_have_text([MARKUP])
    expect(page.locator("#decisions tr").first).to_contain_text(MARKUP)
    questions = {MARKUP: {"type": "choice", "instructions": "What?", "criteria": [MARKUP, "pin"]}}
    answer = call(server.url, {"images": [image], "questions": questions}, key=KEY)[1]["answers"][MARKUP]
    assert probabilities(page) == pytest.approx([*answer["probabilities"].values()])
    assert (page.title(), page.locator("b, #result img, #live img").count()) == ("Riparian", 0)


def test_it_follows_a_reload_and_a_restart_with_another_task(browser, task_file):
    original = task_file.read_text()
    with Server(task_file) as server, opened(browser, server.url) as page:
        expect(page.locator("#task")).to_have_value("tiny")
        decide(page)
        task_file.write_text("version = 2\n" + original.replace("questions.upset", "questions.angry"))
        expect(page.locator("#change")).to_contain_text("It is now “tiny”, version 2.")
        assert question_names(page) == ["intent", "angry", "urgency"]
        expect(page.locator("#outdated")).to_be_visible()

        field(page, 1, "Name").fill("mine")
        server.stop()
        expect(page.locator("#status")).to_contain_text("The server can't be reached.")
        page.click("#decide")
        expect(page.locator("#problem")).to_contain_text("The server can't be reached. Check that it is running.")

        task_file.write_text(original.replace('name = "tiny"', 'name = "other"'))
        with Server(task_file, "--port", urlsplit(server.url).port):
            expect(page.locator("#task")).to_have_value("other")
            expect(page.locator("#status")).to_be_hidden()
            expect(page.locator("#problem")).to_be_hidden()
            assert question_names(page) == NAMES
            decide(page)
            expect(page.locator("#answers h3 span")).to_have_text(NAMES)
            expect(page.locator("#latency")).to_contain_text("other")


def test_edits_outlast_a_reload_going_back_and_entering_a_key(server, page):
    page.fill("#state", "My card")
    field(page, 2, "Question").fill("Is it\nangry?")
    page.reload()
    log_in(page)
    page.goto(server.url + "/openapi.json")
    page.go_back()
    log_in(page)
    expect(field(page, 2, "Question")).to_have_value("Is it\nangry?")
    expect(page.locator("#state")).to_have_value("My card")


def test_a_mistake_in_a_question_is_named_at_its_place(page):
    def expect_mistake(message, place):
        page.click("#decide")
        expect(page.locator("#questions .problem")).to_contain_text(message)
        expect(place).to_be_focused()

    page.fill("#state", "card")
    expect(field(page, 2, "Type").locator(":checked")).to_have_text("Yes or no (noul)")
    page.click("#add")
    expect_mistake("Question 4 has no name.", field(page, 4, "Name"))
    field(page, 4, "Name").fill("upset")
    expect_mistake("Questions 2 and 4 are both named “upset”.", field(page, 4, "Name"))
    field(page, 4, "Name").fill("team")
    for option in field(page, 4, "Option").all():
        option.fill("cards")
    expect_mistake("the option “cards” is there twice", field(page, 4, "Option").last)
    field(page, 4, "Option").last.fill("x" * 501)  # Only the server knows this limit.
    expect_mistake("In “team”: An option's name, or a level, is longer than 500", field(page, 4, "Name"))


def test_the_downloaded_task_gives_the_answers_of_the_page(page, tmp_path):
    page.click("#add")
    field(page, 4, "Name").fill("2")
    field(page, 4, "Question").fill('How many "stars"?\n\\')
    for option, name in zip(field(page, 4, "Option").all(), ["10", "1"], strict=True):
        option.fill(name)
    field(page, 4, "Description").first.fill("the best")
    field(page, 2, "What yes means").fill("angry")
    decide(page)
    expect(page.locator("#answers h3 span")).to_have_text([*NAMES, "2"])
    path = download(page, tmp_path)
    assert path.name == "tiny.toml"
    assert tomllib.loads(path.read_text()).keys() == {
        "name",
        "version",
        "prior",
        "model",
        "questions",
        "triggers",
        "output",
    }
    (decision,) = json_lines(riparian("run", path, "-", input="My card is lost").stdout)
    assert list(decision["answers"]["2"]["probabilities"]) == ["10", "1"]
    assert probabilities(page)[-2:] == pytest.approx([*decision["answers"]["2"]["probabilities"].values()])
    assert probabilities(page)[2] == pytest.approx(decision["answers"]["upset"]["noul"])


def test_old_answers_are_dimmed_while_the_input_differs(page):
    decide(page, "card")
    answers = page.locator("#answers")
    fresh = answers.evaluate("answers => getComputedStyle(answers).color")
    for changed, old in ((page.locator("#state"), "card"), (field(page, 1, "Question"), "What?")):
        changed.fill("another")
        expect(page.locator("#outdated")).to_be_visible()
        expect(answers).not_to_have_css("color", fresh)
        changed.fill(old)
        expect(page.locator("#outdated")).to_be_hidden()
        expect(answers).to_have_css("color", fresh)


def test_editing_a_fitted_question_says_that_it_loses_its_fit(browser, task_file):
    events = [{"state": f"my {word} {n}", "labels": {"intent": word}} for word in ("card", "pin") for n in range(5)]
    riparian("fit", task_file, write_lines(task_file.with_name("in.jsonl"), events), "-o", task_file, "--force")
    with Server(task_file) as server, opened(browser, server.url) as page:
        field(page, 2, "Question").fill("Angry?")
        expect(page.locator("#unfitted")).to_be_hidden()
        field(page, 1, "Question").fill("Which?")
        expect(page.locator("#unfitted")).to_contain_text("No longer fitted: “intent”.")
        page.click("#reset-questions")
        expect(page.locator("#unfitted")).to_be_hidden()
        field(page, 1, "Name").fill("renamed")
        expect(page.locator("#unfitted")).to_be_visible()


def test_a_plain_key_can_decide_and_is_told_what_it_lacks(browser, server):
    with opened(browser, server.url) as page:
        log_in(page, PLAIN_KEY, sees="Seeing others' needs the role admin")
        expect(page.locator("#download")).to_be_hidden()
        expect(page.locator("#download-hint")).to_be_visible()
        call(server.url, {"state": "another's"}, key=KEY)
        decide(page)
        expect(page.locator("#answers h3 span")).to_have_text(NAMES)
        expect(page.locator("#decisions tr")).to_have_count(1)


def test_it_follows_the_roles_of_its_key(browser, task_file):
    (keys := task_file.with_name("keys")).write_text(f"ops {KEY} admin")
    with Server(task_file, "--keys-file", keys) as server, opened(browser, server.url) as page:
        log_in(page)
        expect(page.locator("#download")).to_be_visible()
        keys.write_text(f"ops {KEY} tasks=another")
        expect(page.locator("#status")).to_contain_text("This key may use no task")
        expect(page.locator("#ask")).to_be_hidden()
        keys.write_text(f"ops {KEY} tasks=tiny")
        decide(page)
        expect(page.locator("#answers h3 span")).to_have_text(NAMES)
        expect(page.locator("#download")).to_be_hidden()


def test_an_encoder_asks_for_the_descriptions_of_yes_and_no(browser, encoder, tmp_path):
    questions = {"intent": {"type": "choice", "instructions": "What?", "criteria": ["card", "pin"]}}
    task = save_task(tmp_path / "task.toml", make_task(encoder, questions=questions))
    with Server(task) as server, opened(browser, server.url) as page:
        expect(page.locator("#encoder-hint")).to_be_visible()
        field(page, 1, "Type").select_option("noul")
        decide(page)
        expect(page.locator("#questions .problem")).to_contain_text("needs a description of both yes and no")
        expect(field(page, 1, "What yes means")).to_be_focused()


def test_only_a_clear_lead_is_bold(page):
    answers = {"sure": {"type": "noul", "noul": 0.1}, "tied": {"type": "noul", "noul": 0.52, "escalated": True}}
    stages = {"sure": "the student", "tied": "the second model"}
    event = {"decision": {"answers": answers, "usage": {"input_tokens": 1}}, "seen": [], "stages": stages}
    reply = {"events": [event], "losses": [], "warnings": []}
    page.route("**/v1/try", lambda route: route.fulfill(body=json.dumps(reply)))
    decide(page)
    weights = page.locator(".option").evaluate_all("rows => rows.map(row => getComputedStyle(row).fontWeight)")
    assert weights == ["400", "600", "400", "400"]
    expect(page.locator("#answers h3").last).to_contain_text(
        "yes, but a near tie with no · answered by the second model"
    )


def test_a_missing_wrong_or_revoked_key_and_a_spent_rate_each_have_a_way_on(browser, task_file):
    keys = task_file.with_name("keys")
    keys.write_text(KEY)
    with Server(task_file, "--keys-file", keys, "--rate", 0.5) as server, opened(browser, server.url) as page:
        status = page.locator("#status")
        expect(status).to_contain_text("needs an API key")
        for key, message in (("ключ", "only ASCII"), ("wrong", "not valid")):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(status).to_contain_text(message)

        page.fill("#key", KEY)
        assert call(server.url, path="/v1/models", key=KEY)[0] == 200
        page.press("#key", "Enter")
        expect(status).to_contain_text("This key may make 0.5 calls a second. This page tries again in")
        expect(page.locator("#editor")).to_be_visible()
        expect(status).to_be_hidden()

        field(page, 1, "Name").fill("mine")
        keys.write_text(KEY + "-new")
        expect(status).to_contain_text("has been revoked")
        page.keyboard.type("d")
        expect(page.locator("#key")).to_have_value(KEY)
        log_in(page, KEY + "-new", sees="own decisions")
        assert question_names(page)[0] == "mined"


@pytest.mark.parametrize(
    ("name", "size", "form", "message"),
    [
        ("a.gif", (40, 30), "GIF", "a.gif is not a JPEG, PNG or WebP file"),
        ("a.png", (900, 700), "PNG", "a.png has 1.8 MB, and the server takes images of up to 0.7 MB"),
    ],
)
def test_an_image_that_the_server_would_refuse_can_be_converted(page, name, size, form, message):
    page.set_input_files("#file", {"name": "notes.png", "mimeType": "image/png", "buffer": b"no image"})
    expect(page.locator("#image-problem")).to_contain_text("notes.png can't be opened as an image")
    page.set_input_files("#file", image_file(name, size, form))
    expect(page.locator("#image-problem")).to_contain_text(message)
    page.get_by_role("button", name="Use it as a smaller JPEG").click()
    decide(page, "")
    expect(page.locator("#answers h3 span")).to_have_text(NAMES)


def test_the_keyboard_keeps_its_place_after_deciding(page):
    page.fill("#state", "card")
    page.press("#decide", "Enter")
    expect(page.locator("#answers h3")).to_have_count(3)
    expect(page.locator("#decide")).to_be_focused()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_shows_the_answers_and_all_text_has_contrast(browser, server, scheme):
    with opened(browser, server.url, PHONE, color_scheme=scheme) as page:
        log_in(page)
        page.fill("#state", "card")
        page.locator("#editor .decide").click()
        expect(page.locator("#answers h3").first).to_be_in_viewport()
        expect(page.locator("#decisions tr")).to_have_count(1)
        assert width(page) == PHONE["width"]
        assert faint_texts(page) == []
        page.fill("#state", "{")
        page.set_input_files("#file", image_file("a.gif", (4, 4), "GIF"))
        expect(page.locator("#image-problem")).to_be_visible()
        assert faint_texts(page) == []
