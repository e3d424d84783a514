"""Made-up payments, and a plain reference for their facts."""

import random
from fractions import Fraction
from statistics import median

from riparian.schemas.durations import duration_ms

NINE_S = 1767603600  # 2026-01-05T09:00Z
FACTS = {
    "amount": {"op": "value", "field": "amount"},
    "all": {"op": "count"},
    "recent": {"op": "count", "within": "1m"},
    "spent": {"op": "sum", "field": "amount", "within": "2m"},
    "usual": {"op": "mean", "field": "amount"},
    "least": {"op": "min", "field": "amount", "within": "1m"},
    "most": {"op": "max", "field": "amount"},
    "devices": {"op": "distinct", "field": "device", "within": "2m"},
    "gap": {"op": "since_last"},
    "new_device": {"op": "is_new", "field": "device"},
    "unusual": {"op": "ratio_to_median", "field": "amount"},
}


def facts_toml(size, dedupe=False, facts=FACTS):
    lines = [f"history = {{ size = {size}, dedupe = {str(dedupe).lower()} }}"]
    for name, fact in facts.items():
        keys = ", ".join(f'{key} = "{value}"' for key, value in fact.items())
        lines.append(f"facts.{name} = {{ {keys} }}")
    return "\n".join(lines) + "\n"


def as_payment(event):
    """Gives one of `support.kafka.events` a time, an amount and a device."""
    number = event["id"]
    return event | {"time": NINE_S + number, "amount": number * 37 % 1000 / 10, "device": f"d{number * number % 5}"}


def with_frauds(count, seed, start=0):
    """Returns payments in which a fraud shows either in its amount, against the account's usual one, or in its text."""
    pick = random.Random(seed)
    events = []
    for number in range(start, start + count):
        account = pick.randrange(20)
        kind = pick.choices(["none", "numbers", "text"], [0.8, 0.1, 0.1])[0]
        amount = 2**account * pick.uniform(0.8, 1.2) * (9 if kind == "numbers" else 1)
        text = f"{pick.randrange(10**4)} {'zzzz 0000' if kind == 'text' else 'the card'}"
        event = {"id": f"p{number}", "key": f"a{account}", "time": NINE_S + number, "state": text, "amount": amount}
        events.append(event | {"labels": {"fraud": kind != "none"}})
    return events


def reference_facts(events, size, facts=FACTS):
    """Returns each event's facts, and the names of those that are cut short, from the whole list of events."""
    results = []
    by_key = {}
    for event in events:
        own = by_key.setdefault(event.get("key"), [])
        own.append(event)
        values = {name: _fact(fact, own[-size:]) for name, fact in facts.items()}
        last_forgotten = own[-size - 1].get("time") if len(own) > size else None
        cut_short = [
            name
            for name, fact in facts.items()
            if "within" in fact and values[name] is not None and last_forgotten is not None
            if last_forgotten >= event["time"] - duration_ms(fact["within"], "") / 1000
        ]
        results.append((values, cut_short))
    return results


def _field(event, name):
    value = event.get(name)
    if name != "amount" or value is None:
        return value
    try:
        return float(value)
    except ValueError:
        return None


def _fact(fact, history):
    op, now = fact["op"], history[-1].get("time")
    if "field" in fact and _field(history[-1], fact["field"]) is None:
        return None
    if "within" in fact or op == "since_last":
        if now is None:
            return None
        seconds = duration_ms(fact.get("within", "9999d"), "") / 1000
        history = [event for event in history if event.get("time") is not None and 0 <= now - event["time"] <= seconds]
    if op == "count":
        return len(history)
    if op == "since_last":
        return min((now - event["time"] for event in history[:-1]), default=None)
    values = [value for event in history if (value := _field(event, fact.get("field", "state"))) is not None]
    *earlier, own = values
    if op == "is_new":
        return own not in earlier if earlier else None
    if op == "ratio_to_median":
        return own / median(earlier) if earlier and median(earlier) else None
    if op in ("sum", "mean"):
        total = float(sum(map(Fraction, values)))
        return total if op == "sum" else total / len(values)
    return {"value": lambda _: own, "min": min, "max": max, "distinct": lambda some: len(set(some))}[op](values)
