"""A tiny teacher whose answers follow from an event's words, and students that it has taught."""

import random

from support import tiny
from support.commands import write_lines
from support.fitting import command

TOPICS = {"card": ["card", "lost"], "pin": ["pin", "low"], "late": ["late", "high"]}
QUESTIONS = {
    "intent": {"type": "choice", "instructions": "What?", "criteria": list(TOPICS), "none_check": True},
    "upset": {"type": "noul", "instructions": "Upset?", "criteria": {"true": "angry", "false": "calm"}},
    "urgency": {"type": "score", "instructions": "Urgent?", "criteria": ["it can wait", "do it now"]},
}


def labelled(count, seed=0):
    pick = random.Random(seed)
    events = []
    for _ in range(count):
        topic, is_upset = pick.choice(list(TOPICS)), pick.random() < 0.5
        words = [
            *pick.choices(TOPICS[topic], k=4),
            *["yes" if is_upset else "no"] * 3,
            *pick.choices(["the", "my"], k=2),
        ]
        pick.shuffle(words)
        labels = {"intent": topic, "upset": is_upset, "urgency": QUESTIONS["urgency"]["criteria"][topic == "late"]}
        events.append({"state": " ".join(words), "labels": labels})
    return events


def texts(count, seed):
    return [event["state"] for event in labelled(count, seed)]


def write_teacher(folder, encoder, **keys):
    task = tiny.save_task(folder / "task.toml", tiny.make_task(encoder, **{"questions": QUESTIONS} | keys))
    command("fit", task, write_lines(folder / "labelled.jsonl", labelled(120)), "-o", folder / "teacher.toml")
    write_lines(folder / "stream.jsonl", [{"state": text} for text in texts(900, seed=1)])
    return folder / "teacher.toml"


def write_students(folder, encoder):
    """Writes teacher.toml, fast.toml, whose student hands on, and alone.toml, whose student doesn't."""
    teacher = write_teacher(folder, encoder, triggers={"upset": {"question": "upset", "above": 0.6}})
    command("distil", teacher, folder / "stream.jsonl", "-o", folder / "fast.toml", "--agreement", 0.97)
    command("distil", teacher, folder / "stream.jsonl", "-o", folder / "alone.toml", "--agreement", 0)
    return folder
