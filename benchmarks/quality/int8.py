"""What int8 changes in the answers, on six intents of Banking77."""

import argparse
from pathlib import Path

import msgspec
import numpy as np

from harness import datasets
from harness.workloads import INTENT, SMOLLM, SMOLLM_360M, task_table
from riparian import Judge, Task


def measure(options: argparse.Namespace, scratch: Path) -> str:
    rows = datasets.intents(options.data, datasets.SIX_INTENTS)
    truth = np.array([list(INTENT["criteria"]).index(label) for _, label in rows])
    lines = []
    keys = {"prior": "content-free", "questions": {"intent": INTENT}}
    for model in (SMOLLM, SMOLLM_360M):
        answers, weights = [], []
        for precision in ("float32", "int8"):
            judge = Judge(msgspec.convert(task_table(model, precision, keys), Task))
            decisions = judge.decide({"state": text} for text, _ in rows)
            answers.append(np.array([list(one.answers["intent"].probabilities.values()) for one in decisions]))
            weights.append(judge._loaded_task.stages[0].engine.stats().weight_bytes)
        before, after = ((some.argmax(1) == truth).astype(float) for some in answers)
        change = np.abs(np.subtract(*answers)).max(1).mean()
        error = (after - before).std(ddof=1) / len(rows) ** 0.5
        lines.append(
            f"{model}, {len(rows)} messages: largest change {change:.4f} on average; accuracy {before.mean():.3f} to "
            f"{after.mean():.3f}, paired standard error {error:.3f}; weights {weights[1] / weights[0]:.0%}"
        )
    return "\n".join(lines)
