"""The rows that `riparian run` measures."""

import subprocess
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from harness import datasets
from harness.timing import Run, run_file, take_turns
from harness.workloads import CARDS, INTENT, MASKED_LOGS, MINILM, SMOLLM, TICKET_QUESTIONS, write_events, write_task
from speed.release.comparison import PRESENT, RELEASE, Comparison, Figures, Row, row


def _run(command: Sequence[str], task: Path, events: Path, count: int) -> Run:
    run = run_file(task, events, riparian=command)
    if run.events != count:
        raise SystemExit(f"{' '.join(command)} decided {run.events:,} of {count:,} events.")
    return run


def _rates(comparison: Comparison, task: Path, events: Sequence[object]) -> Figures:
    path = write_events(comparison.scratch / "events.jsonl", events)

    def rate(command: Sequence[str]) -> float:
        return _run(command, task, path, len(events)).rate

    return take_turns({side: partial(rate, one) for side, one in comparison.commands.items()}, comparison.rounds)


def _log_task(folder: Path) -> Path:
    return write_task(folder, MINILM, "int8", MASKED_LOGS | {"input": {"format": "text", "mask": "log"}})


def _write_log(path: Path, lines: Sequence[str], count: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in islice(cycle(lines), count))
    return path


def known_line_rates(comparison: Comparison) -> Figures:
    """Times twenty more passes over a log. The model sees each kind of line in the first, whose time is taken off."""
    lines = datasets.log_lines(comparison.data)[: comparison.scaled(datasets.LOG_LINES)]
    known = 20 * len(lines)
    task = _log_task(comparison.scratch)
    first_pass = _write_log(comparison.scratch / "first.log", lines, len(lines))
    all_passes = _write_log(comparison.scratch / "all.log", lines, len(lines) + known)

    def rate(command: Sequence[str]) -> float:
        first = _run(command, task, first_pass, len(lines))
        whole = _run(command, task, all_passes, len(lines) + known)
        if whole.seconds <= first.seconds:
            raise SystemExit("The known lines took less time than the noise. Raise --scale.")
        return known / (whole.seconds - first.seconds)

    contestants = {side: partial(rate, command) for side, command in comparison.commands.items()}
    if comparison.has_drain3:
        from peers import drain3

        contestants[drain3.VERSION] = partial(drain3.rate, all_passes, untimed=len(lines))
    return take_turns(contestants, comparison.rounds)


def known_lines(comparison: Comparison) -> list[Row]:
    rates = known_line_rates(comparison)
    peers = rates.keys() - comparison.commands.keys()
    return [
        row("Known log lines from a file, a second", rates, "At least 4"),
        *(row(f"The same, with {peer} in the release's place", rates | {RELEASE: rates[peer]}, "") for peer in peers),
    ]


def payments(comparison: Comparison) -> list[Row]:
    """Both sides read the release's fit. To save time, it takes half of the customers, each with a whole history."""
    events = datasets.card_payments(comparison.data) if comparison.data else datasets.made_up_card_payments()
    customers = list(dict.fromkeys(event["customer"] for event in events))
    chosen = set(customers[: comparison.scaled(len(customers) // 2)])
    events = [event for event in events if event["customer"] in chosen]

    task = write_task(comparison.scratch, MINILM, "int8", CARDS)
    earlier = (event for event in events if event["time"] < datasets.CARDS_TEST_START)
    train = write_events(comparison.scratch / "train.jsonl", earlier)
    fitted = comparison.scratch / "fitted.toml"
    subprocess.run([*comparison.commands[RELEASE], "fit", task, train, "-o", fitted], check=True)
    work = f"{len(events):,} payments with seven facts and trees, a second"
    return [row(work, _rates(comparison, fitted, events), "At least 5")]


def _new_tickets(comparison: Comparison, model: str, questions: dict[str, Any], count: int) -> Figures:
    task = write_task(comparison.scratch, model, "int8", {"questions": questions})
    return _rates(comparison, task, [{"state": text} for text in datasets.shuffled_tickets(comparison.data)[:count]])


def minilm(comparison: Comparison) -> list[Row]:
    count = comparison.scaled(3000)
    rates = _new_tickets(comparison, MINILM, {"intent": INTENT}, count)
    return [row(f"{count:,} new tickets with one question on MiniLM, a second", rates, "At least 1")]


def smollm(comparison: Comparison) -> list[Row]:
    count = comparison.scaled(60)
    rates = _new_tickets(comparison, SMOLLM, TICKET_QUESTIONS, count)
    return [row(f"{count:,} new tickets with three questions on SmolLM2-135M, a second", rates, "At least 1")]


def memory(comparison: Comparison) -> list[Row]:
    """Runs each size once, since a peak hardly varies and the long log takes a minute."""
    lines = datasets.log_lines(comparison.data)
    task = _log_task(comparison.scratch)
    rows = []
    for count, target in ((comparison.scaled(120_000), ""), (comparison.scaled(1_200_000), "At most 1.25, and flat")):
        log = _write_log(comparison.scratch / "lines.log", lines, count)
        peaks = {side: [_run(comparison.commands[side], task, log, count).megabytes] for side in (RELEASE, PRESENT)}
        rows.append(row(f"Peak memory on {count:,} log lines, MB", peaks, target))
    return rows
