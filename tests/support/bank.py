"""The example's made-up bank tickets, made-up requests of other kinds, and a task for MiniLM."""

import csv
import itertools
import random

from support import tiny
from support.commands import ROOT

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
INTENT = {
    "type": "choice",
    "instructions": "What does the customer need help with?",
    "criteria": {
        "delivery": "the delivery of a new card that has not arrived",
        "exchange": "exchange rates",
        "stolen": "a stolen or lost card",
        "refund": "a refund for a purchase",
        "pin": "changing the PIN",
        "close": "closing the account",
    },
}


def task(**keys):
    return tiny.make_task(MINILM, "int8", **{"questions": {"intent": INTENT}} | keys)


def labelled(with_none=False):
    with (ROOT / "examples/support-labelled.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if with_none or row["labels.intent"] != "(none)"]
    return [{"state": row["state"], "labels": {"intent": row["labels.intent"]}} for row in rows]


def tickets(count):
    """Returns different messages that are like the labelled ones."""
    greetings = ["Hello.", "Hi,", "Good morning.", "Dear team,", "Sorry, but", "Hey!", "Good evening.", "Quick one:"]
    endings = ["", "Thanks.", "Thank you.", "Please help.", "Regards.", "Cheers."]
    texts = [
        " ".join(parts).strip() for parts in itertools.product(greetings, [e["state"] for e in labelled()], endings)
    ]
    return random.Random(0).sample(texts, count)


def home_requests(count):
    wishes = ["Play", "Turn off", "Dim", "Tell me about", "Water", "Wake me with", "Bake", "Sing about"]
    things = ["some jazz", "the kitchen lamp", "the tomatoes", "a lullaby", "the moon", "an apple pie", "the radio"]
    times = [f"at {hour} {half}" for hour in range(1, 13) for half in ("am", "pm")]
    return random.Random(0).sample([" ".join(parts) for parts in itertools.product(wishes, things, times)], count)
