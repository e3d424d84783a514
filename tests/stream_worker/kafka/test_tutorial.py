"""The tutorial's commands run as its page gives them, with its labelling done in a browser."""

import csv
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from support.browser import opened
from support.commands import ROOT, wait_until
from support.kafka import Topics
from support.manual import PAGES_BROKERS, blocks, checkout_in, free_port, missing_lines, run_on_a_terminal

PAGE = (ROOT / "docs/tutorial.md").read_text()
KEYS = dict(zip(["(none)", "delivery", "exchange", "stolen", "refund", "pin", "close"], "0123456", strict=True))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def label_rightly(page, count):
    with (ROOT / "examples/support-labelled.csv").open() as file:
        truth = {row["state"]: row["labels.intent"] for row in csv.DictReader(file)}
    for _ in range(count):
        ticket = page.locator("#event .text").inner_text()
        page.keyboard.press(next(KEYS[label] for text, label in truth.items() if text in ticket))
        expect(page.locator("#event .text")).not_to_have_text(ticket)


def accuracies(printed):
    return [float(figure) for figure in re.findall(r"intent +56 +([\d.]+)", printed)]


def test_from_unlabelled_tickets_to_a_worker(browser, java, local_broker, tmp_path):
    port, pid_file = free_port(), tmp_path / "label.pid"
    script = blocks(PAGE, "sh").replace(PAGES_BROKERS, local_broker.brokers) + "wait $!\n"
    script = re.sub(r"(?m)^riparian label .*", rf"(echo $BASHPID > {pid_file}; exec \g<0> --port {port})", script)
    with ThreadPoolExecutor() as pool:
        shell = pool.submit(run_on_a_terminal, script, checkout_in(tmp_path))
        wait_until(lambda: shell.done() or is_listening(port))
        assert not shell.done(), shell.result()
        try:
            with opened(browser, f"http://127.0.0.1:{port}") as page:
                label_rightly(page, 80)
        finally:
            os.kill(int(pid_file.read_text()), signal.SIGINT)
        status, printed = shell.result()
    assert status == 0, printed
    unfitted, fitted = accuracies(printed)
    assert fitted > unfitted + 0.1
    assert "the student answered" in printed
    assert [one["status"] for one in Topics(local_broker.brokers, None).decisions("decisions")] == ["ok"] * 56


def test_the_ready_labels_give_the_output_that_the_tutorial_and_the_readme_show(java, local_broker, tmp_path):
    (skip,) = re.findall("`(cp .*?)`", PAGE)
    script = re.sub(r"(?m)^riparian (label|run) .*", skip, blocks(PAGE, "sh"))
    script = re.sub(r"--(input|output|topic) ", r"\g<0>ready-", script).replace(PAGES_BROKERS, local_broker.brokers)
    status, printed = run_on_a_terminal(script + "wait $!\n", checkout_in(tmp_path))
    assert status == 0, printed
    readme = (ROOT / "README.md").read_text().partition("## Install")[0]
    assert [command for command in blocks(readme, "sh").splitlines() if command not in PAGE] == []
    assert missing_lines(blocks(PAGE, "text") + blocks(readme, "text"), printed) == [], printed
    assert accuracies(printed) == pytest.approx(accuracies(PAGE), abs=0.04)
