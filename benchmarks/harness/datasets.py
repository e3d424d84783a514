"""Reads the public data sets from the folder that --data names, or makes up their like."""

import csv
import gzip
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from harness.workloads import made_up_log_lines, made_up_tickets

Labelled = list[tuple[str, str]]  # text and label

BANKING = "banking77-train.csv"  # with the columns text and category
HOME = "hwu64.csv.gz"  # requests to a home assistant, with the columns split, text and intent
SPAM = "sms-spam.tsv.gz"  # the SMS Spam Collection, with the columns label and text
REVIEWS = "sst2-train.tsv.gz"  # SST-2's sentences, each with 1 or 0, and no header
LONG_TICKETS = "issue-reports.csv.gz"  # the training set of NLBSE'24, with the columns title, body and label
CARDS = "cards.csv.gz"  # the Fraud Detection Handbook's payments: txn, time, customer, terminal, amount and fraud
OTHER_CARDS = "cards-b.csv.gz"  # other customers of the same simulation
ALERTS = "BGL_2k.log"  # from Loghub
LOGS = "logs"  # a NAME.csv.gz for each of Loghub's samples, with the columns template and line

LOG_LINES = 12_000  # as many as Loghub's six samples have
CARDS_TEST_START = "2018-05-16"  # A fit gets the payments before this day.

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


def log_lines(folder: Path | None) -> list[str]:
    """Returns the lines of all the logs, or made-up ones if there is no folder."""
    if folder is None:
        return list(islice(made_up_log_lines(), LOG_LINES))
    return [row["line"] for log in logs(folder).values() for row in log]


def card_payments(folder: Path | None, name: str = CARDS) -> list[dict[str, Any]]:
    payments: list[dict[str, Any]] = read_csv(find(folder, name))
    for payment in payments:
        payment["labels"] = {"q": payment.pop("fraud")}
    return payments


def made_up_card_payments() -> list[dict[str, Any]]:
    """Returns about as many payments as `card_payments`, on the same days. A fraud is five times the usual amount."""
    pick = random.Random(0)
    usual = [pick.uniform(5, 100) for _ in range(700)]
    payments = []
    for number in range(94_000):
        customer = pick.randrange(len(usual))
        is_fraud = pick.random() < 0.005
        amount = usual[customer] * pick.lognormvariate(0, 0.4) * (5 if is_fraud else 1)
        time = datetime(2018, 4, 1) + timedelta(seconds=64 * number)
        payment = {"txn": number, "time": time.isoformat(), "customer": customer, "amount": f"{amount:.2f}"}
        payments.append(payment | {"labels": {"q": is_fraud}})
    return payments


def tickets(folder: Path | None) -> Iterator[str]:
    """Returns Banking77's distinct messages, or endless made-up ones if there is no folder."""
    if folder is None:
        return made_up_tickets()
    return iter(dict.fromkeys(text for text, _ in intents(folder)))


def shuffled_tickets(folder: Path | None) -> list[str]:
    """Returns about 10,000 distinct tickets. Banking77 is sorted by intent, so its first ones are no fair sample."""
    distinct = list(dict.fromkeys(islice(tickets(folder), 10_500)))
    random.Random(0).shuffle(distinct)
    return distinct


def tickets_source(folder: Path | None) -> str:
    return "made up" if folder is None else BANKING


def intents(folder: Path | None, names: dict[str, str] | None = None) -> Labelled:
    """Returns Banking77's messages. `names` selects categories, and gives each its label."""
    messages = [(row["text"].strip(), row["category"]) for row in read_csv(find(folder, BANKING))]
    if names is None:
        return messages
    return [(text, names[category]) for text, category in messages if category in names]


def home_requests(folder: Path | None, part: str | None = None) -> Labelled:
    """Returns HWU64's requests. `part` selects its "train" or "test" split."""
    return [(row["text"], row["intent"]) for row in read_csv(find(folder, HOME)) if part in (None, row["split"])]


def text_messages(folder: Path | None) -> Labelled:
    """Returns the SMS Spam Collection, labelled "spam" and "personal"."""
    with gzip.open(find(folder, SPAM), "rt", encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(row["text"].strip(), "spam" if row["label"] == "spam" else "personal") for row in rows]


def reviews(folder: Path | None) -> Labelled:
    with gzip.open(find(folder, REVIEWS), "rt", encoding="utf-8") as file:
        rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(text, "positive" if label == "1" else "negative") for text, label in rows]


def draw(messages: Labelled, each: int, seed: int) -> tuple[Labelled, Labelled]:
    """Draws `each` distinct messages of each label, and returns them and all the other distinct ones."""
    shuffled = list(dict(messages).items())
    random.Random(seed).shuffle(shuffled)
    counts: Counter[str] = Counter()
    drawn: Labelled = []
    others: Labelled = []
    for text, label in shuffled:
        counts[label] += 1
        (drawn if counts[label] <= each else others).append((text, label))
    return drawn, others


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
