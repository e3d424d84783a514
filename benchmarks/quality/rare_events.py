"""How well the real commands find rare events."""

import argparse
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, precision_score, recall_score

from harness import datasets, report
from harness.timing import RIPARIAN, run_file
from harness.workloads import CARDS, FRAUD, INTENT, MINILM, SMOLLM, write_events, write_task
from quality.trials import tf_idf

Event = dict[str, Any]

_MODELS = {"MiniLM": MINILM, "SmolLM2-135M": SMOLLM}


class Result(NamedTuple):
    fit_seconds: float
    answers: list[dict[str, Any]]  # to the test events
    rate: float  # of a run over all the events

    @property
    def yes(self) -> np.ndarray:
        return np.array([answer["noul"] for answer in self.answers])


def fit_and_run(scratch: Path, model: str, keys: dict[str, Any], train: list[Event], test: list[Event]) -> Result:
    """Fits on `train`, and answers `test`. Facts need each key's history, so a task with facts is run on both."""
    prompt = {"layout": "questions-first", "system": "You classify events."} if model == SMOLLM else {}
    task = write_task(scratch, model, "int8", keys | prompt)
    fitted, decisions = scratch / "fitted.toml", scratch / "decisions.jsonl"
    command = [
        *RIPARIAN,
        "fit",
        task,
        write_events(scratch / "train.jsonl", train),
        "-o",
        fitted,
        "--force",
        "--forget",
    ]
    began = time.perf_counter()
    subprocess.run(command, check=True)
    seconds = time.perf_counter() - began
    events = write_events(scratch / "events.jsonl", train + test if "facts" in keys else test)
    rate = run_file(fitted, events, output=decisions).rate
    answers = [json.loads(line)["answers"]["q"] for line in decisions.read_text().splitlines()]
    return Result(seconds, answers[-len(test) :], rate)


def cards(options: argparse.Namespace, scratch: Path) -> str:
    rows = [_cards_row(options, scratch, name) for name in (datasets.CARDS, datasets.OTHER_CARDS)]
    headings = ["Customers", "Tested on", "The amount alone", "Fitted", "Events/s", "Seconds to fit"]
    return report.table(headings, rows)


def _cards_row(options: argparse.Namespace, scratch: Path, name: str) -> list[str]:
    rows = datasets.card_payments(options.data, name)
    train = [row for row in rows if row["time"] < datasets.CARDS_TEST_START]
    test = rows[len(train) :]
    result = fit_and_run(scratch, MINILM, CARDS, train, test)
    labels = np.array([row["labels"]["q"] for row in test])
    is_fraud = labels[labels != ""] == "1"
    amounts = np.array([float(row["amount"]) for row in test])
    precisions = [f"{average_precision_score(is_fraud, by[labels != '']):.3f}" for by in (amounts, result.yes)]
    tested = f"{is_fraud.sum()} frauds in {len(is_fraud):,}"
    return [f"`{name}`", tested, *precisions, f"{result.rate:,.0f}", f"{result.fit_seconds:.0f}"]


def made_up_payments(count: int) -> list[Event]:
    """Returns payments of which 4% are far above their account's usual amount, and 4% have a scam's memo."""
    pick = random.Random(0)
    usual = [pick.lognormvariate(3.5, 1) for _ in range(60)]
    people = ["Ana", "Ben", "Chloe", "Dev", "Eli", "Fay", "Gus", "Hana"]
    ordinary = ["rent for May", "dinner", "birthday present", "concert tickets", "groceries", "car repair", "holiday"]
    ordinary += ["urgent plumbing", "school fees", "gym fee", "phone bill", "raffle prize", "tax adviser", "savings"]
    scams = ["fee to release my lottery winnings", "move money to a safe account", "gift cards for the tax office"]
    scams += ["guaranteed crypto returns", "customs fee for an inheritance", "support agent fixing my computer"]
    payments = []
    for number in range(count):
        account = pick.randrange(len(usual))
        kind = pick.choices(["none", "numbers", "text"], [0.92, 0.04, 0.04])[0]
        amount = usual[account] * pick.lognormvariate(2 if kind == "numbers" else 0, 0.4)
        memo = f"{pick.choice(scams if kind == 'text' else ordinary)}, to {pick.choice(people)}"
        payment = {"key": account, "time": 1_767_603_600 + 600 * number, "amount": round(amount, 2), "memo": memo}
        payments.append(payment | {"currency": "EUR", "labels": {"q": kind != "none"}})
    return payments


def mixed(options: argparse.Namespace, scratch: Path) -> str:
    payments = made_up_payments(2400)
    train, test = payments[:1400], payments[1400:]
    is_fraud = [payment["labels"]["q"] for payment in test]
    facts = {name: CARDS["facts"][name] for name in ("amount", "unusual")}
    reading = {"questions": FRAUD, "input": {"state": ["memo", "amount"]}}
    trials = {"Facts alone": (MINILM, reading | {"input": {"state": ["currency"]}, "facts": facts})}
    for name, model in _MODELS.items():
        trials[f"{name} alone"] = (model, reading)
        trials[f"{name} with facts"] = (model, reading | {"facts": facts})
    rows = []
    for name, (model, keys) in trials.items():
        result = fit_and_run(scratch, model, keys, train, test)
        rows.append([name, f"{average_precision_score(is_fraud, result.yes):.3f}", f"{result.rate:,.0f}"])
    return report.table([f"{sum(is_fraud)} frauds in {len(test):,} payments", "Average precision", "Events/s"], rows)


def alerts(options: argparse.Namespace, scratch: Path) -> str:
    lines = [line.split(" ", 1) for line in datasets.find(options.data, datasets.ALERTS).read_text().splitlines()]
    events = [{"state": text, "time": text.split()[0], "labels": {"q": label != "-"}} for label, text in lines]
    train, test = events[: len(events) // 2], events[len(events) // 2 :]
    is_alert = [event["labels"]["q"] for event in test]
    question = {"type": "noul", "instructions": "Does an operator need to act?"}
    keys = {"questions": {"q": question}, "input": {"mask": "log"}}
    scores = {f"{name}, masked": fit_and_run(scratch, model, keys, train, test).yes for name, model in _MODELS.items()}
    pairs = [[(event["state"], str(event["labels"]["q"])) for event in part] for part in (train, test)]
    scores["TF-IDF with logistic regression"] = tf_idf(pairs[0], pairs[1]) == "True"
    scores["The line says FATAL"] = np.array(["FATAL" in event["state"] for event in test])
    rows = []
    for name, score in scores.items():
        ranking = "" if score.dtype == bool else f"{average_precision_score(is_alert, score):.3f}"
        at_half = (measure(is_alert, score > 0.5, zero_division=0) for measure in (precision_score, recall_score))
        rows.append([name, ranking, *(f"{figure:.3f}" for figure in at_half)])
    return report.table(
        [f"{sum(is_alert)} alerts in {len(test):,} lines", "Average precision", "Precision", "Recall"], rows
    )


def conversations(messages: list[tuple[str, str]], name: str) -> list[Event]:
    """Returns two messages and a follow-up for each key. The follow-up has the second message's intent as its label."""
    pick = random.Random(name)
    follow_ups = ["Any news?", "Could you look into it, please?", "I am still waiting.", "Hello, is anyone there?"]
    events = []
    for number, (text, intent) in enumerate(pick.sample(messages, len(messages))):
        changes = bool(number % 2)
        first = pick.choice([other for other, own in messages if (own != intent) == changes and other != text])
        last = {"state": f"{pick.choice(follow_ups)} Case {pick.randrange(10**5)}.", "labels": {"q": intent}}
        events += [event | {"key": f"{name}-{number}"} for event in ({"state": first}, {"state": text}, last)]
    return events


def windows(options: argparse.Namespace, scratch: Path) -> str:
    parts = datasets.split(datasets.intents(options.data, datasets.SIX_INTENTS), 40, 40)
    train, test = conversations(parts[0], "train"), conversations(parts[1], "test")
    question = INTENT | {"instructions": "What did the customer last ask about?"}
    rows = []
    for name, model in _MODELS.items():
        for seen, keys in (("no window", {}), ("a window of 3", {"window": {"size": 3}})):
            result = fit_and_run(scratch, model, keys | {"questions": {"q": question}}, train, test)
            pairs = zip(result.answers[2::3], test[2::3], strict=True)
            is_right = np.array([answer["choice"] == event["labels"]["q"] for answer, event in pairs])
            rows.append(
                [
                    f"{name}, {seen}",
                    f"{is_right[::2].mean():.2f}",
                    f"{is_right[1::2].mean():.2f}",
                    f"{result.rate:,.0f}",
                ]
            )
    return report.table(["Fitted, in int8", "One topic", "The topic changed", "Events/s"], rows)
