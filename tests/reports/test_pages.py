"""The pages of `replay`, `compare` and `eval`, in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from support.browser import PHONE, faint_texts, opened, width
from support.commands import riparian, write_lines
from support.decisions import decision
from support.tiny import write_task

LONG_TEXT = "My card has not arrived, and I have waited for three weeks."


def table_rows(page, title):
    rows = page.locator("section", has=page.get_by_role("heading", name=title)).locator("tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def compared(folder, a, b, status):
    paths = write_lines(folder / "a.jsonl", a), write_lines(folder / "b.jsonl", b)
    riparian("compare", *paths, "--html", folder / "page.html", status=status)
    return (folder / "page.html").as_uri()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, model):
    """Returns a folder with two recordings of the same events: by a task, and by its next version in int8."""
    folder = tmp_path_factory.mktemp("recorded")
    events = write_lines(folder / "events.jsonl", [{"state": f"{number} {LONG_TEXT}"} for number in range(4)])
    riparian("run", write_task(folder / "a.toml", model), events, "--record", folder / "a.rec")
    riparian("run", write_task(folder / "b.toml", model, "version = 2", "int8"), events, "--record", folder / "b.rec")
    riparian("compare", folder / "a.rec", folder / "b.rec", "--html", folder / "page.html", status=1)
    return folder


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, model):
    """Returns a folder with the page of an evaluation that had an empty event, and labels for one question."""
    folder = tmp_path_factory.mktemp("evaluated")
    events = [{"state": LONG_TEXT, "labels": {"intent": label}} for label in ("card", "pin")]
    write_lines(folder / "events.jsonl", [*events, {"state": "unlabelled"}, {"state": "", "labels": {"intent": "pin"}}])
    riparian(
        "eval", write_task(folder / "task.toml", model), "events.jsonl", "--html", "page.html", cwd=folder, status=1
    )
    return folder


def test_a_replays_page_has_the_commands_verdict_and_cause(browser, recorded, model, tmp_path):
    changed = shutil.copytree(model, tmp_path / "model")
    config = json.loads((changed / "config.json").read_text())
    config["max_position_embeddings"] += 1  # This changes the fingerprint, and no answer.
    (changed / "config.json").write_text(json.dumps(config))
    for folder, status, word in ((model, 0, "Passed"), (changed, 1, "Failed")):
        path = tmp_path / f"{word}.html"
        printed = riparian("replay", recorded / "a.rec", "--model", folder, "--html", path, status=status).stdout
        with opened(browser, path.as_uri()) as page:
            expect(page.locator("#verdict.good")).to_have_count(1 - status)
            for line in (word, *printed.splitlines()):
                expect(page.locator("#verdict")).to_contain_text(line)
    assert "the fingerprint has changed, in its config" in printed


def test_failed_and_flipped_events_come_first_however_little_they_drifted(browser, tmp_path):
    failed = decision("failed", 0, status="error", answers=None, error={"code": "overflow", "message": "too long"})
    pairs = [(decision(f"far-{n}", 0.99), decision(f"far-{n}", 0.6)) for n in range(30)]
    pairs += [(decision(f"flip-{n}", 0.51), decision(f"flip-{n}", 0.49)) for n in range(8)]
    pairs += [(decision("failed", 0.9), failed)]
    with opened(browser, compared(tmp_path, *zip(*pairs, strict=True), status=1)) as page:
        expect(page.locator(".events h3")).to_have_text(
            [
                "Failed or skipped on one side: 1",
                "Flipped answers: 8",
                "Answers that drifted and didn't flip: the largest 20 of 30",
            ]
        )
        assert table_rows(page, "Failed or") == [["failed", "failed", "", "ok", "overflow: too long", ""]]
        assert [row[:2] for row in table_rows(page, "Flipped")] == [["flipped", f"flip-{n}"] for n in range(8)]
        expect(page.locator("mark")).to_have_count(9)


def test_a_comparison_says_how_its_sides_differ(browser, recorded, model):
    with opened(browser, (recorded / "page.html").as_uri()) as page:
        rows = table_rows(page, "The sides differ")
        assert table_rows(page, "From A to B") == [["version: 1 to 2"], ['model.precision: "float32" to "int8"']]
    assert [row[:3] + row[4:] for row in rows] == [
        ["A", "tiny", "1", str(model), "float32"],
        ["B", "tiny", "2", str(model), "int8"],
    ]


def test_other_triggers_are_a_difference_and_the_same_weights_elsewhere_are_none(browser, recorded, model, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    task = write_task(tmp_path / "task.toml", moved, 'triggers.any = { question = "upset", above = 0.0 }')
    riparian("replay", recorded / "a.rec", "--task", task, "--html", tmp_path / "page.html", status=1)
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        rows = table_rows(page, "The sides differ")
        assert table_rows(page, "From A to B") == [["triggers.any: added"]]
        gained = table_rows(page, "Triggers gained or lost: 4")
    assert [(row[0], row[4][:11], row[5]) for row in gained] == [
        ("gained", "[any fired]", f"{number} {LONG_TEXT}") for number in range(4)
    ]
    assert [row[4] for row in rows] == [str(model), str(moved)]


def test_a_comparison_gives_a_changed_keys_old_and_new_value(model, tmp_path):
    events = write_lines(tmp_path / "events.jsonl", [{"state": "card"}])
    task = write_task(tmp_path / "task.toml", model, 'triggers.outage = { question = "upset", above = 0.8 }')
    riparian("run", task, events, "--record", tmp_path / "a.rec")
    task.write_text(task.read_text().replace("0.8", "0.9999").replace("Upset?", "Is it angry?"))
    report = json.loads(riparian("replay", tmp_path / "a.rec", "--task", task, "--json", status=1).stdout)
    assert report["differences"] == ['upset.instructions: "Upset?" to "Is it angry?"', "outage.above: 0.8 to 0.9999"]


def test_files_of_decisions_claim_no_model_and_their_rows_and_ticks_can_be_read(browser, tmp_path):
    a, b = ([decision(str(number), top) for number in range(79)] for top in (0.9991, 0.9994))
    with opened(browser, compared(tmp_path, a, b, status=1)) as page:
        assert [len(row) for row in table_rows(page, "Both sides have the same fingerprint")] == [4, 4]
        assert table_rows(page, "Answers that drifted")[0][4:6] == ["0.9991 yes", "0.9994 yes"]
        ticks = page.locator("svg", has_text="event of the key").locator("text").all_text_contents()
    assert ticks[1:6:2] == ["0", "40", "80"]


def test_on_a_phone_a_confusion_table_keeps_its_row_names_and_a_legend_is_whole(browser, tmp_path):
    names = [f"a_rather_long_option_{number}" for number in range(4)]

    def choosing(number, name):
        answer = {
            "type": "choice",
            "choice": name,
            "confidence": 1,
            "probabilities": {one: float(one == name) for one in names},
        }
        return decision(str(number), 0, answers={"intent": answer})

    a, b = ([choosing(*pair) for pair in enumerate(own)] for own in (names, names[::-1]))
    with opened(browser, compared(tmp_path, a, b, status=1), PHONE) as page:
        table = page.locator("section", has=page.get_by_role("heading", name="intent", exact=True))
        assert table.locator("div").evaluate("box => { box.scrollLeft = 400; return box.scrollLeft }") > 300
        assert table.locator("td").first.bounding_box()["x"] > 0
        expect(page.locator(".legend").last).to_contain_text(names[0])
        assert width(page) == PHONE["width"]


def test_without_drift_there_is_no_chart_of_it(browser, tmp_path):
    same = [decision("1", 0.9), decision("2", 0.2)]
    with opened(browser, compared(tmp_path, same, same, status=0)) as page:
        expect(page.get_by_text("No probability moved.")).to_be_visible()
        expect(page.get_by_role("img", name="Drift")).to_have_count(0)
        expect(page.get_by_role("img", name="Latency")).to_be_visible()


def test_an_evaluation_names_its_subject_what_it_left_out_and_each_measure(browser, evaluated, model):
    with opened(browser, (evaluated / "page.html").as_uri()) as page:
        terms = dict(zip(*(page.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
        expect(page.locator("#verdict.bad")).to_contain_text("1 of the events could not be judged")
        [(place, cause)] = table_rows(page, "Refused events")
        headings = page.locator("th").all_inner_texts()
    assert ("line 4" in place, "empty" in cause) == (True, True)
    assert (terms["Input"], terms["Model"]) == ("events.jsonl", f"{model} in float32")
    assert terms["Events"] == "2 labelled, 1 unlabelled and 1 refused"
    assert terms["Not measured, for want of labels"] == "upset, urgency"
    measures = {heading.removesuffix(" (95%)").lower() for heading in headings[2:8]} | {"precision", "by chance"}
    assert measures <= {term.lower() for term in terms}


@pytest.mark.parametrize("folder", ["recorded", "evaluated"])
def test_on_a_phone_numbers_stay_whole_and_an_event_has_the_full_width(browser, request, folder):
    lines_of_numbers = """cells => cells.filter(cell => /^[\\d.,]+$/.test(cell.textContent)).map(cell => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    with opened(browser, (request.getfixturevalue(folder) / "page.html").as_uri(), PHONE) as page:
        assert width(page) == PHONE["width"]
        assert set(page.locator("td").evaluate_all(lines_of_numbers)) == {1}
        event = page.locator("td", has_text=LONG_TEXT).first.bounding_box()
        assert (event["width"] > 330, event["x"] + event["width"] <= PHONE["width"]) == (True, True)
        assert faint_texts(page) == []
