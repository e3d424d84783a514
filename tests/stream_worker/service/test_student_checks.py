"""The teacher's checks of a student count agreement, and change no decision."""

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from riparian import Judge, Settings, Task
from riparian.engine.student.margins import TriggerCut
from riparian.schemas.decision import NoulAnswer
from riparian.schemas.triggers import Output
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.service import student_checks
from riparian.stream_worker.state.stream_state import StreamState
from support import students


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["agreed", "differed"])
def test_a_check_is_counted_and_only_one_runs_at_a_time(taught, monkeypatch, outcome):
    monkeypatch.setattr(student_checks, "_ONE_IN", 1)
    task = replace(Task.load(taught / "fast.toml"), output=Output(probabilities=False))
    judge, registry = Judge(task, Settings(result_seconds=0)), CollectorRegistry()
    pipeline, texts = judge._pipeline, students.texts(20, seed=2)
    text = max(zip(judge.decide(texts), texts, strict=True), key=lambda pair: pair[0].answers["upset"].student)[1]
    job = pipeline.admit(judge._loaded_task, [record_of_value(text, 1)], StreamState())
    pipeline.put(job)
    student = judge._loaded_task.cascade.student
    student.terms = replace(student.terms, trigger_cuts=[TriggerCut("intent", "card", 0.5)])
    answers = job.answered[0].answers
    if outcome == "differed":
        answers["upset"] = NoulAnswer(1 - answers["upset"].noul)
    before = job.encoded_decisions()

    checks = student_checks.StudentChecks(pipeline, registry)
    checks.observe(job, [0])
    checks.observe(job, [0])
    (check,) = pipeline.step()
    check.on_done()
    assert not check.decisions[0].answers["upset"].student
    labels = {"task": "tiny", "version": "3", "outcome": outcome}
    assert registry.get_sample_value("riparian_student_checks_total", labels) == 1
    assert job.encoded_decisions() == before
