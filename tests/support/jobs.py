"""Admits one record without a pipeline, for tests of what intake does to a stream's state."""

from riparian.stream_worker.pipeline.job import Job


def job_of(loaded_task, record, state):
    return Job(loaded_task, loaded_task.intake.admit([record], state), state.triggers)
