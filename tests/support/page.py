"""Works the page at `/` as a user does."""

import zipfile

from playwright.sync_api import expect

from riparian.schemas.decision import probabilities_of
from support.server import KEY


def log_in(page, key=KEY, sees="every decision"):
    page.fill("#key", key)
    page.press("#key", "Enter")
    expect(page.locator("#connection")).to_contain_text(sees)
    expect(page.locator("#editor")).to_be_visible()


def decide(page, state="My card is lost"):
    page.fill("#state", state)
    page.click("#decide")
    expect(page.locator("#ask")).not_to_have_attribute("aria-busy", "true")


def question(page, number):
    return page.get_by_role("group", name=f"Question {number}")


def field(page, number, label):
    return question(page, number).get_by_label(label, exact=True)


def values(fields):
    return fields.evaluate_all("fields => fields.map(field => field.value)")


def question_names(page):
    return values(page.get_by_label("Name", exact=True))


def probabilities(page):
    return values(page.locator("progress"))


def probabilities_in(decision):
    """Returns what `probabilities` finds on a page that shows this decision."""
    return [value for answer in (decision.answers or {}).values() for value in probabilities_of(answer).values()]


def download(page, folder):
    """Returns the path of the downloaded task file, which is unpacked if it comes with its fit."""
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(path := folder / started.value.suggested_filename)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    return path.with_suffix(".toml")
