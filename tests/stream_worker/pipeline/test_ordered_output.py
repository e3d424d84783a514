from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from riparian.stream_worker.pipeline.ordered_output import OrderedOutput


@given(st.lists(st.integers(1, 3), max_size=12), st.randoms())
def test_each_batch_leaves_once_in_order_as_soon_as_it_and_all_before_it_are_decided(job_counts, random):
    records = [
        [SimpleNamespace(move_triggers=lambda: None, is_done=False) for _ in range(count)] for count in job_counts
    ]
    output, taken = OrderedOutput(), []
    for number, jobs in enumerate(records):
        output.add(number, jobs)
    every_job = [job for jobs in records for job in jobs]
    for job in random.sample(every_job, len(every_job)):
        job.is_done = True
        taken += output.take()
        unfinished = [number for number, jobs in enumerate(records) if not all(job.is_done for job in jobs)]
        assert taken == list(range(min(unfinished, default=len(records))))
    assert len(output) == 0
