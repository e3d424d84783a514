"""`compare --labels` and `replay --task` say which side is better."""

import json
from pathlib import Path

import pytest

from riparian import RiparianError
from support.commands import riparian, write_lines
from support.decisions import decision
from support.fitting import command, tickets, write_events, write_task


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sides(fixed, broken):
    """Writes a hundred decisions for each side, and says that yes is always right."""
    for name, wrong in (("a", range(fixed)), ("b", range(50, 50 + broken))):
        write_lines(Path(name), [decision(str(number), 0.1 if number in wrong else 0.9) for number in range(100)])
    (question,) = decision("0", 0.5)["answers"]
    Path("labels.csv").write_text(f"id,{question}\n" + "".join(f"{number},yes\n" for number in range(100)))
    return ["a", "b", "--labels", "labels.csv"]


@pytest.mark.parametrize(
    ("fixed", "broken", "better", "p_value", "status"),
    [(9, 1, "B", 22 / 1024, 0), (1, 9, "A", 22 / 1024, 1), (2, 4, None, 44 / 64, 0), (0, 0, None, 1, 0)],
)
def test_the_better_side_is_found_by_an_exact_paired_test(fixed, broken, better, p_value, status):
    (found,) = json.loads(command("compare", *sides(fixed, broken), "--json", status=status))["accuracy"].values()
    assert (found["better"], found["p_value"]) == (better, pytest.approx(p_value))
    assert (found["right_in_a"], found["right_in_b"]) == (100 - fixed, 100 - broken)
    assert found["fixed_ids"] == [str(number) for number in range(fixed)]
    assert found["broken_ids"] == [str(50 + number) for number in range(broken)]
    low, high = found["gain_interval"]
    assert (low <= 0 <= high) == (better is None)


def test_max_loss_is_a_gate():
    assert "the labels can't tell which is better" in command("compare", *sides(2, 4), "--max-loss", 0.02)
    assert "0.0200 lower, over --max-loss 0.01" in command("compare", *sides(2, 4), "--max-loss", 0.01, status=1)
    assert "--max-loss needs labels" in command("compare", "a", "b", "--max-loss", 0.5, status=1)
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("\n", "\nx").removesuffix("x"))
    with pytest.raises(RiparianError, match="has the id of an event on both sides"):
        command("compare", "a", "b", "--labels", "labels.csv")


@pytest.mark.slow
def test_replay_measures_another_task_by_the_recorded_events_own_labels_and_prints_json(encoder):
    task = write_task(encoder, output={"probabilities": False})
    command("fit", task, write_events("train.jsonl", tickets(60)), "-o", "fitted.toml")
    riparian("run", task, write_events("test.jsonl", tickets(60, seed=1)), "--record", "run.rec")
    done = riparian("replay", "run.rec", "--task", "fitted.toml", "--max-loss", 0, "--json", "--html", "page.html")
    found = json.loads(done.stdout)["accuracy"]["intent"]
    assert (found["better"], found["right_in_b"]) == ("B", 60)
    assert "B is better" in Path("page.html").read_text()
    proof = json.loads(riparian("replay", "run.rec", "--json").stdout)
    assert (proof["agreed"], proof["differed"], proof["failures"]) == (60, 0, [])
