"""Reads the public data sets from the folder that --data names."""

import csv
import gzip
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness.workloads import made_up_tickets

Labelled = list[tuple[str, str]]  # text and label

BANKING = "banking77-train.csv"  # with the columns text and category
SPAM = "sms-spam.tsv.gz"  # the SMS Spam Collection, with the columns label and text
CARDS = "cards.csv.gz"  # the Fraud Detection Handbook's payments: txn, time, customer, terminal, amount and fraud
ALERTS = "BGL_2k.log"  # from Loghub
LOGS = "logs"  # a NAME.csv.gz for each of Loghub's samples, with the columns template and line

# These six of Banking77's categories are the options of `workloads.INTENT`.
SIX_INTENTS = {
    "card_arrival": "delivery",
    "exchange_rate": "exchange",
    "lost_or_stolen_card": "stolen",
    "request_refund": "refund",
    "change_pin": "pin",
    "terminate_account": "close",
}


def find(folder: Path | None, name: str) -> Path:
    if folder is None or not (folder / name).exists():
        raise SystemExit(f"This benchmark needs --data with a folder that holds {name}.")
    return folder / name


def read_csv(path: Path) -> list[dict[str, str]]:
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def logs(folder: Path | None) -> dict[str, list[dict[str, str]]]:
    """Returns each log's rows, by the log's name."""
    paths = sorted(find(folder, LOGS).glob("*.csv.gz"))
    if not paths:
        raise SystemExit(f"{find(folder, LOGS)} holds no .csv.gz file.")
    return {path.name.removesuffix(".csv.gz"): read_csv(path) for path in paths}


def tickets(folder: Path | None) -> Iterator[str]:
    """Returns Banking77's distinct messages, or endless made-up ones if there is no folder."""
    if folder is None:
        return made_up_tickets()
    return iter(dict.fromkeys(row["text"] for row in read_csv(find(folder, BANKING))))


def tickets_source(folder: Path | None) -> str:
    return "made up" if folder is None else BANKING


def intents(folder: Path | None, names: dict[str, str] | None = None) -> Labelled:
    """Returns Banking77's messages. `names` selects categories, and gives each its label."""
    messages = [(row["text"].strip(), row["category"]) for row in read_csv(find(folder, BANKING))]
    if names is None:
        return messages
    return [(text, names[category]) for text, category in messages if category in names]


def split(messages: Labelled, train: int, test: int) -> tuple[Labelled, Labelled]:
    """Draws `train` distinct messages of each label to fit on, and `test` others to test on."""
    texts = defaultdict(set)
    for text, label in messages:
        texts[label].add(text)
    pick = random.Random(0)
    drawn = {label: pick.sample(sorted(some), train + test) for label, some in texts.items()}
    return (
        [(text, label) for label, some in drawn.items() for text in some[:train]],
        [(text, label) for label, some in drawn.items() for text in some[train:]],
    )
