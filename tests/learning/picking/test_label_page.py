"""`riparian label`, in Chromium and by keyboard alone."""

import base64
import contextlib
import io
import json
import re
import subprocess

import pytest
from PIL import Image
from playwright.sync_api import expect

from support import students, tiny
from support.browser import DESKTOP, PHONE, faint_texts, opened, width
from support.commands import RIPARIAN, json_lines, riparian, wait_until, write_lines
from support.fitting import command
from support.forking import ForkedPopen
from support.server import call

pytestmark = pytest.mark.slow

INTENT = {"intent": students.QUESTIONS["intent"]}
EVENTS = students.labelled(300)
TRUTH = {event["state"]: event["labels"]["intent"] for event in EVENTS}


@contextlib.contextmanager
def labelling(folder, *flags, port=0):
    log = folder / "label.log"
    arguments = [
        "label",
        folder / "task.toml",
        folder / "events.jsonl",
        "--labels",
        folder / "labels.jsonl",
        "--port",
        port,
    ]
    with (
        log.open("w") as file,
        ForkedPopen([*RIPARIAN, *map(str, [*arguments, *flags])], stderr=file, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            yield wait_until(lambda: re.search(r"http://[\d.:]+", log.read_text()) or process.poll())[0]
        finally:
            process.kill()


def write(folder, model, events=None, **keys):
    tiny.save_task(folder / "task.toml", tiny.make_task(model, **{"questions": INTENT} | keys))
    write_lines(folder / "events.jsonl", events or [{"state": text} for text in TRUTH])
    return folder


def saved(folder):
    return json_lines((folder / "labels.jsonl").read_text())


def shown(page):
    return page.locator("#event .text").inner_text()


def press(page, *keys):
    """Presses keys that end with another event, and waits for that."""
    before = page.locator("#about").inner_text()
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#about")).not_to_have_text(before)


def label_rightly(page):
    press(page, str(1 + list(students.TOPICS).index(TRUTH[shown(page)])))


def test_keys_label_skip_and_undo_and_a_reload_and_a_kill_lose_nothing(browser, encoder, tmp_path):
    write(tmp_path, encoder)
    with contextlib.ExitStack() as stack:
        with labelling(tmp_path) as url:
            page = stack.enter_context(opened(browser, url))
            texts = []
            for key in ("2", "0", "ArrowRight", "3"):
                texts.append(shown(page))
                press(page, key)
            assert [(line["state"], line["labels"]["intent"]) for line in saved(tmp_path)] == list(
                zip([texts[0], texts[1], texts[3]], ["pin", "(none)", "late"], strict=True)
            )
            waiting = shown(page)
            page.reload()
            assert shown(page) == waiting
            for earlier in (texts[3], texts[2]):
                press(page, "ArrowLeft")
                assert shown(page) == earlier
            assert len(saved(tmp_path)) == 2

        page.keyboard.press("1")
        expect(page.locator("#notice")).to_contain_text("doesn't answer")
        with (tmp_path / "labels.jsonl").open("a") as file:
            file.write('{"riparian.picked":"spread","state":"cut o')
        with labelling(tmp_path, port=url.rpartition(":")[2]):
            expect(page.locator("#notice")).to_be_hidden()
            text = shown(page)
            press(page, "1")
            assert [line["state"] for line in saved(tmp_path)] == [texts[0], texts[1], text]
            for _ in range(2):
                press(page, "ArrowLeft")
            assert (shown(page), len(saved(tmp_path))) == (texts[1], 1)


def test_it_fits_as_it_goes_shows_an_honest_accuracy_and_leads_to_a_compared_task(browser, encoder, tmp_path):
    write(tmp_path, encoder)
    with labelling(tmp_path) as url, opened(browser, url) as page:
        for _ in range(40):
            label_rightly(page)
        expect(page.locator(".accuracy")).to_have_text(re.compile(r"Accuracy \d+% \(\d+% to \d+%\), on [678] events"))
        for _ in range(10):
            label_rightly(page)
        labels = [line["labels"]["intent"] for line in saved(tmp_path)]
        assert page.locator("#standing dd").all_inner_texts() == [
            str(labels.count(one)) for one in [*students.TOPICS, "(none)"]
        ]
    reasons = [line["riparian.picked"] for line in saved(tmp_path)]
    assert reasons[4::5] == ["at random"] * 10 and "close call" in reasons

    task, events, labels = (tmp_path / name for name in ("task.toml", "events.jsonl", "labels.jsonl"))
    command("fit", task, labels, "-o", tmp_path / "fitted.toml")
    assert len(json_lines(riparian("run", task, labels).stdout)) == 50
    riparian("run", task, events, "--record", tmp_path / "run.rec")
    done = riparian("replay", tmp_path / "run.rec", "--task", tmp_path / "fitted.toml", "--labels", labels, "--json")
    accuracy = json.loads(done.stdout)["accuracy"]["intent"]
    assert (accuracy["labelled"], accuracy["picked"]) == (drawn := reasons.count("at random"), 50 - drawn)


def test_a_file_that_an_editor_has_saved_is_neither_missed_nor_overwritten(browser, encoder, tmp_path):
    with labelling(write(tmp_path, encoder)) as url, opened(browser, url) as page:
        press(page, "1")
        corrected = [saved(tmp_path)[0] | {"labels": {"intent": "pin"}}]
        write_lines(tmp_path / "saved", corrected).rename(tmp_path / "labels.jsonl")
        page.keyboard.press("1")
        expect(page.locator("#notice")).to_contain_text("Nothing was saved: another program")
    assert saved(tmp_path) == corrected


def test_typing_finds_one_of_many_options_and_each_question_is_asked(browser, encoder, tmp_path):
    many = {
        "type": "choice",
        "instructions": "Which?",
        "criteria": [f"{a}{b}_fee" for a in "abcdefg" for b in "klmnopqrstu"],
    }
    write(tmp_path, encoder, questions={"fee": many, "upset": {"type": "noul", "instructions": "Upset?"}})
    with labelling(tmp_path) as url, opened(browser, url) as page:
        expect(page.locator("#options")).to_contain_text("the other 68")
        press(page, *"GT fee".replace(" ", "_"), "Enter", "2")
        press(page, "d", "q", "1", "ArrowLeft", "ArrowRight", "1")
    assert [line["labels"] for line in saved(tmp_path)] == [{"fee": "gt_fee", "upset": "no"}, {"upset": "yes"}]


def test_two_tabs_get_different_events_and_neither_overwrites_the_other(browser, encoder, tmp_path):
    write(tmp_path, encoder)
    with labelling(tmp_path) as url, opened(browser, url) as one, opened(browser, url) as other:
        texts = [shown(one), shown(other)]
        event = call(url, {"tab": one.evaluate("sessionStorage.tab"), "do": "look"}, "/act")[1]["event"]
        press(one, "1")
        press(other, "2")
        again = {"tab": "late", "do": "label", "labels": {"intent": "late"}, "row": event["row"], "id": event["id"]}
        assert "labelled in another tab" in call(url, again, "/act")[1]["notice"]
        press(one, "ArrowLeft")
        assert [(line["state"], line["labels"]["intent"]) for line in saved(tmp_path)] == [(texts[1], "pin")]

        arguments = [tmp_path / "task.toml", tmp_path / "events.jsonl", "--labels", tmp_path / "labels.jsonl"]
        assert "in use by another" in riparian("label", *arguments, "--port", 0, status=2).stderr
        assert call(url, again, "/act", Origin="http://elsewhere.example")[0] == 403
        assert call(url, again, "/act", Host="elsewhere.example")[0] == 403


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP])
def test_markup_stays_text_beside_its_window_and_facts(browser, encoder, tmp_path, viewport):
    markup = '<img src=x onerror="document.title=1"><b>bold</b>' + "x" * 40
    events = [{"user": "<i>u</i>", "note": f"{markup} {number}", "amount": number} for number in range(2)]
    keys = {"input": {"key": "user", "state": ["note"]}, "window": {"size": 2}, "facts": {"all": {"op": "count"}}}
    write(tmp_path, encoder, events, overflow="truncate", **keys)
    with labelling(tmp_path) as url, opened(browser, url, viewport) as page:
        if "Event 1 " in page.locator("#about").inner_text():
            press(page, "1")
        assert page.locator("#event dd").all_inner_texts() == [f"{markup} 1", "2"]
        assert json.loads(page.locator("#event li").inner_text()) == {"note": f"{markup} 0"}
        assert page.locator("#event img, #event b, #event i").count() == 0
        assert (width(page), faint_texts(page)) == (viewport["width"], [])


def test_a_frame_is_shown_and_its_line_is_an_input(browser, frame_encoder, tmp_path):
    def frame(colour):
        Image.new("RGB", (40, 30), colour).save(file := io.BytesIO(), "PNG")
        return {"image": base64.b64encode(file.getvalue()).decode()}

    questions = {"colour": {"type": "choice", "instructions": "Which?", "criteria": ["red", "blue"]}}
    write(tmp_path, frame_encoder, [frame("red"), frame("blue"), frame("green")], questions=questions)
    with labelling(tmp_path) as url, opened(browser, url) as page:
        expect(page.locator("#event img")).to_have_js_property("naturalWidth", 40)
        press(page, "1")
    assert json_lines(riparian("run", tmp_path / "task.toml", tmp_path / "labels.jsonl").stdout)[0]["status"] == "ok"
