"""The `mail` mask leaves what the sender wrote."""

import pytest

from riparian import Judge
from riparian.stream_worker.events.mail import own_words
from support.tiny import DESCRIBED, make_task

OWN = "Close my account & card."
STYLED = "<!DOCTYPE html><html><head><title>Re</title><style>%s</style></head><body><p>%s</p></body></html>"


@pytest.mark.parametrize(
    "message",
    [
        OWN,
        STYLED % ("p > b { color: red }", "Close <b>my</b>&nbsp;account\n &amp; card.<o:p></o:p><!-- <p>old</p> -->"),
        f"{OWN}\r\n\r\nOn 2 March 2026, Support wrote:\r\n> It is on its way.\r\n>\r\n> > Where is my card?",
        f"On Mon, 2 Mar 2026 at 09:00, Support <help@example.com>\nwrote:\n\n> It is on its way.\n\n{OWN}",
        f"{OWN}\n\nAm 02.03.2026 um 09:00 schrieb Support:\nIt is on its way.",
        f"{OWN}\n\n-----Original Message-----\nFrom: Support\nIt is on its way.",
        f"{OWN}\n\n________________\nFrom: Support\nSent: Monday, 2 March\nTo: Ann\nSubject: Card\n\nIt is on its way.",
        f"<div>{OWN}</div><div>On 2 Mar 2026, Support wrote:<br></div><blockquote>Soon<blockquote>Where?</blockquote>"
        "Bye</blockquote>",
        f"<div>{OWN}</div><hr><div><b>From:</b> a@b.example<br><b>Sent:</b> Monday</div><div>It is on its way.</div>",
    ],
)
def test_only_the_senders_words_are_left(message):
    assert own_words(message) == OWN


@pytest.mark.parametrize(
    "message",
    [
        "If a < b and b > c, write to <ann@example.com>.\n\nThanks",
        "On 2 March I paid for these:\na coat",
        "Hello,\nOn 3 May I wrote to your branch about this:\nMy card was stolen.",
        "Check this transfer:\nFrom: my savings\nTo: Ann\nDate: 3 May\n\nI never made it.",
        "> Only a quotation",
        "See below.\n---------- Forwarded message ---------\nFrom: Ann\nDate: Monday\n\nMy card was stolen.",
        "From: Ann\nDate: Monday\n\nMy card was stolen.",
    ],
)
def test_a_message_that_is_all_its_senders_stays(message):
    assert own_words(message) == message


def test_a_long_page_is_judged_by_its_text_or_refused_with_the_masks_name(encoder, caplog):
    events = ["the card", STYLED % ("p { margin: 0 } " * 500, "the card")]
    keys = {"questions": DESCRIBED, "overflow": "truncate"}
    plain, page = Judge(make_task(encoder, input={"mask": "mail"}, **keys)).decide(events)
    assert (page.answers, caplog.text) == (plain.answers, "")
    _, page = Judge(make_task(encoder, **keys)).decide(events)
    assert 'mask = "mail"' in page.error.message
    assert 'item 2 is HTML, and the model reads its markup. For its text, set [input] mask = "mail"' in caplog.text
