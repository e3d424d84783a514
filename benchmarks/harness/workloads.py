"""The benchmarks' tasks, and seeded made-up events for them."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from riparian import Task
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Tokenizer
from riparian.schemas.task import ModelSpec

Event = dict[str, str]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MODERNBERT = "answerdotai/ModernBERT-base"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
SIGLIP = "google/siglip-base-patch16-224"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

INTENT = {
    "type": "choice",
    "instructions": "What does the customer need help with?",
    "criteria": {
        "delivery": "a new card has not arrived",
        "exchange": "exchange rates",
        "stolen": "a lost or stolen card",
        "refund": "a refund for a purchase",
        "pin": "changing the PIN",
        "close": "closing the account",
    },
}
SPAM = {
    "type": "choice",
    "instructions": "Is this text message spam or a personal message?",
    "criteria": {"spam": "an unsolicited advert, prize or offer", "personal": "a personal message"},
}
SENTIMENT = {
    "type": "choice",
    "instructions": "Is this sentence of a film review positive or negative?",
    "criteria": {"positive": "a good film", "negative": "a bad film"},
}
UPSET = {"type": "noul", "instructions": "Is the customer upset?", "cue": "Upset:"}
URGENCY = {
    "type": "score",
    "instructions": "How urgent is it?",
    "criteria": ["low", "medium", "high"],
    "cue": "Urgency:",
}
CAR = {
    "type": "noul",
    "instructions": "Is there a car in the image?",
    "criteria": {"true": "a photo of a parking lot with a car", "false": "a photo of an empty parking lot"},
}
TICKET_QUESTIONS = {"intent": INTENT, "upset": UPSET, "urgency": URGENCY}
LOG_QUESTIONS = {
    "part": {
        "type": "choice",
        "instructions": "Which part of the system do the log lines concern?",
        "criteria": ["memory", "network", "disk", "application"],
    },
    "alert": {"type": "noul", "instructions": "Does an operator need to act?"},
    "severity": {"type": "score", "instructions": "How severe is it?", "criteria": ["low", "medium", "high"]},
}
_TOPICS = ["a refund", "a stolen card", "fees", "a PIN", "travel", "a lawyer", "an address", "closing the account"]
DOCUMENT_QUESTIONS = {f"q{n}": {"type": "noul", "instructions": f"Does it mention {t}?"} for n, t in enumerate(_TOPICS)}
FRAUD = {"q": {"type": "noul", "instructions": "Is this payment fraud?"}}
CARDS = {
    "input": {"id": "txn", "key": "customer", "state": ["amount"]},
    "questions": FRAUD,
    "facts": {
        "amount": {"op": "value", "field": "amount"},
        "unusual": {"op": "ratio_to_median", "field": "amount"},
        "today": {"op": "count", "within": "1d"},
        "mean_today": {"op": "mean", "field": "amount", "within": "1d"},
        "mean_this_week": {"op": "mean", "field": "amount", "within": "7d"},
        "most_this_week": {"op": "max", "field": "amount", "within": "7d"},
        "gap": {"op": "since_last"},
    },
}
_ABOUT = {
    "type": "choice",
    "instructions": "What is the log line about?",
    "criteria": {"disk": "disks", "network": "connections", "memory": "memory use", "routine": "routine work"},
}
MASKED_LOGS = {"input": {"mask": "log"}, "overflow": "truncate", "questions": {"about": _ABOUT}}

LOG_KEYS, WINDOW = 3, 8
DOCUMENT_TOKENS = 4000


@dataclass(frozen=True)
class Workload:
    title: str
    keys: dict[str, Any]  # of the task
    rounds: list[list[Event]]  # the first is a warm-up
    one_at_a_time: bool = False

    def task(self, model: str, precision: str = "float32") -> Task:
        return msgspec.convert(task_table(model, precision, self.keys), Task)


def task_table(model: str, precision: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Returns a task. It has no prior unless `keys` give it one, so that its answers compare with a peer's."""
    return {"name": "benchmark", "prior": "none", "model": {"path": model, "precision": precision}, **keys}


def write_task(folder: Path, model: str, precision: str, keys: dict[str, Any]) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "task.toml").write_text(tomlkit.dumps(task_table(model, precision, keys)))
    return folder / "task.toml"


def intents_by_name(messages: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Returns a choice among the messages' labels, each described by its name."""
    return INTENT | {"criteria": {label: label.replace("_", " ") for label in sorted({label for _, label in messages})}}


def model_folder(model: str) -> Path:
    return Checkpoint(ModelSpec(path=model)).weight_files[0].parent


def write_events(path: Path, events: Iterable[object]) -> Path:
    path.write_bytes(msgspec.json.Encoder().encode_lines(events))
    return path


def made_up_tickets(seed: int = 0) -> Iterator[str]:
    pick = random.Random(seed)
    openings = ["", "Hello,", "Hi there.", "Good morning,", "Please help.", "Quick question:", "Sorry to bother you."]
    needs = [
        "my new card has still not arrived after {} days.",
        "what exchange rate do I get for {} euros?",
        "someone stole my card about {} minutes ago.",
        "I want a refund of {} pounds for a faulty order.",
        "how can I change the PIN of the card ending in {}?",
        "close my account, which I have had for {} weeks.",
    ]
    closings = ["", "Thanks.", "This is urgent.", "I am not happy.", "Any ideas?"]
    while True:
        need = pick.choice(needs).format(pick.randrange(2, 999))
        yield f"{pick.choice(openings)} {need} {pick.choice(closings)}".strip()


def made_up_log_lines(seed: int = 0) -> Iterator[str]:
    pick = random.Random(seed)
    messages = [
        "INFO request {} served from the cache",
        "WARN slow write to the data disk: {} ms",
        "ERROR connection to replica {} timed out, retrying",
        "INFO corrected a parity error in memory bank {}",
        "FATAL worker {} ran out of memory and was killed",
    ]
    second = 0
    while True:
        second += pick.randrange(1, 30)
        clock = f"{second // 3600 % 24:02}:{second // 60 % 60:02}:{second % 60:02}"
        yield f"2026-01-05T{clock}Z {pick.choice(messages).format(pick.randrange(1000))}"


def _take(states: Iterator[str], count: int) -> list[Event]:
    events = [{"state": state} for state in islice(states, count)]
    if len(events) < count:
        raise SystemExit("an input file has too few distinct events for this many rounds")
    return events


def _document(sentences: Iterator[str], tokenizer: Tokenizer, tokens: int) -> list[Event]:
    text = " ".join(islice(sentences, tokens // 5))
    return [{"state": text[: tokenizer.characters_in(text, tokens)]}]


def workloads(rounds: int, tokenizer: Tokenizer, tickets: Iterator[str], log: Iterator[str]) -> dict[str, Workload]:
    every = range(rounds + 1)
    # A round is one whole hop of every key, so each has the same mix of short and long windows.
    lines = [
        [event | {"key": str(n % LOG_KEYS)} for n, event in enumerate(_take(log, LOG_KEYS * WINDOW))] for _ in every
    ]
    sentences = made_up_tickets(seed=1)
    return {
        "short": Workload(
            "One short question",
            {"questions": {"upset": UPSET}},
            [_take(tickets, 8) for _ in every],
            one_at_a_time=True,
        ),
        "tickets": Workload(
            "Tickets, evidence-first", {"questions": TICKET_QUESTIONS}, [_take(tickets, 12) for _ in every]
        ),
        "questions-first": Workload(
            "Tickets, questions-first",
            {"questions": TICKET_QUESTIONS, "layout": "questions-first"},
            [_take(tickets, 32) for _ in every],
        ),
        "logs": Workload("Log windows of 8", {"questions": LOG_QUESTIONS, "window": {"size": WINDOW}}, lines),
        "document": Workload(
            "4,000-token document",
            {"questions": DOCUMENT_QUESTIONS},
            [_document(sentences, tokenizer, DOCUMENT_TOKENS if n else 200) for n in every],
        ),
    }
