"""`riparian pick`, and `fit` and `eval` on the table that it writes."""

import csv
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from riparian import Judge, RiparianError, Task
from riparian.learning.labels.examples import Example
from riparian.learning.labels.picked_files import cell_of, value_of
from riparian.learning.picking.choice import choose
from riparian.learning.picking.pool import Candidate, Opinion, Pool
from riparian.schemas.event import Event
from support import bank, students, tiny
from support.commands import riparian
from support.fitting import command, evaluation, tickets, write_events, write_task


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def fill(path, label_of, encoding="utf-8", delimiter=","):
    rows = [row | {"labels.intent": label_of(row)} for row in rows_of(path)]
    with open(path, "w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def made_up_pool(kinds, spread=0.15):
    """Each event lies near its kind's axis, and has words of its own."""
    vectors = np.eye(64, dtype=np.float32)[kinds] + spread * np.random.default_rng(0).standard_normal(
        (len(kinds), 64), np.float32
    )
    texts = ["".join(chr(97 + int(digit)) for digit in str(row)) for row in range(len(kinds))]
    candidates = [Candidate(Example("", "", {}, (), None, 0, 0, state=text), Event(), None, ()) for text in texts]
    return Pool(candidates, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), len(kinds), None, 0)


def test_without_a_fit_it_finds_the_rare_kinds_and_a_fifth_is_random():
    kinds = np.repeat(range(12), [400] * 2 + [12] * 10)
    picks = choose(made_up_pool(kinds, spread=0.08), 40, (), {}, Counter())
    assert len({kinds[pick.row] for pick in picks}) >= 10
    assert [sum(pick.reason == "at random" for pick in part) for part in (picks[:20], picks)] == [4, 8]


def test_with_a_fit_it_takes_close_calls_each_options_likeliest_and_some_that_fit_nothing():
    count, pick = 3000, np.random.default_rng(0)
    probabilities = pick.dirichlet([0.3, 0.3, 0.02], count).astype(np.float32)
    is_turned_away = np.arange(count) >= 1000
    probabilities[is_turned_away] = 1 / 3  # Off-topic events are the least sure of all.
    picks = choose(
        made_up_pool(pick.integers(0, 60, count)),
        50,
        range(100),
        {"q": Opinion(probabilities, is_turned_away)},
        Counter(),
    )
    rows = {reason: [pick.row for pick in picks if pick.reason == reason] for _, reason in picks}
    assert len(picks) == 50 and min(pick.row for pick in picks) >= 100
    assert sorted(probabilities[rows["likeliest"]].argmax(1)) == [0, 1, 2]
    assert is_turned_away[rows["fits no option"]].all() and not is_turned_away[rows["close call"]].any()
    assert probabilities[rows["close call"]].max(1).mean() < probabilities[:1000].max(1).mean() - 0.1


def test_no_two_picks_are_nearly_the_same_and_none_is_nearly_a_labelled_event():
    kinds = np.repeat(range(10), 30)
    picks = choose(made_up_pool(kinds, spread=0.005), 50, [0], {}, Counter(), random_share=0)
    assert sorted(kinds[pick.row] for pick in picks) == list(range(1, 10))


def test_the_random_draw_has_each_kind_at_its_share_however_alike_its_events_are():
    kinds = np.repeat(range(11), [900] + [10] * 10)
    picks = choose(made_up_pool(kinds, spread=0.005), 100, [0], {}, Counter(), random_share=1)
    assert 82 <= sum(kinds[pick.row] == 0 for pick in picks) <= 97


@given(st.text(st.sampled_from("=+-@'\"[{ 01.e:/atrue\n")) | st.integers() | st.booleans() | st.lists(st.integers()))
def test_a_cell_gives_its_value_back_and_is_never_a_formula(value):
    cell = cell_of(value)
    assert value_of(cell) == value
    assert not (isinstance(value, str) and cell.lstrip().startswith(("=", "+", "-", "@")))


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("utf-8-sig", ";"), ("utf-16", ",")])
def test_fit_reads_the_filled_table_as_an_input_or_as_labels_and_learns_the_same(encoder, encoding, delimiter):
    events = [
        {
            "ticket": f"{number:05}",
            "Subject": f"={event['state']} é",
            "n": number % 2,
            "truth": event["labels"]["intent"],
        }
        for number, event in enumerate(students.labelled(300))
    ]
    questions = {"intent": students.QUESTIONS["intent"]}
    task = write_task(encoder, questions=questions, input={"id": "ticket", "state": ["Subject", "n"]})
    command("pick", task, write_events("events.jsonl", events), "-n", 40, "-o", "next.csv")
    rows = rows_of("next.csv")
    assert list(rows[0]) == ["id", "labels.intent", "state.Subject", "state.n", "riparian.picked"]
    assert len(rows) == 40
    assert all(row["id"].startswith("'0") and row["state.Subject"].startswith("'=") for row in rows)

    fill("next.csv", lambda row: events[int(row["id"][1:])]["truth"], encoding, delimiter)
    said = command("fit", task, "next.csv", "-o", "a.toml")
    assert "32 of the labels with an option weren't drawn at random" in said
    command("fit", task, "events.jsonl", "--labels", "next.csv", "-o", "b.toml")
    seen = [Judge(Task.load(name))._loaded_task.fitted.seen.tolist() for name in ("a.toml", "b.toml")]
    assert seen[0] == seen[1]
    assert evaluation("a.toml", "next.csv")["questions"]["intent"]["events"] == 8

    command("pick", task, "events.jsonl", "-n", 20, "-o", "second.csv", "--labels", "next.csv")
    command("pick", "a.toml", "events.jsonl", "-n", 20, "-o", "third.csv")
    later = rows_of("second.csv") + rows_of("third.csv")
    assert not {row["id"] for row in later} & {row["id"] for row in rows}
    assert "close call" in {row["riparian.picked"] for row in rows_of("third.csv")}


def test_a_recording_and_a_language_model_are_picked_from_and_a_window_needs_its_input(model):
    task = write_task(model, window={"size": 2})
    events = [{"key": "k", "state": text} for text in students.texts(60, seed=0)]
    riparian("run", task, write_events("events.jsonl", events), "--record", "run.rec")
    command("pick", task, "run.rec", "-n", 12, "-o", "next.csv")
    for row in rows_of("next.csv"):
        number = int(row["id"]) - 1
        assert row["state"] == events[number]["state"]
        assert number == 0 or row["earlier"].endswith(events[number - 1]["state"])
    fill("next.csv", lambda row: ["card", "pin"][int(row["id"]) % 2])
    with pytest.raises(RiparianError, match=r"Give the INPUT that they were picked from, and --labels next\.csv"):
        command("fit", task, "next.csv", "-o", "fitted.toml")


def test_frames_get_thumbnails_beside_the_table(frame_encoder):
    Path("frames").mkdir()
    for number in range(8):
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (6, 6, 3), np.uint8)).resize((600, 600)).save(
            f"frames/{number}.png"
        )
    command("pick", write_task(frame_encoder), "frames", "-n", 3, "-o", "next.csv")
    for row in rows_of("next.csv"):
        small, whole = Image.open(row["thumbnail"]), Image.open(f"frames/{row['id']}.png")
        assert np.abs(np.array(small, float) - np.array(whole.resize(small.size))).mean() < 5


def marked(events, reason):
    return [event | {"riparian.picked": reason} for event in events]


def test_promises_rest_on_the_random_labels_alone(encoder):
    task, flags = write_task(encoder), ["-o", "fitted.toml", "--force", "--forget", "--target-precision", 0.9]
    easy, noisy = tickets(200), tickets(60, seed=1, noise=1)
    said = command("fit", task, write_events("a.jsonl", marked(easy, "close call")), *flags, status=1)
    assert "no precision is promised without labels that were drawn at random" in said
    command("fit", task, write_events("a.jsonl", marked(easy, "spread") + marked(noisy, "at random")), *flags, status=1)
    command("fit", task, write_events("a.jsonl", marked(easy, "at random") + marked(noisy, "spread")), *flags)


def test_the_options_shares_are_those_of_the_random_labels(encoder):
    """The words tell nothing. The picked labels are even, and nine in ten of the random ones are alike."""
    pick = random.Random(0)

    def events(labels):
        return [{"state": f"{pick.random()}", "labels": {"intent": label}} for label in labels]

    labelled = marked(events(["card", "pin"] * 150), "close call") + marked(
        events((["card"] * 9 + ["pin"]) * 8), "at random"
    )
    command("fit", write_task(encoder), write_events("a.jsonl", labelled), "-o", "fitted.toml")
    decisions = Judge(Task.load("fitted.toml")).decide(events(["card"] * 50))
    assert np.mean([one.answers["intent"].probabilities["card"] for one in decisions]) == pytest.approx(0.9, abs=0.06)


def test_unlisted_labels_the_events_that_no_file_names(encoder):
    events = [{"id": f"p{number}", "state": event["state"]} for number, event in enumerate(tickets(60))]
    Path("listed.csv").write_text("id,intent\np0,\n" + "".join(f"p{number},pin\n" for number in range(1, 60, 2)))
    arguments = [write_task(encoder), write_events("events.jsonl", events), "--labels", "listed.csv", "--unlisted"]
    command("fit", *arguments, "Card", "-o", "fitted.toml")
    found = evaluation("fitted.toml", *arguments[1:], "card")
    assert [one["events"] for one in found["questions"]["intent"]["options"].values()] == [29, 30]
    assert (found["unlabelled"], found["questions"]["intent"]["accuracy"]) == (1, 1)
    with pytest.raises(RiparianError, match='--unlisted: for "intent", "good" is none of card, pin'):
        command("eval", *arguments, "good")


def test_fit_lists_the_labels_that_look_wrong(encoder):
    events = [event | {"id": f"t-{number}"} for number, event in enumerate(tickets(200))]
    assert "look wrong" not in command("fit", write_task(encoder), write_events("a.jsonl", events), "-o", "a.toml")
    events[7]["labels"] = {"intent": "card"}
    said = command("fit", "task.toml", write_events("b.jsonl", events), "-o", "b.toml")
    assert said.partition("labels that look wrong: 1\n")[2].splitlines()[1].split()[:2] == ["t-7", "card"]


@pytest.mark.slow
def test_variations_of_one_ticket_are_picked_once():
    texts = [event["state"] for event in bank.labelled()[:25]]
    events = [
        {"state": f"Case {1000 + 25 * copy + number}: {text}"} for copy in range(8) for number, text in enumerate(texts)
    ]
    said = command(
        "pick", tiny.save_task(Path("task.toml"), bank.task()), write_events("a.jsonl", events), "-o", "next.csv"
    )
    tickets = [(row["state"].partition(": ")[2], row["riparian.picked"]) for row in rows_of("next.csv")]
    drawn = {text for text, reason in tickets if reason == "at random"}
    picked = [*drawn, *(text for text, reason in tickets if reason != "at random")]
    assert 22 <= len(picked) == len(set(picked)) > len(drawn)
    assert "nearly the same" in said
