import json

import msgspec
import numpy as np
import pytest

from riparian import Judge, Task
from support.commands import ROOT
from support.oracle import probabilities_of


@pytest.mark.slow
def test_int8_stays_near_float32_in_well_under_half_the_memory():
    task = Task.load(ROOT / "examples/logs.toml")
    lines = (ROOT / "examples/logs.log").read_text().splitlines()
    answers, sizes = [], []
    for precision in ("float32", "int8"):
        model = msgspec.structs.replace(task.model, precision=precision)
        judge = Judge(msgspec.structs.replace(task, model=model))
        decisions = json.loads(msgspec.json.encode(judge.decide(lines)))
        answers.append([probabilities_of(answer) for decision in decisions for answer in decision["answers"].values()])
        sizes.append(judge._loaded_task.stages[0].engine.stats().weight_bytes)
    changes = [np.abs(np.subtract(wide, narrow)).max() for wide, narrow in zip(*answers, strict=True)]
    assert 0 < np.mean(changes) < 0.05
    assert sizes[1] < 0.4 * sizes[0]
