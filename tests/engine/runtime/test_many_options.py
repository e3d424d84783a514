"""An encoder takes many options in steps, and other events go between the steps."""

import msgspec
import pytest

from riparian import Judge
from riparian.engine.devices.settings import Settings
from riparian.engine.models.encoders.text import TextEncoder
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Source
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.state.windows import WindowSnapshot
from support.tiny import DESCRIBED, make_task

SETTINGS = Settings(max_batch_tokens=64, threads=1)
MANY = {"many": {"type": "choice", "instructions": "?", "criteria": [f"the card {n}" for n in range(200)]}}


@pytest.fixture
def passes(monkeypatch):
    """Lists the number of tokens of each pass through the model."""
    sizes, encode = [], TextEncoder.encode_texts
    monkeypatch.setattr(
        TextEncoder, "encode_texts", lambda *args: sizes.append(sum(map(len, args[1]))) or encode(*args)
    )
    return sizes


def call_of(loaded_task, name):
    window = WindowSnapshot((loaded_task.stages[0].prompt.event("my card")[0],))
    record = Record(value=b"", source=Source(), id=name)
    return Job(loaded_task, loaded_task.intake.admit_tokenised(record, window, None, None))


def test_options_are_encoded_in_steps_that_change_no_bit(encoder, passes):
    task = make_task(encoder, questions=MANY)
    (stepped,) = Judge(task, SETTINGS).decide(["my card"])
    assert max(passes) <= SETTINGS.max_batch_tokens
    assert stepped.answers == Judge(task, Settings(max_batch_tokens=10_000)).decide(["my card"])[0].answers


@pytest.mark.parametrize("is_stopping", [False, True])
def test_a_call_with_many_options_lets_a_later_one_pass(encoder, passes, is_stopping):
    served = LoadedTask(make_task(encoder, questions=DESCRIBED), EnginePool(SETTINGS))
    wide_task = make_task(encoder, questions=MANY)
    wide, plain = call_of(served.asking(wide_task.questions, None), "wide"), call_of(served, "plain")
    pipeline = Pipeline(SETTINGS)
    passes.clear()

    pipeline.put(wide, stream="wide")
    assert pipeline.step() == []
    pipeline.put(plain, stream="plain")
    while not plain.is_done:
        pipeline.step()
    assert not wide.is_done
    assert sum(passes) <= 3 * SETTINGS.max_batch_tokens

    if is_stopping:
        pipeline.close()
    while not wide.is_done:
        pipeline.step()
    (alone,) = Judge(wide_task).decide(["my card"])
    assert msgspec.json.encode(wide.decisions[0].answers) == msgspec.json.encode(alone.answers)
