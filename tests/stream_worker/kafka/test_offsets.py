from hypothesis import given
from hypothesis import strategies as st

from riparian.stream_worker.kafka.offsets import Offsets


@given(st.lists(st.integers(0, 100), min_size=1, unique=True))
def test_the_safe_offset_never_passes_an_unacknowledged_one(order):
    offsets = Offsets()
    for offset in sorted(order):
        offsets.admit(offset)
    for index, offset in enumerate(order, 1):
        offsets.acknowledge(offset)
        done = [other for other in order[:index] if other < min(order[index:], default=101)]
        assert offsets.safe == (max(done) + 1 if done else None)
    assert offsets.is_settled
