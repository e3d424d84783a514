"""Made-up labelled events, and `fit` and `eval` run in this process, which saves each the time to start."""

import json
import random
from pathlib import Path

from typer.testing import CliRunner

from riparian.cli.commands import app
from support import tiny
from support.commands import write_lines

INTENT = {"type": "choice", "instructions": "What?", "criteria": {"card": "the card", "pin": "my pin"}}
UPSET = {"type": "noul", "instructions": "Upset?", "criteria": {"true": "angry", "false": "calm"}}
WORDS = {"card": "the card", "pin": "zzzz 0000"}


def tickets(count, seed=0, noise=0.0):
    """Returns events of two intents. A share of `noise` has words that are chosen without regard to its label."""
    pick = random.Random(seed)
    events = []
    for number, intent in zip(pick.sample(range(10**6), count), list(WORDS) * count, strict=False):
        words = WORDS[pick.choice(list(WORDS)) if pick.random() < noise else intent]
        events.append({"state": f"{number} {words}", "labels": {"intent": intent}})
    return events


def write_task(encoder, name="task.toml", **keys):
    """Writes a task into the working directory."""
    return tiny.save_task(Path(name), tiny.make_task(encoder, **{"questions": {"intent": INTENT}} | keys))


def write_events(name, events):
    return write_lines(Path(name), events)


def command(*arguments, status=0):
    """Returns what the command prints. An error that would end it with status 2 is raised."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout


def evaluation(*arguments, status=0):
    return json.loads(command("eval", *arguments, "--json", status=status))
