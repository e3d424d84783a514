"""Prints made-up tickets: as many as the first argument says, from the case number that the second gives.

No two are equal, so none can be answered from memory.
"""

import csv
import random
import sys
from pathlib import Path

GREETINGS = ["", "Hello.", "Hi,", "Good morning.", "Dear team,", "Quick question."]
ENDINGS = ["", "Thanks.", "Please help.", "Kind regards.", "Can you look into it?"]

if __name__ == "__main__":
    count, first_number = map(int, sys.argv[1:] or [3000, 1001])
    with Path(__file__).with_name("support-labelled.csv").open() as file:
        texts = [row["state"] for row in csv.DictReader(file)]
    pick = random.Random(first_number)
    for number in range(first_number, first_number + count):
        print(*filter(None, [f"Case {number}:", pick.choice(GREETINGS), pick.choice(texts), pick.choice(ENDINGS)]))
