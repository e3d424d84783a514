"""The page reads what is pasted as `riparian run` does, and its download answers as it did."""

import shutil
import signal
import tomllib
from urllib.parse import urlsplit

import msgspec
import pytest
from playwright.sync_api import expect

from riparian import Judge, Task
from riparian.schemas.decision import Decision
from support.browser import PHONE, opened
from support.commands import ROOT, riparian
from support.fits import with_made_up_fit
from support.page import decide, download, field, log_in, probabilities, probabilities_in, question_names
from support.server import KEY, Server, call
from support.tiny import DESCRIBED, make_task, save_task

EXAMPLES = {
    "support.toml": "support.jsonl",
    "payments.toml": "payments.csv",
    "logs.toml": "logs.log",
    "fraud/fraud.toml": "fraud/january.csv",
    "incidents/incidents.toml": "incidents/containers.jsonl",
    "shippers/fluent-bit.toml": "shippers/fluent-bit.jsonl",
    "shippers/java.toml": "shippers/java.log",
    "shippers/otlp.toml": "shippers/otlp.jsonl",
    "shippers/syslog.toml": "shippers/syslog.log",
    "tutorial/tickets.toml": "tutorial/test.csv",
}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("shipped") / "examples")


def run(task, text):
    done = riparian("run", task, "-", input=text)
    return [msgspec.json.decode(line, type=Decision) for line in done.stdout.splitlines()]


def first_records(path):
    """Returns a file's first ten records, each as one paste. A table's header goes with its first row."""
    pastes = []
    for line in path.read_text().splitlines():
        if (path.suffix == ".csv" and len(pastes) == 1 and "\n" not in pastes[0]) or (
            path.name == "java.log" and not line[:4].isdigit()
        ):
            pastes[-1] += "\n" + line
        else:
            pastes.append(line)
    return pastes[:10]


def test_every_text_example_is_tried():
    shipped = {str(path.relative_to(ROOT / "examples")) for path in (ROOT / "examples").rglob("*.toml")}
    assert shipped - {"traffic.toml", "camera/gate.toml"} == EXAMPLES.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_page_equals_run_on_the_first_records_and_its_sample_fits(browser, examples, name):
    pastes = first_records(examples / EXAMPLES[name])
    decisions = run(examples / name, "\n".join(pastes))
    with Server(examples / name) as server, opened(browser, server.url) as page:
        expect(page.locator("#editor")).to_be_visible()
        shown, triggers = [], []
        for paste in pastes:
            decide(page, paste)
            shown += probabilities(page)
            triggers += page.locator(".trigger").all_inner_texts()
        assert shown == [value for decision in decisions for value in probabilities_in(decision)] != []
        assert len(triggers) == sum(len(decision.triggers or {}) for decision in decisions)

        page.click("#sample")
        decide(page, page.input_value("#state"))
        expect(page.locator("#answers h3").first).to_be_visible()
        expect(page.locator("#result .problem:visible")).to_have_count(0)


def test_an_off_topic_message_and_a_download_of_the_support_example(browser, examples, tmp_path):
    with Server(examples / "support.toml") as server, opened(browser, server.url) as page:
        expect(page.locator("#editor")).to_be_visible()
        decide(page, "What is the weather in Paris?")
        expect(page.locator(".option.sure")).to_contain_text("(none)")
        expect(page.locator("#answers h3")).to_contain_text("no option fits · answered by the first model")

        texts = ["I forgot my four digits", "my card", "I'd like my 20 euros returned."]
        before = [decision.answers["intent"] for decision in run(examples / "support.toml", "\n".join(texts))]
        assert any(answer.escalated for answer in before)
        page.click("#add")
        field(page, 2, "Name").fill("topic")
        for option, name in zip(field(page, 2, "Option").all(), ["a bank card", "money"], strict=True):
            option.fill(name)
        shown = []
        for text in texts:
            decide(page, text)
            shown.append(probabilities(page))
        expect(page.locator("#unfitted")).to_have_text(
            "The second model isn't asked “topic”, since it was fitted to other questions."
        )
        decisions = run(download(page, tmp_path), "\n".join(texts))
    assert [probabilities_in(decision) for decision in decisions] == shown
    assert [decision.answers["intent"] for decision in decisions] == before


def test_a_download_keeps_all_that_was_not_edited(browser, encoder, tmp_path):
    keys = {
        "input": {"state": "text", "key": "user", "mask": "log"},
        "window": {"size": 2},
        "facts": {"amount": {"op": "value", "field": "amount"}},
        "triggers": {
            "angry": {"question": "upset", "above": 0.1},
            "pin": {"question": "intent", "option": "pin", "above": 0.1},
        },
        "output": {"carry": ["user"]},
    }
    task = with_made_up_fit(make_task(encoder, questions=DESCRIBED, **keys), tmp_path / "fit", DESCRIBED, ["urgency"])
    records = ['{"text": "my card 7", "user": "a", "amount": 500}', '{"text": "the pin", "user": "a", "amount": 5}']
    with Server(save_task(tmp_path / "served.toml", task)) as server, opened(browser, server.url) as page:
        field(page, 1, "Option").last.fill("code")
        field(page, 2, "Question").fill("In other words? ")
        expect(page.locator("#unfitted")).to_contain_text("No longer fitted: “intent”. ")
        expect(page.locator("#unfitted")).to_contain_text("their question or option is gone: pin.")
        for record in records:
            decide(page, record)
        expect(page.locator(".seen li")).to_have_text(["my card #", "the pin"])
        expect(page.locator(".facts")).to_have_text("amount: 5")
        expect(page.locator("#answers h3").last).to_contain_text("answered by trees on the facts")
        shown, path = probabilities(page), download(page, tmp_path)
    assert probabilities_in(run(path, "\n".join(records))[-1]) == shown
    saved = Task.load(path)
    assert (saved.input, saved.window, saved.facts, saved.output) == (task.input, task.window, task.facts, task.output)
    assert (list(saved.triggers), saved.questions["upset"].scope) == (["angry"], task.questions["upset"].scope)
    assert Judge(saved)._loaded_task.fitted.questions == {"upset", "urgency"}


def test_the_stream_is_the_pages_own_and_can_begin_again(browser, encoder, tmp_path):
    task = make_task(
        encoder, questions=DESCRIBED, facts={"all": {"op": "count"}}, input={"state": "text", "key": "user"}
    )
    with Server(save_task(tmp_path / "task.toml", task)) as server, opened(browser, server.url) as page:
        expect(page.locator("#editor")).to_be_visible()
        decide(page, "a,my card")
        expect(page.locator("#problem")).to_contain_text("a table's row below its header row")
        decide(page, "user,text")
        expect(page.locator("#answers")).to_contain_text("Now paste its rows")
        for count in (1, 2):
            decide(page, "a,my card")
            expect(page.locator(".facts")).to_have_text(f"all: {count}")
        field(page, 1, "Name").fill("topic")
        decide(page, "a,my card")  # It is judged again with the new question, and not added.
        expect(page.locator("#stream")).to_contain_text("has 2 events")
        assert call(server.url, {"user": "a", "text": "x"}, "/v1/events")[1]["facts"] == {"all": 1}

        page.click("#begin-again")
        decide(page, '{"user": "a", "text": "my card"}')
        expect(page.locator(".facts")).to_have_text("all: 1")
        decide(page, '{"user": "a", "text": "x"}\n' * 100)
        expect(page.locator("#problem")).to_contain_text("holds 100 events. Begin again")


def test_the_server_says_which_fits_an_edit_costs_and_white_space_costs_none(browser, model, tmp_path):
    task = with_made_up_fit(make_task(model, layout="questions-first"), tmp_path / "fit", ["intent"])
    with Server(save_task(tmp_path / "task.toml", task)) as server, opened(browser, server.url) as page:
        expect(page.locator("#editor")).to_be_visible()
        decide(page, "My card\nis lost")
        fitted = probabilities(page)
        for label in ("Name", "Question", "Option"):
            field(page, 1, label).first.fill(field(page, 1, label).first.input_value() + " ")
        decide(page, "My card\nis lost")
        assert probabilities(page) == fitted
        expect(page.locator("article")).to_have_count(1)
        expect(page.locator("#unfitted")).to_be_hidden()
        field(page, 2, "Question").fill("Angry?")
        expect(page.locator("#unfitted")).to_contain_text("No longer fitted: “intent”.")
        expect(page.locator("#unfitted")).to_contain_text("reads all the questions together")
        decide(page, "card")
        shown, path = probabilities(page), download(page, tmp_path / "saved")
    assert "fitted" not in tomllib.loads(path.read_text())
    assert probabilities_in(run(path, "card")[0]) == shown


def test_a_download_does_not_wait_for_a_decision(browser, task_file, tmp_path):
    with Server(task_file) as server, opened(browser, server.url) as page:
        expect(page.locator("#editor")).to_be_visible()
        page.route("**/v1/try", lambda route: None)  # It never gets an answer.
        page.fill("#state", "my card")
        page.click("#decide")
        assert Task.load(download(page, tmp_path)).questions == Task.load(task_file).questions


def test_a_frozen_server_is_noticed_and_so_is_its_return(browser, task_file):
    with Server(task_file) as server, opened(browser, server.url) as page:
        expect(page.locator("#connection")).to_contain_text("every decision")
        server.send_signal(signal.SIGSTOP)
        expect(page.locator("#connection")).to_have_text("not connected")
        server.send_signal(signal.SIGCONT)
        expect(page.locator("#connection")).to_contain_text("every decision")
        expect(page.locator("#status")).to_be_hidden()


def test_edits_do_not_follow_the_tab_to_an_unrelated_task_of_the_same_name(browser, model, tmp_path):
    other = make_task(model, questions={"spam": {"type": "noul", "instructions": "Spam?"}})
    with Server(save_task(tmp_path / "a.toml", make_task(model))) as first, opened(browser, first.url) as page:
        field(page, 1, "Name").fill("mine")
        first.stop()
        with Server(save_task(tmp_path / "b.toml", other), "--port", urlsplit(first.url).port):
            page.reload()
            expect(page.locator("#editor")).to_be_visible()
            assert question_names(page) == ["spam"]


def test_on_a_phone_an_options_name_is_whole_and_buttons_can_be_tapped(browser, server):
    with opened(browser, server.url, PHONE) as page:
        log_in(page, KEY)
        name = field(page, 1, "Option").first
        name.fill("lost_or_stolen_card_abroad")
        assert name.evaluate("field => field.scrollWidth <= field.clientWidth")
        boxes = [button.bounding_box() for button in page.get_by_role("button", name="Remove this").all()]
        assert min(min(box["width"], box["height"]) for box in boxes) >= 44
